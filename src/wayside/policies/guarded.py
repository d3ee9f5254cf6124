"""The user's own policy, as every command runs it."""

from collections.abc import Callable

import numpy as np

from wayside.errors import InputError
from wayside.sim.decision import DecisionError, spell_out
from wayside.sim.observation import Decision, Observation, Policy, reset
from wayside.usercode import failure


class Guarded:
    """Whatever the policy raises or answers wrongly becomes one message that names it, the seed
    and the line. The exception itself is that error's cause."""

    def __init__(self, name: str, make: Callable[[], Policy]) -> None:
        self._name, self._who = name, f"The policy {name}"
        try:
            self._policy = make()
        except Exception as error:
            raise failure(self._who, error) from error

    def reset(self, seed: int) -> None:
        self._who = f"The policy {self._name}, on seed {seed},"
        try:
            reset(self._policy, seed)
        except Exception as error:
            raise failure(self._who, error) from error

    def decide(self, observation: Observation) -> Decision:
        try:
            answer = self._policy.decide(observation)
        except Exception as error:
            raise failure(self._who, error) from error
        rows = len(observation)
        parts = np.empty(rows, int), np.empty(rows), np.empty(rows, int)
        try:
            spell_out(answer, *parts)
        except DecisionError as error:
            raise InputError(f"{self._who} gave a bad decision: {error}") from None
        return Decision(*parts)
