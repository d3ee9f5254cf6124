"""Sums of per-record gradients, each clipped: the heart of DP-SGD.

A chain of known layers runs a batch at a time. Any other model sees one record per call, so no
forward pass, however it is written, can mix records.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from wayside.federation.samples import Samples, joined
from wayside.federation.training import layers
from wayside.federation.training.descent import MODEL_ERRORS
from wayside.federation.training.network import Network

_FEW_CHANNELS = 3
_CHUNK_VALUES = 2**20
"""The gradient values handled at a time, so that they stay in the cache."""


@dataclass(frozen=True)
class _Rows:
    """A tensor's gradient for each record: `left`, or the outer product of `left` and `right`.

    A linear layer's gradient is such a product, whose norm and sum need no per-record copy.
    """

    left: Tensor
    right: Tensor | None = None
    arrange: Callable[[Tensor], Tensor] = torch.flatten
    """Puts a summed row in the order of the tensor's own values."""

    def norms(self) -> Tensor:
        norms = _lengths(self.left)
        return norms if self.right is None else norms * _lengths(self.right)

    def without(self, bad: Tensor) -> "_Rows":
        right = None if self.right is None else self.right.masked_fill(bad[:, None], 0)
        return _Rows(self.left.masked_fill(bad[:, None], 0), right, self.arrange)

    def total(self, factors: Tensor, rows: slice) -> Tensor:
        if self.right is None:
            return self.arrange(factors[rows] @ self.left[rows])
        return ((self.left[rows] * factors[rows, None]).T @ self.right[rows]).flatten()


def _lengths(rows: Tensor) -> Tensor:
    """Never too short where squares underflow, which a large other factor would magnify."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1)
    return lengths + math.sqrt(rows.shape[1] * torch.finfo(rows.dtype).tiny)


class Clipper:
    """Finds the fastest safe way to a model's per-record gradients, on a `trial` batch."""

    def __init__(self, network: Network, trial: Samples) -> None:
        self._network = network
        self._gradients = self._one_by_one
        weights = network.first_weights()
        if layers.is_transparent(network.body):
            self._body = layers.working_copy(network.body, trial.x)
            self._gradients = self._by_layer
        else:
            self._body = copy.deepcopy(network.body).train()
        self._tensors = network.tensors(self._body)
        self._of_one(trial[:1])
        if not layers.is_transparent(network.body):
            # PyTorch warns where it cannot vectorise a layer, and then gains nothing.
            with suppress(*MODEL_ERRORS, Warning), warnings.catch_warnings(action="error"):
                self._vectorized(trial)
                self._gradients = self._vectorized
        values = sum(
            rows.left.shape[1] + (0 if rows.right is None else rows.right.shape[1])
            for rows in self._gradients(trial)
        )
        self._chunk = max(1, min(1024, (_CHUNK_VALUES if weights.is_cpu else 2**28) // values))

    def sums(self, weights: Tensor, batches: Iterable[Samples], clip: float) -> Tensor:
        """A row for each batch. A gradient that is not finite, or that fails, counts as zero.

        Chunks are added in double precision. In single precision the error would grow with the
        batch, until one record could move the sum by more than the noise allows for.
        """
        self._network.load(self._tensors, weights)
        sums: list[Tensor] = []

        def opened() -> Iterator[Samples]:  # batches are drawn as needed, while in the cache
            for batch in batches:
                sums.append(torch.zeros(len(weights), dtype=torch.float64))
                yield batch

        for pieces in _chunks(opened(), self._chunk):
            chunk = joined([piece for _, piece in pieces])
            try:
                gradients = self._gradients(chunk)
            except MODEL_ERRORS:
                gradients = self._one_by_one(chunk)
            norms = torch.linalg.vector_norm(torch.stack([g.norms() for g in gradients]), dim=0)
            bad = ~norms.isfinite()
            if bad.any():
                gradients = [each.without(bad) for each in gradients]
            factors = (clip / norms.clamp(min=clip)).masked_fill(bad, 0)
            start = 0
            for batch, piece in pieces:
                rows = slice(start, start := start + len(piece))
                sums[batch] += torch.cat([each.total(factors, rows) for each in gradients]).cpu()
        return torch.stack(sums)

    def _by_layer(self, chunk: Samples) -> list[_Rows]:
        x, seen, outputs = chunk.x, [], []
        for layer in self._body._modules.values():
            before, x = x, cast(nn.Module, layer)(x)
            if isinstance(layer, nn.Linear | nn.Conv2d):
                seen.append((layer, before.detach()))
                outputs.append(x)
        slopes = torch.autograd.grad(self._network.losses(x, chunk.y).sum(), outputs)
        return [
            rows
            for (layer, before), slope in zip(seen, slopes, strict=True)
            for rows in _layer_rows(layer, before, slope)
        ]

    def _vectorized(self, chunk: Samples) -> list[_Rows]:
        def loss(state: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
            return self._network.losses(functional_call(self._body, state, x[None]), y[None])[0]

        state = dict(zip(self._network.names, map(Tensor.detach, self._tensors), strict=True))
        slopes = vmap(grad(loss), (None, 0, 0), randomness="different")(state, chunk.x, chunk.y)
        return [_Rows(self._network.join(list(slopes.values()), leading=1))]

    def _one_by_one(self, chunk: Samples) -> list[_Rows]:
        rows = torch.zeros(len(chunk), self._network.size, device=self._network.device)
        for index, row in enumerate(rows):
            with suppress(*MODEL_ERRORS):
                row.copy_(self._of_one(chunk[index : index + 1]))
        return [_Rows(rows)]

    def _of_one(self, record: Samples) -> Tensor:
        loss = self._network.losses(self._body(record.x), record.y).sum()
        return self._network.join(torch.autograd.grad(loss, self._tensors, materialize_grads=True))


def _layer_rows(layer: nn.Linear | nn.Conv2d, x: Tensor, slope: Tensor) -> Iterator[_Rows]:
    """The per-record gradients of a layer's weight and bias, from its input and output slope."""
    if isinstance(layer, nn.Conv2d):
        slope = slope.flatten(2).mT
        yield _convolution_rows(layer, x, slope)
    elif x.ndim == 2:
        yield _Rows(slope, x)
    else:
        slope = slope.flatten(1, -2)
        yield _Rows((slope.mT @ x.flatten(1, -2)).flatten(1))
    if layer.bias is not None:
        yield _Rows(slope if slope.ndim == 2 else slope.sum(1))


def _convolution_rows(conv: nn.Conv2d, x: Tensor, slope: Tensor) -> _Rows:
    """Patches are copied in the order that is fastest, and only the sum is put in order."""
    outputs, channels = conv.weight.shape[:2]
    (height, width), (down, across) = conv.kernel_size, conv.stride
    windows = layers.padded(x, conv).unfold(2, height, down).unfold(3, width, across)
    if channels <= _FEW_CHANNELS:
        rows = windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3) @ slope
        return _Rows(rows.flatten(1), arrange=lambda row: row.view(-1, outputs).T.flatten())
    patches = windows.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
    rows = slope.mT @ patches
    return _Rows(rows.flatten(1), arrange=lambda row: row.view(outputs, -1, channels).mT.flatten())


def _chunks(batches: Iterable[Samples], size: int) -> Iterator[list[tuple[int, Samples]]]:
    """Pieces of the batches, by batch number, packed into chunks of at most `size` records."""
    pieces: list[tuple[int, Samples]] = []
    room = size
    for number, batch in enumerate(batches):
        for start in range(0, len(batch), size):
            piece = batch[start : start + size]
            if len(piece) > room:
                yield pieces
                pieces, room = [], size
            pieces.append((number, piece))
            room -= len(piece)
    if pieces:
        yield pieces
