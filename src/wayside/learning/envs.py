"""Gymnasium environments, in which one agent decides every fragment in turn.

Importing this module registers them as `wayside/Offloading-v0`.
"""

import math
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from wayside.arrays import Singles
from wayside.config import Overrides
from wayside.errors import InputError
from wayside.learning.episode import END, Episode, Slots, check_copies
from wayside.policies.moves import MOVES, as_move
from wayside.policies.trained.features import ALLOWED, FEATURES, LIMIT
from wayside.scenario.stage import ScenarioSource, Stage

MAX_COPIES = 256

Info = dict[str, Any]
S = TypeVar("S", bound=Slots)


def observation_space() -> spaces.Space[Any]:
    return spaces.Box(-LIMIT, LIMIT, (MOVES, FEATURES), np.float32)


def mask_of(features: Singles) -> NDArray[np.int8]:
    """Which moves are allowed, as Gymnasium's `sample` takes it."""
    return features[..., ALLOWED].astype(np.int8)


class EnvOptions:
    """The arguments that all the environments take."""

    def __init__(
        self,
        scenario: ScenarioSource | Stage = "city",
        overrides: Overrides | None = None,
        episode_s: float | None = None,
        penalty: float = 0.1,
    ) -> None:
        if isinstance(scenario, Stage) and overrides:
            raise InputError("overrides: a Stage is already loaded. Give them to Stage.load.")
        if episode_s is not None and not episode_s > 0:
            raise InputError(f"episode_s: give a time above 0, not {episode_s}")
        if not 0 <= penalty < math.inf:
            raise InputError(f"penalty: give a cost of 0 or more, not {penalty}")
        self.stage = scenario if isinstance(scenario, Stage) else Stage.load(scenario, overrides)
        self.episode_s, self.penalty = episode_s, penalty

    def start(self, kind: type[S], rng: np.random.Generator, options: Info | None = None) -> S:
        """A run on a training seed or, with the option `run_seed`, that whole run of `compare`."""
        if not options or "run_seed" not in options:
            return kind.drawn(self.stage, self.episode_s, rng)
        run = kind(self.stage, options["run_seed"])
        if run.over:
            raise InputError(f"run_seed {options['run_seed']}: this run has no tasks")
        return run

    def step(self, episode: Episode | None, move: int, features: Singles) -> tuple[float, bool]:
        """Move from `features` and replace them. Gives the reward, and whether that is all."""
        if episode is None or episode.over:
            raise gymnasium.error.ResetNeeded("call reset to begin an episode")
        penalty = self.penalty_for(move, features)
        reward, follows, ended = episode.step(move, features)
        for task in ended:
            reward += task.forecast - task.cost
        return reward - penalty, follows == END

    def penalty_for(self, move: int, features: Singles) -> float:
        return 0.0 if features[move, ALLOWED] else self.penalty


class OffloadingEnv(gymnasium.Env[Singles, np.int64]):
    """An observation describes each of a fragment's moves, and an action picks one.

    `scenario` and `overrides` are as for `compare`. With `episode_s`, an episode is a random
    stretch of that length. A forbidden move runs on board and costs `penalty`; apart from that,
    an episode's rewards add up to minus the cost of its tasks.
    """

    def __init__(self, scenario: ScenarioSource | Stage = "city", **options: Any) -> None:
        self._options = EnvOptions(scenario, **options)
        self.observation_space, self.action_space = observation_space(), spaces.Discrete(MOVES)
        self._features = np.zeros((MOVES, FEATURES), np.float32)
        self._episode: Episode | None = None

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Singles, Info]:
        super().reset(seed=seed)
        self._episode = self._options.start(Episode, self.np_random, options)
        self._episode.observe(self._features)
        return self._features.copy(), {"action_mask": mask_of(self._features)}

    def step(self, action: np.int64 | int) -> tuple[Singles, float, bool, bool, Info]:
        reward, over = self._options.step(self._episode, as_move(action), self._features)
        return self._features.copy(), reward, over, False, {"action_mask": mask_of(self._features)}

    def action_masks(self) -> NDArray[np.bool_]:
        """The allowed moves, under the name that maskable algorithms look for."""
        return mask_of(self._features).astype(bool)


class OffloadingVectorEnv(VectorEnv[Singles, NDArray[np.int64], NDArray[Any]]):
    """`num_envs` copies of `OffloadingEnv` that share one loaded scenario and one array."""

    def __init__(
        self, num_envs: int, scenario: ScenarioSource | Stage = "city", **options: Any
    ) -> None:
        if not 1 <= num_envs <= MAX_COPIES:
            raise InputError(f"num_envs: give a number from 1 to {MAX_COPIES}, not {num_envs}")
        self.num_envs, self._options = num_envs, EnvOptions(scenario, **options)
        check_copies(self._options.stage, num_envs, "num_envs")
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = observation_space()
        self.single_action_space = spaces.Discrete(MOVES)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._features = np.zeros((num_envs, MOVES, FEATURES), np.float32)
        self._rngs = [seeding.np_random()[0] for _ in range(num_envs)]
        self._episodes: list[Episode | None] = [None] * num_envs

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Singles, Info]:
        super().reset(seed=seed)
        for number in range(self.num_envs):
            if seed is not None:
                self._rngs[number] = seeding.np_random(seed + number)[0]
            self._begin(number, options)
        return self._features.copy(), self._info()

    def step(
        self, actions: NDArray[np.int64]
    ) -> tuple[Singles, NDArray[Any], NDArray[Any], NDArray[Any], Info]:
        if np.shape(actions) != (self.num_envs,):
            raise InputError(f"give {self.num_envs} actions, one for each copy")
        moves = list(map(as_move, np.asarray(actions).tolist()))
        rewards, over = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        for n, episode in enumerate(self._episodes):
            if episode is not None and episode.over:
                self._begin(n)
            else:
                rewards[n], over[n] = self._options.step(episode, moves[n], self._features[n])
        return self._features.copy(), rewards, over, np.zeros_like(over), self._info()

    def _begin(self, number: int, options: Info | None = None) -> None:
        self._episodes[number] = episode = self._options.start(Episode, self._rngs[number], options)
        episode.observe(self._features[number])

    def _info(self) -> Info:
        everyone = np.ones(self.num_envs, bool)
        return {"action_mask": mask_of(self._features), "_action_mask": everyone}


gymnasium.register(
    "wayside/Offloading-v0",
    entry_point=f"{__name__}:OffloadingEnv",
    vector_entry_point=f"{__name__}:OffloadingVectorEnv",
)
