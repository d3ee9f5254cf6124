"""Perceptrons of one shape, stacked so that all of them train in one pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from wayside.errors import InputError
from wayside.learning.learner import State, part_of
from wayside.policies.trained.network import Network
from wayside.torch_state import one_thread, seeded

MAX_WEIGHTS = 10_000_000
MAX_BATCH_VALUES = 200_000_000


def check_size(members: int, sizes: Sequence[int], batch_rows: int) -> None:
    """Refuse a stack that would not fit in memory, with so many rows in a member's mini-batch."""
    weights = members * sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"hidden: {members} networks of this size have {weights:,} weights, past the limit of "
            f"{MAX_WEIGHTS:,}. Use smaller layers or fewer networks."
        )
    if (values := members * batch_rows * sum(sizes)) > MAX_BATCH_VALUES:
        raise InputError(
            f"batch_size: an update of {members} networks would hold {values:,} values, past the "
            f"limit of {MAX_BATCH_VALUES:,}. Use a smaller batch_size, or smaller layers."
        )


class Stack(nn.Module):
    """ReLU perceptrons with layers of `sizes`, each started as `torch.nn.Linear` would be."""

    def __init__(self, members: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.members, self.inputs, self.layers = members, sizes[0], []
        for number, (inputs, outputs) in enumerate(pairwise(sizes)):
            weight, bias = (
                nn.Parameter(torch.empty(members, rows, outputs).uniform_(-1, 1) * inputs**-0.5)
                for rows in (inputs, 1)
            )
            self.register_parameter(f"weight{number}", weight)
            self.register_parameter(f"bias{number}", bias)
            self.layers.append((weight, bias))

    def forward(self, values: Tensor) -> Tensor:
        """From members × rows × inputs to members × rows × outputs."""
        for weight, bias in self.layers[:-1]:
            values = torch.baddbmm(bias, values, weight).relu_()
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, values, weight)

    def scores(self, features: Tensor) -> Tensor:
        """From members × fragments × moves × features to members × fragments × moves."""
        return self.forward(features.reshape(self.members, -1, self.inputs)).view(
            features.shape[:-1]
        )

    def network(self) -> Network:
        """A copy that runs without PyTorch."""
        return Network([(w.detach().numpy(), b.detach().numpy()[:, 0]) for w, b in self.layers])


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    with one_thread(), seeded(seed, torch.device("cpu")):
        yield


def check_converging(module: nn.Module) -> None:
    if not all(weights.isfinite().all() for weights in module.parameters()):
        raise InputError("training diverged. Lower its learning_rate.")


def torch_state(module: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> State:
    """Weights and the optimizers' moments, as plain arrays."""
    tensors = {f"weights/{name}": value for name, value in module.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for index, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in moments.items()}
    return {name: value.numpy().copy() for name, value in tensors.items()}


def restore_torch(
    module: nn.Module, optimizers: Sequence[torch.optim.Optimizer], state: State
) -> None:
    module.load_state_dict({k: torch.tensor(v) for k, v in part_of(state, "weights").items()})
    for number, optimizer in enumerate(optimizers):
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in part_of(state, str(number)).items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(value)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
