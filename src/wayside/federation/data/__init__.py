"""From a job's `[data]` table to the records on each vehicle."""

import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wayside.errors import InputError, require_at_most
from wayside.federation.data import arrays, partition, series, table
from wayside.federation.data.source import Records, Source
from wayside.federation.job import Data, Job
from wayside.federation.limits import MAX_CLASSES, MAX_VEHICLES
from wayside.federation.samples import FleetData, Samples
from wayside.scenario.traces.trace import Trace
from wayside.usercode import call_object

DEFAULT_VEHICLES = 10


def load_data(job: Job, trace: Trace | None = None, datasets: Any = None) -> FleetData:
    """Read the job's records, or else `datasets`, set the public ones aside and deal the rest."""
    rng = np.random.default_rng(job.seed)
    source = _read(job, trace, datasets, rng)
    private, validation, test, owners = _split(source, job, rng)
    classes = _classes(job.data, [validation, test]) if private.labelled else ()
    holder, vehicles, owners = _deal(private, owners, job, rng)
    order, spans = _shuffle(holder, vehicles, job, rng)
    dealt = _samples(private[order], classes)
    return FleetData(
        vehicles=[dealt[span][: job.data.records_per_vehicle] for span in spans],
        dealt=len(dealt),
        validation=_public(validation, classes),
        test=_public(test, classes),
        classes=classes,
        series=datasets is None and job.data.kind in ("series", "trace"),
        trace_ids=tuple(owners[:vehicles].tolist()) if job.data.kind == "trace" else (),
        owners=tuple(map(str, owners.tolist())),
        features=source.features,
    )


def load_own(job: Job) -> Samples:
    """All the private records of one real device. The job must list any classes."""
    if job.data.records_per_vehicle:
        raise InputError("data.records_per_vehicle: a device uses all of its records. Remove it.")
    private = _read(job, None, None, np.random.default_rng(job.seed)).private
    return _samples(private, tuple(map(str, job.data.classes or ())))


def _read(job: Job, trace: Trace | None, datasets: Any, rng: np.random.Generator) -> Source:
    data, privacy = job.data, job.privacy
    # Windows may share readings only if none of them is protected apart from the others.
    overlap = not (privacy.by_record or (privacy.enabled and data.public_offload))
    if datasets is not None:
        return arrays.read_datasets(datasets)
    if data.kind == "trace" and trace is not None:
        return series.require_windows(series.read_speeds(trace, data, rng, overlap=overlap), data)
    if data.path is not None:
        if data.kind == "series":
            return series.require_windows(
                series.read_series(data.path, data, overlap=overlap), data
            )
        if data.kind == "table":
            return table.read_rows(data.path, data)
        return (arrays.read_idx_folder if data.kind == "idx" else arrays.read_npz)(data.path)
    if data.dataset is None:
        raise InputError(
            'The job has no data. Set data.kind and data.path, or data.dataset = "file.py:name".'
        )
    return arrays.read_datasets(call_object(data.dataset))


def _split(
    source: Source, job: Job, rng: np.random.Generator
) -> tuple[Records, Records, Records, NDArray[Any] | None]:
    """The private, validation and test records, and the private owners if some may have none."""
    private, validation, test = source.private, source.validation, source.test
    owners = source.owners
    if validation is None:
        if test is not None and job.data.public_test:
            raise InputError(
                "data.public_test: the data has a test set of its own. Remove the key."
            )
        # Where a vehicle is the unit, no owner may be partly public and partly private.
        by_owner = private.owner is not None and job.privacy.unit == "vehicle"
        keys = private.owner if by_owner and private.owner is not None else np.arange(len(private))
        units = owners if by_owner and owners is not None else np.unique(keys)
        shares = [job.data.public_test, job.data.public_validation]
        cuts = np.cumsum(np.ceil(np.multiply(shares, len(units)).round(6)))
        part = np.searchsorted(cuts, rng.permutation(len(units)), side="right")
        owners, part = units[part == 2] if by_owner else None, part[np.searchsorted(units, keys)]
        if test is None:
            test = private[part == 0]
        private, validation = private[part == 2], private[part == 1]
    if not test:
        raise InputError(
            "The model is measured on public records, and none are marked. Give a test set, or "
            "mark a share of the data as public with data.public_test, such as 0.2."
        )
    if not private:
        raise InputError("data: the public shares leave no record to train on. Lower them.")
    if job.data.public_validation and not validation:
        raise InputError("data.public_validation: that share holds no record. Raise it.")
    if test.form != private.form:
        raise InputError("data: the test records differ from the others in shape or in type")
    return private, validation, test, owners


def _classes(data: Data, public: list[Records]) -> tuple[str, ...]:
    """The classes come from the job or from public records: a private label is itself a secret."""
    if data.classes:
        return tuple(dict.fromkeys(map(str, data.classes)))
    labels = np.unique(np.concatenate([records.y for records in public])).astype(str).tolist()
    mend = 'To predict an amount, give floats, or for a table data.task = "regress".'
    require_at_most(MAX_CLASSES, len(labels), "data: the targets have {} classes", mend)
    if not all(label.isdecimal() for label in labels):
        return tuple(labels)
    return tuple(sorted(labels, key=float))


def _samples(records: Records, classes: tuple[str, ...]) -> Samples:
    x = torch.from_numpy(records.x)
    x = x if x.dtype == torch.int64 else x.float()  # long integers may index an embedding
    if not classes:
        return Samples(x, torch.from_numpy(records.y))
    labels, label = np.unique(records.y, return_inverse=True)
    names = labels.astype(str).tolist()
    number_of = {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in names if name not in number_of]:
        raise InputError(
            f"data.classes: a record has the label {unknown[0]!r}, which is not among the public "
            f"ones ({', '.join(classes[:20])}). List every class in data.classes."
        )
    numbers = np.array([number_of[name] for name in names], np.int64)
    return Samples(x, torch.from_numpy(numbers[label]))


def _public(records: Records, classes: tuple[str, ...]) -> Samples:
    samples = _samples(records, classes)
    if not (samples.x.isfinite().all() and samples.y.isfinite().all()):
        raise InputError("data: a public record holds NaN or infinity. Remove it or fill it in.")
    return samples


def _shuffle(
    holder: NDArray[np.int64], vehicles: int, job: Job, rng: np.random.Generator
) -> tuple[NDArray[np.int64], list[slice]]:
    """An order of the records in which each vehicle's lie together, and where they lie."""
    order = rng.permutation(len(holder))
    order = order[np.argsort(holder[order], kind="stable")]
    edges = np.searchsorted(holder[order], np.arange(vehicles + 1)).tolist()
    spans = list(itertools.starmap(slice, itertools.pairwise(edges)))
    if job.data.records_per_vehicle and job.privacy.unit == "vehicle":
        # In one shuffle of all, a vehicle's secret number of records picks what the others keep.
        for vehicle, span in enumerate(spans):
            own = np.random.default_rng([job.seed, vehicle, 2])
            order[span] = own.permutation(np.sort(order[span]))
    return order, spans


def _deal(
    private: Records, owners: NDArray[Any] | None, job: Job, rng: np.random.Generator
) -> tuple[NDArray[np.int64], int, NDArray[Any]]:
    """The vehicle of each record, the number of vehicles, and the owners."""
    method = job.data.partition or ("iid" if private.owner is None else "owner")
    if method == "owner":
        if private.owner is None:
            raise InputError('data.partition = "owner" needs records with owners. See data.owner.')
        owners = np.unique(private.owner) if owners is None else owners
        vehicles = job.fleet.vehicles or len(owners)
        mend = "Set fleet.vehicles, and each vehicle holds several."
        require_at_most(MAX_VEHICLES, vehicles, "data: the records have {} owners", mend)
        if vehicles > len(owners):
            raise InputError(f"fleet.vehicles: the private records have only {len(owners)} owners")
        return partition.by_owner(private.owner, owners, vehicles), vehicles, owners
    if private.owner is not None and job.privacy.enabled and job.privacy.unit == "vehicle":
        raise InputError(
            f'data.partition = "{method}" would spread one owner over many vehicles, which '
            'privacy.unit = "vehicle" does not cover. Set data.partition = "owner".'
        )
    vehicles = job.fleet.vehicles or DEFAULT_VEHICLES
    if vehicles > len(private):
        raise InputError(f"fleet.vehicles: there are only {len(private)} private records")
    if method == "iid":
        return partition.iid(len(private), vehicles, rng), vehicles, np.empty(0)
    if not private.labelled:
        raise InputError('data.partition = "dirichlet" needs classes. Choose "iid" or "owner".')
    return partition.dirichlet(private.y, vehicles, job.data.alpha, rng), vehicles, np.empty(0)
