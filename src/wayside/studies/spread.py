"""A federated job's vehicles, trained on the workers of a Dask cluster.

Selection, budgets, secure sums and the ledger stay with the caller. If a worker dies its shifts are
trained again with fresh noise, which costs no budget: the lost uploads never entered a sum.
"""

import inspect
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from distributed import Client, Future, KilledWorker
from torch import nn

from wayside.errors import InputError
from wayside.federation.samples import Samples
from wayside.federation.trainer import Shift, TrainerMaker, Uploads
from wayside.federation.vehicle import Method
from wayside.studies.cluster import ONE_AT_A_TIME, code_version, require_version

_ATTEMPTS = 3
_METHOD = -1
"""Stands for the method among the numbers of the vehicles."""


class _Packed:
    """An object as bytes, which each worker unpacks once."""

    def __init__(self, value: object) -> None:
        self._data: bytes = cloudpickle.dumps(value)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_data": self._data}

    @cached_property
    def value(self) -> Any:
        return cloudpickle.loads(self._data)


class ClusterTrainer:
    """A vehicle's records are sent when it first trains, and again if their worker dies."""

    def __init__(self, client: Client, method: Method, records: Sequence[Samples]) -> None:
        self._client, self._method, self._records = client, _Packed(method), records
        self._held: dict[int, Future[Any]] = {}

    def start(self, shifts: Sequence[Shift]) -> Iterable[Uploads]:
        return map(self._result, shifts, [self._submit(shift) for shift in shifts])

    def _result(self, shift: Shift, future: Future[Uploads]) -> Uploads:
        for _ in range(_ATTEMPTS):
            with suppress(CancelledError, KilledWorker):
                return future.result()
            future = self._submit(shift)
        raise InputError(
            f"--scheduler: workers died {_ATTEMPTS} times under the same vehicles. See that they "
            "have memory enough, and repeat the command with the same --out to resume."
        )

    def _submit(self, shift: Shift) -> Future[Uploads]:
        self._send(shift.vehicles)
        held = [self._held[each] for each in (_METHOD, *shift.vehicles)]
        key = f"wayside-{uuid.uuid4().hex}"
        return self._client.submit(_train, code_version(), _Packed(shift), *held, key=key)

    def _send(self, vehicles: list[int]) -> None:
        def absent(each: int) -> bool:
            return each not in self._held or self._held[each].status != "finished"

        if absent(_METHOD):
            self._held[_METHOD] = self._scatter([self._method], broadcast=True)[0]
        if missing := list(filter(absent, vehicles)):
            # A view would take along the whole tensor, with every other vehicle's records.
            own = [self._records[each] for each in missing]
            copies = [Samples(each.x.clone(), each.y.clone()) for each in own]
            self._held.update(zip(missing, self._scatter(copies), strict=True))

    def _scatter(self, values: list[Any], *, broadcast: bool = False) -> list[Future[Any]]:
        self._client.wait_for_workers(1)
        return self._client.scatter(values, broadcast=broadcast, hash=False, direct=False)


def _train(version: str, shift: _Packed, method: _Packed, *records: Samples) -> Uploads:
    require_version(version)
    with ONE_AT_A_TIME:
        uploads: Uploads = shift.value.train(method.value, records)
    return uploads


@contextmanager
def cluster_trainers(client: Client, model: nn.Module) -> Iterator[TrainerMaker]:
    """The classes of `model` that come from your own files travel with it."""
    installed = [Path(each).parents[1] for each in (torch.__file__, cloudpickle.__file__)]
    installed.append(Path(__file__).parents[1])
    own = [
        module
        for module in {inspect.getmodule(type(layer)) for layer in model.modules()}
        if (file := getattr(module, "__file__", None))
        and not any(map(Path(file).is_relative_to, installed))
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield partial(ClusterTrainer, client)
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
