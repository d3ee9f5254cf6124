"""A PettingZoo parallel environment, in which every vehicle is an agent."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from pettingzoo import ParallelEnv

from wayside.errors import InputError
from wayside.learning.envs import EnvOptions, Info, mask_of, observation_space
from wayside.learning.episode import Slots
from wayside.policies.moves import MOVES, as_move
from wayside.policies.trained.features import FEATURES
from wayside.scenario.stage import ScenarioSource, Stage
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.targets import LOCAL

View = dict[str, Any]


class FleetEnv(ParallelEnv):  # type: ignore[misc]
    """In a step, each vehicle that has a fragment to decide picks its move. The others are idle:
    they see zeros, their mask allows only action 0, and their actions may be left out.

    An agent is one stint of a vehicle in the trace. It joins with its first task, and is terminated
    once it has left and its tasks have ended. Its rewards add up to minus the cost of those tasks,
    less penalties. The arguments are those of `OffloadingEnv`.
    """

    metadata: ClassVar[Info] = {"name": "wayside_fleet_v0", "render_modes": []}
    render_mode = None

    def __init__(self, scenario: ScenarioSource | Stage = "city", **options: Any) -> None:
        self._options = EnvOptions(scenario, **options)
        self.possible_agents = [f"vehicle_{n}" for n in range(len(self._options.stage.enter_s))]
        self.agents: list[str] = []
        # All agents have the same spaces, so a seed given to one also holds for those yet to join.
        self._moves: spaces.Space[Any] = spaces.Discrete(MOVES)
        self._views = spaces.Dict(
            observation=observation_space(), action_mask=spaces.MultiBinary(MOVES)
        )
        self._rng = seeding.np_random()[0]
        self._idle = _idle_view()

    def observation_space(self, agent: str) -> spaces.Dict:
        return self._views

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._moves

    def reset(
        self, seed: int | None = None, options: Info | None = None
    ) -> tuple[dict[str, View], dict[str, Info]]:
        if seed is not None:
            self._rng = seeding.np_random(seed)[0]
        self._run = self._options.start(Slots, self._rng, options)
        self._leave_s: list[float] = (self._run.stage.leave_s + TIME_TOLERANCE_S).tolist()
        self._live: dict[str, int] = {}
        self._open_tasks: Counter[int] = Counter()
        self._paid: dict[int, float] = defaultdict(float)  # by the task's last move
        self._queue_slot()
        self.agents = list(self._live)
        return self._observe()

    def step(
        self, actions: Mapping[str, int]
    ) -> tuple[
        dict[str, View], dict[str, float], dict[str, bool], dict[str, bool], dict[str, Info]
    ]:
        if not self.agents:
            raise gymnasium.error.ResetNeeded("call reset to begin an episode")
        earned = self._move(actions)
        gone = [] if self._queues else self._close_slot(earned)
        views, infos = self._observe()
        rewards = dict.fromkeys(self._live, 0.0) | earned
        truncated = dict.fromkeys(self._live, False)
        terminated = truncated | dict.fromkeys(gone, True)
        for agent in gone:
            del self._live[agent]
        self.agents = list(self._live)
        return views, rewards, terminated, truncated, infos

    def _move(self, actions: Mapping[str, int]) -> dict[str, float]:
        if missing := [agent for agent in self._queues if agent not in actions]:
            raise InputError(f"{missing[0]} has a fragment to decide, but no action")
        moves, earned = {agent: as_move(actions[agent]) for agent in self._seeing}, {}
        for agent, move in moves.items():
            row, last_row = self._queues[agent].popleft()
            added = self._run.walk.choose(row, move)
            earned[agent] = -self._options.penalty_for(move, self._seeing[agent]) - added
            self._paid[self._run.moves + last_row] += added
            if not self._queues[agent]:
                del self._queues[agent]
        return earned

    def _close_slot(self, earned: dict[str, float]) -> list[str]:
        """Settle the tasks that end before the next slot, and give the agents that are done."""
        run = self._run
        for task in run.close_slot():
            agent = self.possible_agents[task.vehicle]
            earned[agent] = earned.get(agent, 0.0) + self._paid.pop(task.last_move) - task.cost
            self._open_tasks[task.vehicle] -= 1
        if run.over:
            return list(self._live)
        self._queue_slot()
        return [
            agent
            for agent, vehicle in self._live.items()
            if run.now_s > self._leave_s[vehicle] and not self._open_tasks[vehicle]
        ]

    def _queue_slot(self) -> None:
        """Line up each vehicle's fragments, each with the last of its task."""
        self._queues: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        ends = self._run.ends
        for vehicle, first, end in zip(self._run.vehicles, [0, *ends], ends, strict=False):
            agent = self.possible_agents[vehicle]
            self._live[agent] = vehicle
            self._open_tasks[vehicle] += 1
            self._queues[agent].extend((row, end - 1) for row in range(first, end))

    def _observe(self) -> tuple[dict[str, View], dict[str, Info]]:
        views = dict.fromkeys(self._live, self._idle)
        self._seeing = {agent: np.empty((MOVES, FEATURES), np.float32) for agent in self._queues}
        for agent, features in self._seeing.items():
            self._run.walk.describe(self._queues[agent][0][0], features)
            views[agent] = {"observation": features.copy(), "action_mask": mask_of(features)}
        return views, {agent: {"idle": agent not in self._seeing} for agent in self._live}


def _idle_view() -> View:
    """One view for all idle agents, and so read-only."""
    features, mask = np.zeros((MOVES, FEATURES), np.float32), np.zeros(MOVES, np.int8)
    mask[LOCAL] = 1
    features.flags.writeable = mask.flags.writeable = False
    return {"observation": features, "action_mask": mask}
