"""Runs on a Dask cluster. Each worker gets the input files, also one that joins later."""

import shutil
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import distributed
from distributed import Client, KilledWorker, Worker, WorkerPlugin, get_worker

from wayside.errors import InputError
from wayside.studies.cluster import code_version
from wayside.studies.study.parcels import Contents, Packer, Shelf, forget_modules, write_files
from wayside.studies.study.work import Work, perform
from wayside.studies.study.workers import Done, checked

_RECOUNT_S = 1.0


class Stock(WorkerPlugin):
    """Keeps a study's parcels in the worker's own scratch folder while the study runs."""

    def __init__(self, contents: Mapping[str, Contents]) -> None:
        self.name = f"wayside-{uuid.uuid4().hex}"
        self._contents = contents

    def setup(self, worker: Worker) -> None:
        self._folder = Path(worker.local_directory, self.name).resolve()
        self.shelf: Shelf = {
            digest: write_files(self._folder / digest, files)
            for digest, files in self._contents.items()
        }
        self._contents = {}

    def teardown(self, worker: Worker) -> None:
        forget_modules(self._folder.rglob("*.py"))
        sys.path[:] = [each for each in sys.path if not Path(each).is_relative_to(self._folder)]
        shutil.rmtree(self._folder, ignore_errors=True)


class Cluster:
    def __init__(self, client: Client, stock: str) -> None:
        self._client, self._stock = client, stock
        self._slots, self._counted = 1, -_RECOUNT_S

    def slots(self) -> int:
        """Two for each worker, so that none idles while its results travel."""
        if time.monotonic() > self._counted + _RECOUNT_S:
            self._slots, self._counted = 2 * max(len(self._client.nthreads()), 1), time.monotonic()
        return self._slots

    def submit(self, batch: Sequence[Work], trained: Mapping[str, Contents]) -> Future[Done]:
        call = partial(checked, code_version(), _perform, batch, trained, self._stock)
        remote = self._client.submit(call, key=f"wayside-{uuid.uuid4().hex}", pure=False)
        future: Future[Done] = Future()

        def settle(done: distributed.Future[Any]) -> None:
            try:
                future.set_result(remote.result())
            except KilledWorker as error:
                future.set_exception(BrokenExecutor(error))
            except InputError as error:
                future.set_exception(error)
            except BaseException as error:
                future.set_exception(InputError(f"--scheduler: the cluster failed: {error!r}"))

        remote.add_done_callback(settle)
        return future


def _perform(batch: Sequence[Work], trained: Mapping[str, Contents], stock: str) -> Done:
    plugin: Any = get_worker().plugins[stock]
    return perform(batch, trained, plugin.shelf)


@contextmanager
def stocked(client: Client, packer: Packer) -> Iterator[Cluster]:
    stock = Stock(packer.contents())
    name = stock.name
    client.register_plugin(stock, name=name)
    del stock
    try:
        yield Cluster(client, name)
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.unregister_worker_plugin(name)
