"""The speed of updates and of environments, each beside a peer."""

import gymnasium
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

from benchmarks.measure import duration, race, table
from benchmarks.reference.agent_loop import AgentLoop
from wayside import Stage
from wayside.learning.actor_critic import ActorCritic
from wayside.learning.envs import OffloadingEnv
from wayside.learning.parallel import FleetEnv
from wayside.learning.settings import CtmaAc, load_training
from wayside.policies.trained.features import MOVES


def filled(stage, settings, **changes):
    learner = ActorCritic(stage, settings.model_copy(update=changes), 0)
    learner.pool.fill(learner.explorer(), 300)
    return learner


def stock_sac(stage, settings):
    """Stable-Baselines3's SAC as it comes, with the same observations, layers and batch."""
    bids = gymnasium.spaces.Box(-1, 1, (MOVES,))
    env = gymnasium.wrappers.TransformAction(OffloadingEnv(stage), np.argmax, bids)
    layers = {"net_arch": list(settings.hidden)}
    model = SAC("MlpPolicy", env, buffer_size=4800, learning_starts=4800, policy_kwargs=layers)
    model.set_logger(Logger(None, []))
    return model.learn(4800)


def race_updates(stage, settings):
    stacked, shared = (filled(stage, settings, shared=each) for each in (False, True))
    loop, sac, batch = AgentLoop(stacked), stock_sac(stage, settings), settings.batch_size
    clocks = race(
        lambda: stacked.update(1),
        lambda: loop.learn(stacked.pool.sample((stacked.agents, batch), stacked.rng)),
        lambda: shared.update(5),
        lambda: sac.train(5, batch),
        turns=7,
        calls=10,
    )
    stacked_s, loop_s, shared_s, sac_s = (clock.cpu_s for clock in clocks)
    yield from (duration(stacked_s), duration(loop_s), f"{loop_s / stacked_s:.1f}")
    yield from (duration(shared_s / 5), duration(sac_s / 5), f"{sac_s / shared_s:.1f}")


@table("An update", "Ten agents", "A loop over them", "Ratio", "Shared weights", "SAC", "Ratio")
def updates():
    stage = Stage.load("ctma-ac-paper")
    yield "The paper's sizes", *race_updates(stage, load_training("ctma-ac-paper", {}).ctma_ac)
    yield "The default sizes", *race_updates(stage, CtmaAc())


def race_environments(stage):
    single, fleet, moves = OffloadingEnv(stage), FleetEnv(stage), np.ones(16, int)
    vectors = [
        gymnasium.make_vec("wayside/Offloading-v0", 16, mode, scenario=stage)
        for mode in ("vector_entry_point", "sync")
    ]
    for env in (single, fleet, *vectors):
        env.reset(seed=0)
    clocks = race(
        lambda: single.step(1),
        *(lambda env=env: env.step(moves) for env in vectors),
        lambda: fleet.step(dict.fromkeys(fleet.agents, 1)) if fleet.agents else fleet.reset(),
        turns=7,
        calls=300,
    )
    for count, clock in zip((1, 16, 16, 1), clocks, strict=True):
        yield f"{round(count / clock.cpu_s, -2):,.0f}"


@table("Decisions/s", "Single", "16 at once", "Gymnasium's `SyncVectorEnv`", "Parallel, steps/s")
def environments():
    for name in ("ctma-ac-paper", "city"):
        yield f"`{name}`", *race_environments(Stage.load(name))
