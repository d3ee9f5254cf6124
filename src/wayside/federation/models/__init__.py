"""The model of a job: a built-in one, or the user's own."""

from torch import nn

from wayside.errors import InputError
from wayside.federation.models import builtin
from wayside.federation.samples import FleetData
from wayside.usercode import call_object, is_reference


def default_model(data: FleetData) -> str:
    if data.series:
        return "forecaster"
    return "scatter" if data.test.x.ndim == 4 else "mlp"


def build_model(name: str, data: FleetData) -> nn.Module:
    """A built-in model sized for `data`, or what `file.py:Class` makes with no arguments."""
    model = call_object(name) if is_reference(name) else getattr(builtin, name)(data)
    if not isinstance(model, nn.Module):
        raise InputError(f"{name} should make a torch.nn.Module, not a {type(model).__name__}")
    return model
