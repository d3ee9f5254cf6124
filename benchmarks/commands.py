"""Every command and its Python function, on a small input, a usual one, and ten times that.

A job is a function of a size. It makes the input, and returns the command's words and the call
that does the same. Each of those runs in an empty folder, with an empty cache of traces.
"""

from functools import cache, partial
from pathlib import Path
from statistics import median

import wayside
from benchmarks import inputs
from benchmarks.measure import (
    ALL_CORES,
    bologna,
    call_each,
    command,
    duration,
    empty_folder,
    fresh,
    shared,
    table,
)
from wayside.ledger.overview import show
from wayside.ledger.payments import claim, export_key
from wayside.ledger.payments import revoke as revoke_vehicle
from wayside.ledger.verification import verify
from wayside.live.authority import issue, revoke
from wayside.live.server import Listen

COLUMNS = "Command", "Sizes", "Small", "Usual", "Ten times", "Growth"
ONE_VEHICLE = "--vehicle", 0
TABLE_JOB = """
[data]
kind = "table"
path = "{path}"
target = "level"
task = "classify"
{public}
"""


def rows(name, job, sizes, unit):
    def cells(measured):
        yield from (f"{duration(clock.cpu_s)}, {mb:,.0f} MB" for clock, mb in measured)
        yield f"{measured[2][0].cpu_s / measured[1][0].cpu_s:.1f}"

    def run(size):
        words, _ = job(size)
        with empty_folder():
            return command(*name.split(), *words)

    warmed = (sizes[0], *sizes)  # the first command compiles, and the first call imports
    _, *typed = map(run, warmed)
    _, *called = fresh(call_each, [job(size)[1] for size in warmed])
    yield f"`{name}`", "{:,}, {:,} and {:,} {}".format(*sizes, unit), *cells(typed)
    yield "", "From Python", *cells(called)


def as_options(overrides):
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]


@cache
def fcd(size_mb):
    return inputs.write_fcd(f"fcd-{size_mb}.xml", size_mb * 10**6)


@cache
def labelled(count):
    return inputs.write_labelled(f"labelled-{count}.csv", count)


def trace(size_mb):
    return [fcd(size_mb)], partial(wayside.read_trace, fcd(size_mb))


def init(size_mb):
    return ["--trace", fcd(size_mb)], partial(wayside.init, trace=fcd(size_mb))


def fit(count):
    return [labelled(count)], partial(wayside.fit_table, labelled(count), "classifier.json")


def apply(count):
    wayside.fit_table(labelled(1000), model := Path("classifier.json").resolve(), overwrite=True)
    return [model, labelled(count)], partial(wayside.apply_table, model, labelled(count), "out.csv")


def on_road(function, settings, *words):
    def job(vehicles):
        overrides = inputs.road(vehicles) | settings
        call = partial(function, "highway", overrides=overrides)
        return ["highway", *words, *as_options(overrides)], call

    return job


def study(runs):
    file = inputs.write_study(runs)
    return [file, "--workers", 1], partial(wayside.study, file, workers=1)


def write_job(records, public):
    file = Path(f"job-{records}.toml").resolve()
    file.write_text(TABLE_JOB.format(path=labelled(records), public=public))
    return file


def federate(vehicles):
    file = write_job(1000 * vehicles, "public_test = 0.1")
    overrides = {"fleet.vehicles": vehicles, "training.rounds": 20}
    return [file, *as_options(overrides)], partial(wayside.federate, file, overrides=overrides)


def enrol(devices):
    file = write_job(1000, f'test_path = "{labelled(1000)}"')
    call = partial(wayside.enrol, file, devices=devices, out="fleet")
    return [file, "--devices", devices, "--out", "fleet"], call


def on_ledger(function, make, *words):
    def job(size):
        out, _ = make(size)
        return [out, *words], partial(function, out)

    return job


@cache
def authority(issued):
    folder = Path(f"authority-{issued}").resolve()
    for number in range(issued):
        issue(folder, "vehicle", f"v{number}", f"vehicle-{issued}-{number}")
    return folder


def issue_one(issued):
    words = ["vehicle", "new", "--out", "new", "--authority", authority(issued)]
    return words, partial(issue, authority(issued), "vehicle", "new", "new")


def revoke_one(issued):
    words = ["vehicle", "v0", "--authority", authority(issued)]
    return words, partial(revoke, authority(issued), "vehicle", "v0")


def serve(rsus):
    """With its input closed, the server stops as soon as it is ready."""
    own = issue(authority(1), "controller", "main", Path("controller").resolve())
    function = partial(wayside.serve_controller, identity=own, listen=Listen(until_eof=True))
    return on_road(function, {}, "--identity", own, "--port", 0, "--until-eof")(50 * rsus)


def testbed(duration_s):
    return on_road(wayside.run_testbed, {"duration_s": duration_s})(50)


@table("Whole command", "By the clock", "CPU time", "Peak memory")
def start():
    def row(label, *words, runs=1):
        kernels = str(Path("kernels").resolve())  # empty until the first `compare`
        done = [command(*words, NUMBA_CACHE_DIR=kernels, **ALL_CORES) for _ in range(runs)]
        wall_s, cpu_s = (median(getattr(c, kind) for c, _ in done) for kind in ("wall_s", "cpu_s"))
        return label, duration(wall_s), duration(cpu_s), f"{max(mb for _, mb in done):,.0f} MB"

    yield row("`wayside --help`", "--help", runs=9)
    yield row("`compare city`: the first run, which compiles", "compare", "city")
    yield row("`compare city` again", "compare", "city")
    two = shared("cases/two-vehicles/scenario.toml")
    yield row("`compare` of two vehicles with one task each", "compare", two, runs=5)
    yield row("`compare` of Bologna: 7 policies and the bound, 3 seeds", "compare", bologna())


@table(*COLUMNS)
def files():
    yield from rows("trace", trace, (1, 40, 400), "MB of XML")
    yield from rows("init", init, (1, 40, 400), "MB of XML")
    yield from rows("classify fit", fit, (1000, 100_000, 1_000_000), "rows")
    yield from rows("classify apply", apply, (1000, 100_000, 1_000_000), "rows")


@table(*COLUMNS)
def offloading():
    compare = on_road(wayside.compare, {"duration_s": 20})
    train = on_road(partial(wayside.train, algorithm="ctma-ac"), {}, "--algo", "ctma-ac")
    plan = on_road(wayside.plan, {"duration_s": 60, "plan.deadlines_met": 0.97})
    yield from rows("compare", compare, (10, 200, 2000), "vehicles")
    yield from rows("train", train, (10, 500, 5000), "vehicles")
    yield from rows("study", study, (5, 100, 1000), "runs")
    yield from rows("plan", plan, (50, 100, 1000), "vehicles")


@table(*COLUMNS)
def fleet():
    long = cache(partial(inputs.write_ledger, 50, 4))
    wide = partial(inputs.write_ledger, rsus=4, rounds=20)  # anew each time: a claim spends it
    yield from rows("federate", federate, (3, 20, 200), "vehicles")
    yield from rows("ledger verify", on_ledger(verify, long), (2, 50, 500), "rounds")
    yield from rows("ledger show", on_ledger(show, long), (2, 50, 500), "rounds")
    yield from rows("ledger claim", on_ledger(claim, wide), (3, 20, 200), "vehicles")
    key = on_ledger(partial(export_key, vehicle=0, out="key"), wide, *ONE_VEHICLE, "--out", "key")
    yield from rows("ledger key", key, (3, 20, 200), "vehicles")
    bar = on_ledger(partial(revoke_vehicle, vehicle=0), wide, *ONE_VEHICLE)
    yield from rows("ledger revoke", bar, (3, 20, 200), "vehicles")
    yield from rows("flower enrol", enrol, (3, 50, 500), "devices")


@table(*COLUMNS)
def live():
    yield from rows("identity issue", issue_one, (1, 100, 1000), "issued before")
    yield from rows("identity revoke", revoke_one, (1, 100, 1000), "issued before")
    yield from rows("serve controller", serve, (1, 20, 200), "RSUs")
    yield from rows("testbed", testbed, (2, 10, 100), "s")
