"""Plain gradient descent on each of several vehicles, from the same weights."""

import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from wayside.federation.samples import Samples
from wayside.federation.training import layers, pooling
from wayside.federation.training.network import Network

MODEL_ERRORS = (RuntimeError, ValueError, IndexError)
"""What a model raises on a record that it cannot take."""
_SMALL_MODEL = 20_000
_MOST_THREADS = 4
"""More would only wait for the interpreter's lock."""


class _Worker:
    """A copy of the body, which trains one vehicle at a time."""

    def __init__(self, network: Network, trial: Samples) -> None:
        self._network = network
        self.body = layers.working_copy(network.body, trial.x)
        self._tensors = network.tensors(self.body)
        self._first_buffers = list(network.body.buffers())

    def update(self, weights: Tensor, batches: Sequence[Samples], rate: float) -> Tensor:
        network = self._network
        for buffer, first in zip(self.body.buffers(), self._first_buffers, strict=True):
            buffer.copy_(first)
        network.load(self._tensors, weights)
        trained = self._tensors[: len(network.trained)]
        for batch in batches:
            loss = network.losses(pooling.forward(self.body, batch.x), batch.y).mean()
            slopes = torch.autograd.grad(loss, trained, materialize_grads=True)
            with torch.no_grad():
                for tensor, slope in zip(trained, slopes, strict=True):
                    tensor.add_(slope, alpha=-rate)
        return weights.to(network.device) - network.join(self._tensors)


class Descent:
    """Trains small models for all vehicles at once, and large ones a vehicle to a thread."""

    def __init__(self, network: Network, trial: Samples) -> None:
        self._network = network
        kinds = {type(layer) for layer in network.body.modules()}
        # A user's own code may not be safe in threads, and dropout would draw in any order.
        threaded = layers.is_transparent(network.body) and nn.Dropout not in kinds
        threads = min(torch.get_num_threads(), _MOST_THREADS) if threaded and trial.x.is_cpu else 1
        self._workers = [_Worker(network, trial) for _ in range(threads)]
        self._body = self._workers[0].body
        weights = network.first_weights()
        self._workers[0].update(weights, [trial], 0.0)
        self._stacks = False
        if network.size == network.parameters <= _SMALL_MODEL and nn.Conv2d not in kinds:
            with suppress(*MODEL_ERRORS, Warning), warnings.catch_warnings(action="error"):
                self._together(weights, [[trial]], 0.0)
                self._stacks = True

    def updates(self, weights: Tensor, batches: Sequence[Sequence[Samples]], rate: float) -> Tensor:
        """For each vehicle, `weights` less its weights after a step on each of its batches.

        All batches have one size. A vehicle whose records the model cannot take gets a row of NaN.
        """
        if self._stacks:
            with suppress(*MODEL_ERRORS):
                return self._together(weights, batches, rate).cpu()
        rows = torch.full((len(batches), len(weights)), math.nan)
        workers = self._workers[: len(batches)]

        def work(index: int) -> None:
            for row in range(index, len(batches), len(workers)):
                with suppress(*MODEL_ERRORS):
                    rows[row] = workers[index].update(weights, batches[row], rate)

        _in_threads(work, len(workers))
        return rows

    def _together(
        self, weights: Tensor, batches: Sequence[Sequence[Samples]], rate: float
    ) -> Tensor:
        network = self._network

        def loss(state: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
            return network.losses(functional_call(self._body, state, x), y).mean()

        first = weights.to(network.device)
        rows = first.repeat(len(batches), 1).requires_grad_()
        for step in zip(*batches, strict=True):
            x, y = torch.stack([each.x for each in step]), torch.stack([each.y for each in step])
            losses = vmap(loss, randomness="different")(network.split(rows), x, y)
            (slopes,) = torch.autograd.grad(losses.sum(), rows)
            rows.detach().add_(slopes, alpha=-rate)
        return first - rows.detach()


def _in_threads(work: Callable[[int], None], count: int) -> None:
    """Small batches keep cores busier side by side than split across them."""
    if count == 1:
        work(0)
        return
    usual = torch.get_num_threads()

    def start() -> None:
        torch.get_num_threads()  # a new thread takes the process's setting on its first call
        torch.set_num_threads(max(1, usual // count))

    try:
        with ThreadPoolExecutor(count, initializer=start) as pool:
            list(pool.map(work, range(count)))
    finally:
        torch.set_num_threads(usual)
