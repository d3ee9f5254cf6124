"""The network while it learns: the same sums as in `Learned`, with gradients."""

import numpy as np
import torch

from wayside.learning.imitation.lessons import Lessons
from wayside.policies.learned.layers import WIDTH, Rows
from wayside.policies.learned.policy import PARTS

_BATCH = 256


class Pupil:
    """It learns on standardised features, and folds their means and scales into what it exports."""

    def __init__(self, first: Lessons, rng: np.random.Generator) -> None:
        self._rng = rng
        self._parts = {
            name: torch.tensor(
                rng.normal(0, max(rows, WIDTH) ** -0.5, (rows, WIDTH)) * ("bias" not in name),
                dtype=torch.float32,
                requires_grad=True,
            )
            for name, rows in PARTS.items()
        }
        self._optimiser = torch.optim.Adam(self._parts.values(), betas=(0.9, 0.99), fused=True)
        seen = {"context": first.contexts, "option": first.options[first.is_open]}
        self._means = {
            name: torch.tensor(rows.mean(0, float)).float() for name, rows in seen.items()
        }
        self._scales = {
            name: torch.tensor(rows.std(0, float).clip(min=0.05)[:, None]).float()
            for name, rows in seen.items()
        }

    def parts(self) -> dict[str, Rows]:
        """What `Learned` takes."""
        return {name: part.detach().numpy().copy() for name, part in self._folded().items()}

    def scores(self, lessons: Lessons) -> torch.Tensor:
        """Fragments × moves, with -inf for the moves that are not open."""
        parts = self._folded()
        shared = torch.from_numpy(lessons.contexts) @ parts["context"] + parts["context_bias"]
        first = (torch.from_numpy(lessons.options) @ parts["option"]).add_(shared[:, None]).relu_()
        second = (first @ parts["hidden"]).add_(parts["hidden_bias"]).relu_()
        return (second @ parts["readout"][0]).where(torch.from_numpy(lessons.is_open), -torch.inf)

    def study(self, lessons: Lessons, rates: np.ndarray) -> float:
        """Take a step at each learning rate, and give the mean cross-entropy."""
        total = 0.0
        for rate in rates.tolist():
            batch = lessons.take(self._rng.integers(len(lessons.moves), size=_BATCH))
            loss = torch.nn.functional.cross_entropy(
                self.scores(batch), torch.from_numpy(batch.moves)
            )
            self._optimiser.param_groups[0]["lr"] = rate
            self._optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimiser.step()
            total += loss.item()
        return total / len(rates)

    def _folded(self) -> dict[str, torch.Tensor]:
        parts = dict(self._parts)
        for name, mean in self._means.items():
            parts[name] = parts[name] / self._scales[name]
            parts["context_bias"] = parts["context_bias"] - mean @ parts[name]
        return parts
