"""PyTorch's process-wide state, where results depend on it. Each is put back afterwards."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import backends

_PRODUCTS: tuple[Any, ...] = (
    backends.cuda.matmul,
    *(getattr(backends.cudnn, kind) for kind in ("conv", "rnn")),
    *(getattr(backends.mkldnn, kind) for kind in ("matmul", "conv", "rnn")),
)
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_TURN = threading.RLock()
"""Another thread's run could put a public seed in a secret one's place, or lower the precision."""


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from `seed`, on the CPU and on `device`. A GPU has a generator of its own."""
    gpus = [] if device.type == "cpu" else [device]
    with _TURN, torch.random.fork_rng(gpus, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            state = torch.Generator(gpu).manual_seed(seed).get_state()
            torch.get_device_module(gpu).set_rng_state(state, gpu)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks lose more to waking threads than they gain, and sums then have one order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply float32 with all of its digits.

    TF32 and bfloat16 round by more than the sensitivity's slack allows for. PyTorch takes TF32 for
    a GPU's convolutions by default, and many programs switch it on for matrices too, or autocast.
    """
    with _TURN, ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
            stack.enter_context(torch.autocast(kind, enabled=False))
        for each in _PRODUCTS:
            stack.callback(setattr, each, "fp32_precision", each.fp32_precision)
        for each in _PRODUCTS:
            each.fp32_precision = "ieee"
        yield
