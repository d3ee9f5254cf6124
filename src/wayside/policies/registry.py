"""From what a user calls a policy to the policy."""

from collections.abc import Callable
from functools import partial

from wayside.errors import InputError
from wayside.policies.baselines import Always, Random
from wayside.policies.planners import Greedy, Optimizer
from wayside.sim.observation import Policy
from wayside.sim.targets import CLOUD, LOCAL, RSU
from wayside.usercode import load_object

PolicyMaker = Callable[[], Policy]

BUILT_IN: dict[str, PolicyMaker] = {
    "local": partial(Always, LOCAL),
    "rsu": partial(Always, RSU),
    "cloud": partial(Always, CLOUD),
    "random": Random,
    "greedy": Greedy,
    "optimizer": Optimizer,
}


def find_policy(source: str | PolicyMaker) -> tuple[str, PolicyMaker]:
    """The name that a policy's results go under, and what makes a fresh one for each run.

    `source` is a built-in name, `file.py:Class`, or a class.
    """
    if not isinstance(source, str):
        name, make = getattr(source, "__name__", type(source).__name__), source
    elif source in BUILT_IN:
        return source, BUILT_IN[source]
    elif ".py:" in source:
        name, make = source.rpartition(":")[2], load_object(source)
    else:
        raise InputError(
            f"--policy {source}: no such policy. Give one of {', '.join(BUILT_IN)}, "
            "or your own as file.py:Class."
        )
    if not callable(make) or (isinstance(make, type) and not hasattr(make, "decide")):
        raise InputError(f"--policy {name}: a policy is a class with a method decide(observation)")
    return name, make
