"""From what a user calls a policy to the policy."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from wayside.errors import InputError
from wayside.policies.baselines import Always, Random
from wayside.policies.guarded import Guarded
from wayside.policies.learned.policy import Learned
from wayside.policies.planners import Greedy, Optimizer
from wayside.policies.trained.folder import SavedPolicy, load_policy
from wayside.scenario.stage import Stage
from wayside.sim.observation import Policy
from wayside.sim.targets import CLOUD, LOCAL, RSU
from wayside.usercode import is_reference, load_object, pinned

PolicyMaker = Callable[[], Policy]
PolicySource = str | Path | PolicyMaker

BUILT_IN: dict[str, PolicyMaker] = {
    "local": partial(Always, LOCAL),
    "rsu": partial(Always, RSU),
    "cloud": partial(Always, CLOUD),
    "random": Random,
    "greedy": Greedy,
    "optimizer": Optimizer,
    "learned": Learned,
}


def find_policy(source: PolicySource, stage: Stage) -> tuple[str, PolicyMaker]:
    """The name that a policy's results go under, and what makes a fresh one for each run.

    `source` is a built-in name, a folder written by `train`, `file.py:Class`, or a class.
    A trained policy that does not fit `stage` is refused.
    """
    name, make = _load(source)
    if isinstance(make, SavedPolicy):
        make.check_fits(stage)
    return name, make


def policy_name(source: PolicySource) -> str:
    """The name alone, of a policy that has been seen to load."""
    return _load(source)[0]


def as_it_is_now(source: PolicySource) -> PolicySource:
    """`source`, such that later edits to a user's file do not change the policy."""
    return pinned(source) if isinstance(source, str) and is_reference(source) else source


def _load(source: PolicySource) -> tuple[str, PolicyMaker]:
    if isinstance(source, Path):
        source = str(source.absolute())
    if not isinstance(source, str):
        name, make = getattr(source, "__name__", type(source).__name__), source
    elif source in BUILT_IN:
        return source, BUILT_IN[source]
    elif source and Path(source).is_dir():
        # Not `resolve`, so that a link keeps its own name.
        return Path(os.path.abspath(source)).name, load_policy(source)  # noqa: PTH100
    elif is_reference(source):
        name, make = source.rpartition(":")[2], load_object(source)
    else:
        raise InputError(
            f"--policy {source}: no such policy. Give one of {', '.join(BUILT_IN)}, "
            "a folder written by train, or your own as file.py:Class."
        )
    if not callable(make) or (isinstance(make, type) and not hasattr(make, "decide")):
        raise InputError(f"--policy {name}: a policy is a class with a method decide(observation)")
    return name, partial(Guarded, name, make)
