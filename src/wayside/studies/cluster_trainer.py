"""A federated job's vehicles, trained on the workers of a Dask cluster.

Selection, budgets, secure sums and the ledger stay with the caller. If a worker dies its shifts are
trained again with fresh noise, which costs no budget: the lost uploads never entered a sum.
"""

import inspect
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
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
    """A vehicle's records are sent when it first trains.

    They go as a task, not by `scatter`, so that the scheduler restores them if their worker dies.
    """

    def __init__(self, client: Client, method: Method, records: Sequence[Samples]) -> None:
        self._client, self._records = client, records
        self._method = self._submit(cloudpickle.loads, cloudpickle.dumps(_Packed(method)))
        self._held: dict[int, Future[Samples]] = {}

    def start(self, shifts: Sequence[Shift]) -> Iterable[Uploads]:
        return map(_result, [self._start(shift) for shift in shifts])

    def _start(self, shift: Shift) -> Future[Uploads]:
        held = map(self._records_of, shift.vehicles)
        return self._submit(_train, code_version(), _Packed(shift), self._method, *held)

    def _records_of(self, vehicle: int) -> Future[Samples]:
        if vehicle not in self._held:
            # A view would take along the whole tensor, with every other vehicle's records.
            own = self._records[vehicle]
            data = cloudpickle.dumps(Samples(own.x.clone(), own.y.clone()))
            self._held[vehicle] = self._submit(cloudpickle.loads, data)
        return self._held[vehicle]

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, key=f"wayside-{uuid.uuid4().hex}")


def _result(future: Future[Uploads]) -> Uploads:
    try:
        return future.result()
    except (KilledWorker, CancelledError) as error:
        raise InputError(
            f"--scheduler: the cluster failed ({error}). See that its workers have memory enough, "
            "and repeat the command with the same --out to resume."
        ) from None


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
