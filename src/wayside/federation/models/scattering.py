"""Fixed wavelet features of images (Bruna and Mallat 2013): two scales, eight angles."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

ANGLES = 8
MAPS = 1 + 2 * ANGLES + ANGLES**2
"""Feature maps for each colour: the image, each first-order path and each second-order path."""
_BLUR_PX = 1.6
_SHRINK = 4


class Scattering(nn.Module):
    """Turns `[n, c, h, w]` into `[n, 81 c, h / 4, w / 4]`. It learns nothing."""

    fine: Tensor
    coarse: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fine", _morlets(scale=1, radius=3), persistent=False)
        self.register_buffer("coarse", _morlets(scale=2, radius=6), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        planes = images.reshape(-1, 1, height, width)
        fine = torch.cat([planes, _modulus(planes, self.fine, stride=1)], dim=1)
        coarse = _modulus(fine.reshape(-1, 1, height, width), self.coarse, stride=2)
        blurred = [
            _blur(maps, stride, height, width).reshape(len(planes), -1)
            for maps, stride in ((fine, 1), (coarse, 2))
        ]
        return torch.cat(blurred, dim=1).view(count, -1, _cells(height), _cells(width))


class Contrast(nn.Module):
    """At each place, takes away most of what all maps share, and evens out what is left.

    What they share says little of the class, yet would use up most of a record's clipped gradient.
    """

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps - 0.8 * maps.mean(1, keepdim=True)
        return maps * (maps.square().mean(1, keepdim=True) + 0.1).rsqrt()


def _morlets(scale: int, radius: int) -> Tensor:
    """Convolution weights: the real part at each angle, then the imaginary part at each."""
    span = torch.arange(-radius, radius + 1.0)
    down, right = torch.meshgrid(span, span, indexing="ij")
    angle = (torch.arange(ANGLES) * math.pi / ANGLES).view(-1, 1, 1, 1)
    along = right * angle.cos() + down * angle.sin()
    across = (down * angle.cos() - right * angle.sin()) * 4 / ANGLES
    envelope = torch.exp(-(along**2 + across**2) / (2 * (0.8 * scale) ** 2))
    envelope /= envelope.sum((2, 3), keepdim=True)
    wave = envelope * torch.exp(1j * (0.75 * math.pi / scale) * along)
    wave -= envelope * wave.sum((2, 3), keepdim=True)
    return torch.cat([wave.real, wave.imag])


def _modulus(planes: Tensor, wavelets: Tensor, stride: int) -> Tensor:
    padded = functional.pad(planes, [wavelets.shape[-1] // 2] * 4, mode="reflect")
    real, imaginary = functional.conv2d(padded, wavelets, stride=stride).chunk(2, dim=1)
    return torch.addcmul(real * real, imaginary, imaginary).sqrt_()


def _cells(pixels: int) -> int:
    return math.ceil(pixels / _SHRINK)


def _blur(maps: Tensor, stride: int, height: int, width: int) -> Tensor:
    """Gaussian averages at the centre of each cell, of maps sampled every `stride` pixels."""
    down, across = (_blur_weights(pixels, stride, maps.device) for pixels in (height, width))
    return ((maps @ across).mT.contiguous() @ down).mT


def _blur_weights(pixels: int, stride: int, device: torch.device) -> Tensor:
    centres = (torch.arange(_cells(pixels)) + 0.5) * pixels / _cells(pixels) - 0.5
    offsets = torch.arange(0, pixels, stride)[:, None] - centres
    weights = torch.softmax(-(offsets**2) / (2 * _BLUR_PX**2), dim=0)
    return functional.hardshrink(weights, 1e-6).to(device)  # denormal numbers are slow
