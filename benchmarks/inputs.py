"""Made-up inputs of any size."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from wayside import Stage
from wayside.ledger.founding import RunFacts
from wayside.ledger.recorder import Credit, Recorder
from wayside.ledger.settings import LedgerSettings

CNN_PARAMETERS = 25_810
STUDY = """
scenario = "ctma-ac-paper"
policies = ["local", "rsu", "cloud", "random", "greedy"]
metrics = ["cost"]
"""
XML_ROW = (
    '        <vehicle id="{}" x="{}" y="{}" angle="353.90" type="passenger4" speed="{}" '
    'pos="112.97" lane="131_0" slope="0.00"/>\n'
)
CSV_HEADER = (
    "timestep_time;vehicle_id;vehicle_x;vehicle_y;vehicle_angle;vehicle_type;vehicle_speed;"
    "vehicle_pos;vehicle_lane;vehicle_edge;vehicle_slope"
)
CSV_ROW = "{};{};{};353.90;passenger4;{};112.97;131_0;;0.00\n"


def city_steps(row):
    """The city preset's rows for each second. `@` is where a prefix for the ids goes."""
    trace = Stage.load("city").trace
    ids = np.array(trace.vehicle_ids)
    steps = []
    for time_s in range(int(trace.duration_s)):
        stints, x_m, y_m = trace.positions_at(time_s)
        before_x, before_y = trace.locate(stints, time_s - 1)
        speed_mps = np.hypot(x_m - before_x, y_m - before_y)
        numbers = (x_m - trace.x_m.min(), y_m - trace.y_m.min(), speed_mps)
        cells = zip(ids[trace.stint_vehicle[stints]], *numbers, strict=True)
        steps.append("".join(row.format(f"@{n}", *(f"{v:.2f}" for v in vs)) for n, *vs in cells))
    return steps


def write_fcd(path, size_bytes):
    """The city's traffic over and over, with new vehicles each time, as SUMO would write it."""
    path = Path(path).resolve()
    xml = path.suffix == ".xml"
    steps = city_steps(XML_ROW if xml else "$;" + CSV_ROW)
    with path.open("w") as file:
        file.write("<fcd-export>\n" if xml else CSV_HEADER + "\n")
        second = 0
        while file.tell() < size_bytes:
            lap, step = divmod(second, len(steps))
            rows = steps[step].replace("@", f"flow{lap}_").replace("$", f"{second}.00")
            file.write(
                f'    <timestep time="{second}.00">\n{rows}    </timestep>\n' if xml else rows
            )
            second += 1
        file.write("</fcd-export>\n" if xml else "")
    return path


def road(vehicles):
    """Settings that give `highway` so many vehicles, at its own density of traffic and RSUs."""
    return {
        "mobility.road.vehicles": vehicles,
        "mobility.road.length_m": 12 * vehicles,
        "rsus.count": max(1, vehicles // 50),
    }


def write_study(runs):
    path = Path(f"study-{runs}.toml").resolve()
    path.write_text(f"seeds = {runs // 5}{STUDY}")
    return path


def labelled(rows):
    """Four features, which grow with a level from 0 to 3."""
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=rows)
    return rng.normal(size=(rows, 4)) + levels[:, None], levels


def write_labelled(path, rows):
    features, levels = labelled(rows)
    frame = pl.DataFrame(features, schema=list("abcd")).with_columns(level=levels)
    frame.write_csv(path, float_precision=4)
    return Path(path).resolve()


def write_ledger(vehicles, rsus, rounds):
    """A result folder of a run in which every vehicle took part, and its ledger's summary."""
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    model, out = os.urandom(4 * CNN_PARAMETERS), folder / "out"
    everyone = [Credit(each, each % rsus, digest=bytes(32)) for each in range(vehicles)]
    with Recorder(
        LedgerSettings(), folder, RunFacts(model, vehicles, rsus, rounds, 1.0)
    ) as recorder:
        for number in range(1, rounds + 1):
            model = os.urandom(len(model))
            recorder.seal(model, number / rounds, everyone, lambda model=model: model)
            recorder.commit()
        recorder.finish(model, 1.0, lambda: model)
        summary = {"rounds": rounds, "epsilon": 1.0, "ledger": recorder.export(out)}
    (out / "model.safetensors").write_bytes(model)
    (out / "summary.json").write_text(json.dumps(summary))
    return out, summary["ledger"]
