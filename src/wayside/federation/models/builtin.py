"""The built-in models. Every statistic that they hold comes from public records."""

import numpy as np
import torch
from torch import Tensor, nn

from wayside.errors import InputError
from wayside.federation.models.scattering import MAPS, Contrast, Scattering
from wayside.federation.samples import FleetData


class Affine(nn.Module):
    """A fixed `x * scale + shift`."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x.float(), self.scale)


def spread(values: Tensor) -> Tensor:
    """The standard deviation of each column, or 1 where the column is constant."""
    deviation = values.float().std(0, correction=0)
    return torch.where(deviation > 0, deviation, 1.0)


def _standardizer(values: Tensor) -> Affine:
    return Affine(1 / spread(values), -values.float().mean(0) / spread(values))


class Forecaster(nn.Module):
    """Adds to the latest value a mix of recent trends, with weights that depend on its level.

    Untrained, or on a flat history, it says "same as now". It has only 40 parameters, because the
    noise on a private update grows with their number.
    """

    levels: Tensor
    unit: Tensor
    gain: Tensor

    def __init__(self, data: FleetData, levels: int = 8) -> None:
        super().__init__()
        history = data.public.x.float()
        now = history[:, -1:]
        low, high = np.quantile(now.numpy(), [0.01, 0.99]).tolist()
        self.register_buffer("levels", torch.linspace(low, max(high, low + 1e-3), levels))
        self.register_buffer("unit", spread(data.public.y - now))
        self.register_buffer("gain", torch.ones(1))
        self.gain = 1 / spread(self._features(history)).clamp(min=0.05)
        self.mix = _zeroed(nn.Linear(len(self.gain), 1, bias=False))

    def _features(self, history: Tensor) -> Tensor:
        now = history[:, -1:]
        trends = [now - history[:, -span:].mean(1, keepdim=True) for span in (2, 3, 6, 24)]
        unrest = history[:, -4:].diff(dim=1).abs().mean(1, keepdim=True)
        signals = (torch.cat([*trends, 4 * unrest], dim=1) / self.unit).tanh()
        distance = (now - self.levels) / (self.levels[1] - self.levels[0])
        nearness = torch.softmax(-2 * distance**2, dim=1)
        return (signals[:, :, None] * nearness[:, None]).flatten(1) * self.gain

    def forward(self, history: Tensor) -> Tensor:
        forecast: Tensor = history[:, -1:] + self.unit * self.mix(self._features(history))
        return forecast


def forecaster(data: FleetData) -> nn.Module:
    x = data.test.x
    if data.classes or data.outputs != 1 or x.ndim != 2 or x.shape[1] < 2:
        raise InputError('model.name = "forecaster" needs a series, or rows of past values')
    return Forecaster(data)


def cnn(data: FleetData) -> nn.Module:
    """Two 5 × 5 convolutions: 25,810 parameters on MNIST."""
    colours, height, width = _image_shape(data, "cnn", least_px=16)
    cells = ((height - 12) // 4) * ((width - 12) // 4)
    return nn.Sequential(
        nn.Conv2d(colours, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * cells, 24),
        nn.ReLU(),
        nn.Linear(24, data.outputs),
        *_to_targets(data),
    )


def scatter(data: FleetData) -> nn.Module:
    """A linear layer on fixed scattering features (Tramèr and Boneh 2021)."""
    colours, _, _ = _image_shape(data, "scatter", least_px=8)
    groups = nn.GroupNorm(27, colours * MAPS, affine=False)
    front = nn.Sequential(Scattering(), groups, Contrast(), nn.Flatten())
    features = front(data.test.x[:1]).shape[1]
    return nn.Sequential(*front, _zeroed(nn.Linear(features, data.outputs)), *_to_targets(data))


def mlp(data: FleetData) -> nn.Module:
    front, features = _from_inputs(data)
    layers = nn.Linear(features, 32), nn.Tanh(), nn.Linear(32, data.outputs)
    return nn.Sequential(*front, *layers, *_to_targets(data))


def linear(data: FleetData) -> nn.Module:
    front, features = _from_inputs(data)
    return nn.Sequential(*front, _zeroed(nn.Linear(features, data.outputs)), *_to_targets(data))


def _from_inputs(data: FleetData) -> tuple[list[nn.Module], int]:
    x = data.public.x
    if x.ndim < 2:
        raise InputError("data: each input should be a row of values. Reshape x to [records, 1].")
    # Pixels share one scale; a corner that is nearly always dark must not be magnified.
    return [nn.Flatten(), _standardizer(x if x.ndim == 2 else x.reshape(-1, 1))], x[0].numel()


def _to_targets(data: FleetData) -> list[nn.Module]:
    return [] if data.classes else [Affine(spread(data.public.y), data.public.y.mean(0))]


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _image_shape(data: FleetData, model: str, least_px: int) -> torch.Size:
    shape = data.test.x.shape[1:]
    if len(shape) != 3 or min(shape[1:]) < least_px or not data.test.x.is_floating_point():
        raise InputError(
            f'model.name = "{model}" needs images of floats or bytes, shaped [colours, height, '
            f"width] and at least {least_px} pixels a side; these inputs are {list(shape)}"
        )
    return shape
