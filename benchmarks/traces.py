"""Time and memory to load a SUMO trace, against `sumolib.parse_fast`.

Run `python -m benchmarks.traces [--mb 1000]`. Each figure comes from a fresh process, without the
time to import. `parse_fast` only walks over id, x and y: it keeps nothing and converts nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from wayside import scenario
from wayside.scenario.mobility import Road, road_trace
from wayside.scenario.sites import place_sites
from wayside.scenario.traces import read_trace

CITY = Path(scenario.__file__).parent / "presets/city.parquet"
XML_ROW = (
    '        <vehicle id="{}" x="{}" y="{}" angle="353.90" type="passenger4" speed="{}" '
    'pos="112.97" lane="131_0" slope="0.00"/>\n'
)
CSV_HEADER = (
    "timestep_time;vehicle_id;vehicle_x;vehicle_y;vehicle_angle;vehicle_type;vehicle_speed;"
    "vehicle_pos;vehicle_lane;vehicle_edge;vehicle_slope"
)
CSV_ROW = "{};{};{};353.90;passenger4;{};112.97;131_0;;0.00\n"
MEASURE = """
import json, re, time
{setup}
wall, cpu = time.perf_counter(), time.process_time()
samples = {work}
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
peak_kb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([cpu, wall, peak_kb / 1000, samples]))
"""
WAYSIDE = ("from wayside.scenario.traces import read_trace", "read_trace({!r}).samples")
SUMOLIB = (
    "from sumolib.xml import parse_fast",
    "sum(1 for _ in parse_fast({!r}, 'vehicle', ['id', 'x', 'y']))",
)


def city_steps(row: str) -> list[str]:
    """The city preset's rows for each second. `@` is where a prefix for the ids goes."""
    trace = read_trace(CITY)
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


def write_fcd(path: Path, size_bytes: int) -> None:
    """The city's traffic over and over, with new vehicles each time, as SUMO would write it."""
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


def measure(label: str, reader: tuple[str, str], path: Path) -> float:
    code = MEASURE.format(setup=reader[0], work=reader[1].format(str(path)))
    environment = {**os.environ, "WAYSIDE_CACHE_DIR": str(path.parent / "cache")}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    cpu_s, wall_s, peak_mb, samples = json.loads(output)
    print(
        f"{label:<26}{cpu_s:7.2f} s CPU{wall_s:7.2f} s wall{peak_mb:6.0f} MB{samples:12,} samples"
    )
    return float(cpu_s)


def measure_placement() -> None:
    long_road = road_trace(Road(length_m=2e6, vehicles=50_000), 100)
    for label, trace, count in (("city", read_trace(CITY), 16), ("2,000 km road", long_road, 4000)):
        start_s = time.process_time()
        place_sites(trace, count, 300, 0, trace.duration_s)
        print(f"Placing {count:,} sites, {label}: {time.process_time() - start_s:.2f} s CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=100, help="the size of the files")
    size_mb = parser.parse_args().mb
    print(f"Files of {size_mb:,} MB; Polars threads: {pl.thread_pool_size()}")
    with tempfile.TemporaryDirectory() as folder:
        xml, csv = Path(folder, "fcd.xml"), Path(folder, "fcd.csv")
        write_fcd(xml, size_mb * 10**6)
        peer_s = measure("XML, sumolib.parse_fast", SUMOLIB, xml)
        own_s = measure("XML, first run", WAYSIDE, xml)
        measure("XML, second run", WAYSIDE, xml)
        xml.unlink()
        write_fcd(csv, size_mb * 10**6)
        measure("CSV, first run", WAYSIDE, csv)
    print(f"The first XML run is {peer_s / own_s:.2f} times as fast as parse_fast, by CPU time.")
    measure_placement()


if __name__ == "__main__":
    main()
