"""The speed of updates and environments, each beside a peer, on one thread, in CPU time.

With `--paper`, it times the CTMA-AC paper's whole training instead, which takes minutes.
"""

import sys
import tempfile
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

from benchmarks.learning_reference import AgentLoop
from wayside.learning.actor_critic import ActorCritic
from wayside.learning.envs import OffloadingEnv
from wayside.learning.parallel import FleetEnv
from wayside.learning.settings import CtmaAc, load_training
from wayside.policies.learned.features import MOVES
from wayside.report.training import finding
from wayside.scenario.stage import Stage
from wayside.studies.train import train


def milliseconds(*jobs, calls=10, turns=7):
    """The median CPU time of one call of each job. They take turns, so all meet the same noise."""
    times = np.zeros((turns + 1, len(jobs)))
    for turn, number in np.ndindex(times.shape):
        started = time.process_time()
        for _ in range(calls):
            jobs[number]()
        times[turn, number] = time.process_time() - started
    return 1e3 * np.median(times[1:], axis=0) / calls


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


def updates(label, stage, settings):
    stacked = filled(stage, settings, shared=False)
    loop, shape = AgentLoop(stacked), (stacked.agents, settings.batch_size)
    ours, peer = milliseconds(
        lambda: stacked.update(1), lambda: loop.learn(stacked.pool.sample(shape, stacked.rng))
    )
    print(f"{label}: ten agents {ours:.2f} ms, a loop over them {peer:.2f} ms, {peer / ours:.1f}x")
    shared, sac = filled(stage, settings, shared=True), stock_sac(stage, settings)
    ours, peer = milliseconds(lambda: shared.update(5), lambda: sac.train(5, settings.batch_size))
    print(f"{label}: shared {5e3 / ours:.0f} steps/s, SAC {5e3 / peer:.0f}, {peer / ours:.1f}x")


def environments(name):
    stage = Stage.load(name)
    single, fleet, moves = OffloadingEnv(stage), FleetEnv(stage), np.ones(16, int)
    vectors = [
        gymnasium.make_vec("wayside/Offloading-v0", 16, mode, scenario=stage)
        for mode in ("vector_entry_point", "sync")
    ]
    for env in (single, fleet, *vectors):
        env.reset(seed=0)
    one, ours, peer, parallel = milliseconds(
        lambda: single.step(1),
        *(lambda env=env: env.step(moves) for env in vectors),
        lambda: fleet.step(dict.fromkeys(fleet.agents, 1)) if fleet.agents else fleet.reset(),
        calls=300,
    )
    print(
        f"{name}: single {1e3 / one:,.0f} decisions/s, 16 at once {16e3 / ours:,.0f}, "
        f"SyncVectorEnv {16e3 / peer:,.0f}; parallel {1e3 / parallel:,.0f} steps/s"
    )


def paper_budget():
    cpu_s, wall_s = time.process_time(), time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        summary = train("ctma-ac-paper", "ctma-ac", settings="ctma-ac-paper", out=out).summary
    cpu_s, wall_s = time.process_time() - cpu_s, time.perf_counter() - wall_s
    print(f"500 x 80 steps: {cpu_s:.0f} s of CPU, {wall_s:.0f} s by the clock. {finding(summary)}")


def main():
    torch.set_num_threads(1)
    if "--paper" in sys.argv:
        return paper_budget()
    stage = Stage.load("ctma-ac-paper")
    updates("The paper's sizes", stage, load_training("ctma-ac-paper", {}).ctma_ac)
    updates("The default sizes", stage, CtmaAc())
    for name in ("ctma-ac-paper", "city"):
        environments(name)
    return None


if __name__ == "__main__":
    main()
