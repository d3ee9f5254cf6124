"""PyTorch's process-wide state, where privacy depends on it. Each is put back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import backends

_PRODUCTS: tuple[Any, ...] = (
    backends.cuda.matmul,
    *(getattr(backends.cudnn, kind) for kind in ("conv", "rnn")),
    *(getattr(backends.mkldnn, kind) for kind in ("matmul", "conv", "rnn")),
)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from `seed`, on the CPU and on `device`. A GPU has a generator of its own."""
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            state = torch.Generator(gpu).manual_seed(seed).get_state()
            torch.get_device_module(gpu).set_rng_state(state, gpu)
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply float32 with all of its digits.

    TF32 and bfloat16 round by more than the sensitivity's slack allows for. PyTorch takes TF32 for
    a GPU's convolutions by default, and many programs switch it on for matrices too.
    """
    before = [each.fp32_precision for each in _PRODUCTS]
    for each in _PRODUCTS:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        for each, precision in zip(_PRODUCTS, before, strict=True):
            each.fp32_precision = precision
