"""A convolution and its max pooling as one step, with a backward pass that skips the zeros.

Pooling passes a gradient to one position in four. PyTorch's backward pass multiplies the others
by zero.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wayside.arrays import Ints, Singles
from wayside.federation.training import layers
from wayside.jit import kernel

_SHORTEST_LINE = 32
"""With fewer values in a row of the kernel, PyTorch is as fast."""


def forward(model: nn.Module, x: Tensor) -> Tensor:
    """`model(x)` for training. Chains on the CPU take the faster way wherever they can."""
    if not (isinstance(model, nn.Sequential) and layers.is_sequence(model) and x.is_cpu):
        return cast(Tensor, model(x))
    left = list(model)
    while left:
        layer = left.pop(0)
        # A ReLU between the two gives the same result after the pooling.
        at = 1 if left and type(left[0]) is nn.ReLU and layers.is_fixed(left[0]) else 0
        if isinstance(layer, nn.Conv2d) and _gains(layer, left[at : at + 1]):
            x = cast(Any, _PooledConvolution).apply(
                layers.padded(x, layer), layer.weight, layer.bias, layer.stride, left.pop(at)
            )
        else:
            x = layer(x)
    return x


def _gains(conv: nn.Conv2d, following: list[nn.Module]) -> bool:
    pools = any(type(each) is nn.MaxPool2d and layers.is_fixed(each) for each in following)
    wide = conv.in_channels * conv.kernel_size[1] >= _SHORTEST_LINE
    return pools and wide and layers.is_dense(conv)


class _PooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, pool: Any
    ) -> Tensor:
        maps = functional.conv2d(x, weight, bias, stride)
        pooled, winners = functional.max_pool2d_with_indices(
            maps, pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode
        )
        ctx.save_for_backward(x, weight, winners)
        ctx.stride, ctx.map_shape = stride, maps.shape[2:]
        return pooled

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, winners = ctx.saved_tensors
        count, channels, height, width = x.shape
        outputs, _, kernel_height, kernel_width = weight.shape
        rows, columns = np.indices(ctx.map_shape).reshape(2, -1)
        corners = (rows * ctx.stride[0] * width + columns * ctx.stride[1]) * channels
        lines = corners[:, None] + np.arange(kernel_height) * width * channels
        images, kernels = _channels_last(x), _channels_last(weight).view(outputs, kernel_height, -1)
        of_x, of_kernels = torch.zeros_like(images), torch.zeros_like(kernels)
        slopes = _channels_last(slope).view(count, -1, outputs)
        _backward(
            (images.numpy(), of_x.numpy()),
            (kernels.numpy(), of_kernels.numpy()),
            slopes.numpy(),
            _channels_last(winners).view(slopes.shape).numpy(),
            lines,
        )
        of_weight = of_kernels.view(outputs, kernel_height, kernel_width, channels)
        return (
            of_x.view(-1, height, width, channels).permute(0, 3, 1, 2),
            of_weight.permute(0, 3, 1, 2),
            slopes.sum((0, 1)) if ctx.needs_input_grad[2] else None,
            None,
            None,
        )


def _channels_last(tensor: Tensor) -> Tensor:
    """A contiguous row for each index of the first dimension."""
    return tensor.detach().permute(0, 2, 3, 1).flatten(1).contiguous()


@kernel
def _backward(
    images: tuple[Singles, Singles],
    kernels: tuple[Singles, Singles],
    slopes: Singles,
    winners: Ints,
    lines: Ints,
) -> None:
    """Each pair is values and their gradient. `lines` has the starts of each position's rows."""
    for image in range(len(slopes)):
        pixels, of_pixels = images[0][image], images[1][image]
        for output in range(slopes.shape[2]):
            for cell in range(slopes.shape[1]):
                slope = slopes[image, cell, output]
                if slope != 0:
                    for line, start in enumerate(lines[winners[image, cell, output]]):
                        weights, of_weights = kernels[0][output, line], kernels[1][output, line]
                        for index in range(len(weights)):
                            pixel = np.uint64(start + index)  # unsigned, so that it vectorises
                            of_weights[index] += slope * pixels[pixel]
                            of_pixels[pixel] += slope * weights[index]
