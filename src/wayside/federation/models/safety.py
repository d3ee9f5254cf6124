"""Refusing a model that does not fit the data, or that would break the guarantee."""

import copy

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from wayside.errors import InputError
from wayside.federation.job import Privacy
from wayside.federation.samples import FleetData
from wayside.usercode import failure

TRIAL_RECORDS = 4


def count_weights(model: nn.Module) -> int:
    """How many values a vehicle trains, and so uploads."""
    if any(map(is_lazy, model.parameters())):
        raise InputError("The model has a lazy layer. Give that layer the size of its input.")
    count = sum(each.numel() for each in model.parameters() if each.requires_grad)
    if not count:
        raise InputError("The model has no parameter to train.")
    return count


def check_model(model: nn.Module, data: FleetData, privacy: Privacy) -> list[str]:
    """Try a copy of `model` on public records, and return the float buffers that training moves."""
    if any(parameter.dtype != torch.float32 for parameter in model.parameters()):
        raise InputError("The model's parameters should all be float32. Call .float() on it.")
    if privacy.by_record:
        for name, layer in model.named_modules():
            if isinstance(layer, _BatchNorm):
                raise InputError(
                    f"The model's layer {name!r} ({type(layer).__name__}) mixes the records of a "
                    "batch, so clipping cannot bound one record's effect. Use GroupNorm."
                )
    moved = _moved_by_a_forward_pass(model, data)
    if moved and privacy.enabled:
        raise InputError(
            f"The model's {moved[0]!r} changes with the data but has no gradient, so neither "
            "clipping nor noise covers it. Use GroupNorm or LayerNorm, or keep no such state."
        )
    buffers = dict(model.named_buffers())
    return [name for name in moved if name in buffers and buffers[name].is_floating_point()]


def _moved_by_a_forward_pass(model: nn.Module, data: FleetData) -> list[str]:
    trial = copy.deepcopy(model).cpu().train()
    x = data.public.x[torch.arange(TRIAL_RECORDS) % len(data.public)]
    try:
        output = trial(x)
    except Exception as error:
        what = f"On a batch of shape {list(x.shape)} and type {x.dtype}, the model"
        raise failure(what, error) from error
    wanted = (TRIAL_RECORDS, data.outputs)
    fitting = [wanted, (TRIAL_RECORDS,)] if data.outputs == 1 else [wanted]
    if not isinstance(output, torch.Tensor) or output.shape not in fitting:
        got = list(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
        meaning = "a score for each class" if data.classes else "a row for each record"
        raise InputError(f"The model should return shape {list(wanted)}, {meaning}, not {got}.")
    before = dict(model.named_buffers()) | dict(model.named_parameters())
    after = dict(trial.named_buffers()) | dict(trial.named_parameters())
    return [
        name for name in after if name not in before or not after[name].equal(before[name].cpu())
    ]
