"""The layers that are known to treat each record on its own."""

import copy
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from wayside.federation.models.builtin import Affine
from wayside.federation.models.scattering import Contrast, Scattering

_FIXED = {
    *(nn.ELU, nn.GELU, nn.Identity, nn.LeakyReLU, nn.ReLU, nn.SiLU, nn.Sigmoid, nn.Tanh),
    *(nn.AdaptiveAvgPool2d, nn.AvgPool2d, nn.MaxPool2d, nn.Flatten, nn.GroupNorm, nn.LayerNorm),
    *(Affine, Contrast, Scattering),
}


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


def padded(images: Tensor, conv: nn.Conv2d) -> Tensor:
    top, left = map(int, conv.padding)
    return functional.pad(images, (left, left, top, top)) if top or left else images


def working_copy(model: nn.Module, trial: Tensor) -> nn.Module:
    """A copy to train, with channels last if it can run so, as pooling is then much faster."""
    try:
        turned = copy.deepcopy(model).train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        turned(trial)
    except RuntimeError:  # such as .view() on a feature map
        return copy.deepcopy(model).train()
    return cast(nn.Module, turned)
