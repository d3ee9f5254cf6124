"""Plain gradient descent on each of several vehicles, from the same weights."""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from wayside.federation.samples import Samples
from wayside.federation.training import layers
from wayside.federation.training.network import Network

MODEL_ERRORS = (RuntimeError, ValueError, IndexError)
"""What a model raises on a record that it cannot take."""
_SMALL_MODEL = 20_000


class Descent:
    """Trains small models for all vehicles at once, and large ones a vehicle at a time."""

    def __init__(self, network: Network, trial: Samples) -> None:
        self._network = network
        self._body = layers.working_copy(network.body, trial.x)
        self._tensors = network.tensors(self._body)
        self._first_buffers = [buffer.clone() for buffer in network.body.buffers()]
        weights = network.first_weights()
        self._alone(weights, [trial], 0.0)
        self._stacks = False
        convolves = any(isinstance(layer, nn.Conv2d) for layer in self._body.modules())
        if network.size == network.parameters <= _SMALL_MODEL and not convolves:
            with suppress(*MODEL_ERRORS):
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
        for row, own in zip(rows, batches, strict=True):
            with suppress(*MODEL_ERRORS):
                row.copy_(self._alone(weights, own, rate))
        return rows

    def _alone(self, weights: Tensor, batches: Sequence[Samples], rate: float) -> Tensor:
        network = self._network
        for buffer, first in zip(self._body.buffers(), self._first_buffers, strict=True):
            buffer.copy_(first)
        network.load(self._tensors, weights)
        trained = self._tensors[: len(network.trained)]
        for batch in batches:
            loss = network.losses(layers.forward(self._body, batch.x), batch.y).mean()
            slopes = torch.autograd.grad(loss, trained, materialize_grads=True)
            with torch.no_grad():
                for tensor, slope in zip(trained, slopes, strict=True):
                    tensor.add_(slope, alpha=-rate)
        return weights.to(network.device) - network.join(self._tensors)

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
