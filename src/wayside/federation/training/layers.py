"""The layers that are known to treat each record on its own, and faster forms of some."""

import copy
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from wayside.federation.models.builtin import Affine
from wayside.federation.models.scattering import Scattering

_FIXED = {
    *(nn.ELU, nn.GELU, nn.Identity, nn.LeakyReLU, nn.ReLU, nn.SiLU, nn.Sigmoid, nn.Tanh),
    *(nn.AdaptiveAvgPool2d, nn.AvgPool2d, nn.MaxPool2d, nn.Flatten, nn.GroupNorm, nn.LayerNorm),
    *(Affine, Scattering),
}
_THIN_CHANNELS = 3


def _untouched(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    return not hooks and "forward" not in vars(layer)


def is_sequence(model: nn.Module) -> bool:
    return type(model) is nn.Sequential and _untouched(model)


def is_fixed(layer: nn.Module) -> bool:
    """Whether `layer` is a known function of one record, with nothing to learn."""
    return (
        type(layer) in _FIXED
        and _untouched(layer)
        and not list(layer.parameters())
        and not getattr(layer, "inplace", False)
        and getattr(layer, "start_dim", 1) > 0
    )


def is_dense(layer: nn.Module) -> bool:
    """Whether `layer` is one matrix product, on its input or on the patches of its input."""
    if not _untouched(layer) or not all(each.requires_grad for each in layer.parameters()):
        return False
    if type(layer) is nn.Conv2d:
        plain_padding = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        return layer.groups == 1 and layer.dilation == (1, 1) and plain_padding
    return type(layer) is nn.Linear


def is_transparent(model: nn.Module) -> bool:
    """Whether `model` is a chain of fixed, dense and dropout layers that share no parameter."""
    if not isinstance(model, nn.Sequential) or not is_sequence(model):
        return False
    unshared = len(list(model.parameters())) == sum(len(list(each.parameters())) for each in model)
    return unshared and all(
        is_fixed(layer) or is_dense(layer) or (type(layer) is nn.Dropout and not layer.inplace)
        for layer in model
    )


def windows(images: Tensor, conv: nn.Conv2d) -> Tensor:
    """A view `[n, channels, rows, columns, kernel height, kernel width]` of what `conv` sees."""
    top, left = map(int, conv.padding)
    if top or left:
        images = functional.pad(images, (left, left, top, top))
    (height, width), (down, across) = conv.kernel_size, conv.stride
    return images.unfold(2, height, down).unfold(3, width, across)


def thin_patches(images: Tensor, conv: nn.Conv2d) -> Tensor:
    """`[n, kernel values, positions]`: the order that copies whole rows of an image."""
    return windows(images, conv).permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)


def is_thin(conv: nn.Conv2d) -> bool:
    return conv.in_channels <= _THIN_CHANNELS


class _ThinConvolution(torch.autograd.Function):
    """A convolution of an input that needs no gradient, with a faster backward pass.

    oneDNN's weight gradient leaves most of each vector register empty when channels are few.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, conv: Any) -> Tensor:
        ctx.x, ctx.conv = x, conv
        return functional.conv2d(x, weight, bias, conv.stride, conv.padding)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        weight = (thin_patches(ctx.x, ctx.conv) @ slope.flatten(2).mT).sum(0).T
        bias = None if ctx.conv.bias is None else slope.flatten(2).mT.sum((0, 1))
        return None, weight.reshape(ctx.conv.weight.shape), bias, None


def forward(model: nn.Module, x: Tensor) -> Tensor:
    """`model(x)` for training, by a faster way where a chain starts with a thin convolution."""
    if isinstance(model, nn.Sequential) and is_sequence(model) and x.is_cpu:
        first, *rest = model
        if isinstance(first, nn.Conv2d) and is_dense(first) and is_thin(first):
            x = _ThinConvolution.apply(x, first.weight, first.bias, first)  # type: ignore[no-untyped-call]
            for layer in rest:
                x = layer(x)
            return x
    output: Tensor = model(x)
    return output


def working_copy(model: nn.Module, trial: Tensor) -> nn.Module:
    """A copy to train, with channels last if it can run so: pooling is then several times faster."""
    try:
        turned = copy.deepcopy(model).train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        turned(trial)
    except RuntimeError:  # such as .view() on a feature map
        return copy.deepcopy(model).train()
    return cast(nn.Module, turned)
