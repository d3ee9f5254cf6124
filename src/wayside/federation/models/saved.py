"""A built-in model, read back from a result folder."""

import math
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import nn

from wayside.config import PositiveCount
from wayside.errors import InputError
from wayside.federation.job import BUILT_IN_MODELS
from wayside.federation.limits import MAX_HISTORY, MAX_ROUND_VALUES
from wayside.federation.models import build_model
from wayside.federation.samples import FleetData, Samples
from wayside.folders import MODEL, SUMMARY


class _Shape(BaseModel):
    name: str | None
    input_shape: tuple[PositiveCount, ...]
    outputs: PositiveCount


class _Summary(BaseModel):
    model: _Shape
    classes: tuple[str, ...] = ()


def load_federated_model(folder: str | Path) -> nn.Module:
    """The trained model of a run, which takes records as they were read. No code is loaded.

    A classifier returns a score for each of the summary's `classes`.
    """
    folder = Path(folder)
    try:
        summary = _Summary.model_validate_json((folder / SUMMARY).read_bytes())
        state = safetensors.torch.load_file(folder / MODEL)
    except (OSError, ValueError, safetensors.SafetensorError):
        raise InputError(f"{folder} holds no whole result of wayside federate.") from None
    shape = summary.model
    if shape.name not in BUILT_IN_MODELS:
        raise InputError(
            f"{folder}: the model is your own. Make one, and call its load_state_dict with "
            f"safetensors.torch.load_file({str(folder / MODEL)!r})."
        )
    unfit = InputError(f"{folder}: {MODEL} is not the model that {SUMMARY} describes.")
    # No built-in model has far fewer values than its input, but for a long series' forecaster.
    stored, inputs = sum(each.numel() for each in state.values()), math.prod(shape.input_shape)
    too_many = inputs > 16 * stored + MAX_HISTORY or shape.outputs > stored
    if too_many or inputs * shape.outputs > MAX_ROUND_VALUES:
        raise unfit
    blank = Samples(torch.zeros(1, *shape.input_shape), torch.zeros(1, shape.outputs))
    model = build_model(shape.name, FleetData([], blank, blank, summary.classes))
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise unfit from None
    return model.eval()
