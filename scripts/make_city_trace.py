"""Make the `city` preset's trace: seeded SUMO traffic on the streets of Berlin-Adlershof.

Run `python scripts/make_city_trace.py`. It needs the `eclipse-sumo` package, which has the network.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
import sumo

from wayside.scenario.traces import describe_trace, read_trace

SUMO_HOME = Path(sumo.SUMO_HOME)
NETWORK = SUMO_HOME / "tools/game/DRT/osm.net.xml"
PRESET = Path(__file__).parents[1] / "src/wayside/scenario/presets/city.parquet"
SEED = 1
FILLING_S = 600
DURATION_S = 300
SECONDS_BETWEEN_TRIPS = 0.9
SHORTEST_TRIP_M = 700


def run(folder: Path, program: str, options: dict[str, object]) -> None:
    script = program.endswith(".py")
    command = (
        [sys.executable, SUMO_HOME / "tools" / program] if script else [SUMO_HOME / "bin" / program]
    )
    for name, value in options.items():
        command += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    environment = {**os.environ, "SUMO_HOME": str(SUMO_HOME)}
    subprocess.run(command, cwd=folder, env=environment, check=True)


def simulate(folder: Path) -> Path:
    """Drive random trips over the roads open to cars, and record them once the roads are full."""
    streets = {
        "sumo-net-file": NETWORK,
        "keep-edges.by-vclass": "passenger",
        "keep-edges.components": 1,
        "tls.rebuild": True,
        "tls.default-type": "actuated",
        "no-warnings": True,
        "output-file": "streets.net.xml",
    }
    run(folder, "netconvert", streets)
    trips = {
        "net-file": "streets.net.xml",
        "route-file": "cars.rou.xml",
        "seed": SEED,
        "end": FILLING_S + DURATION_S,
        "period": SECONDS_BETWEEN_TRIPS,
        "min-distance": SHORTEST_TRIP_M,
        "fringe-factor": 3,
        "length": True,
        "lanes": True,
        "validate": True,
        "trip-attributes": 'departLane="best" departSpeed="max"',
    }
    run(folder, "randomTrips.py", trips)
    traffic = {
        "net-file": "streets.net.xml",
        "route-files": "cars.rou.xml",
        "seed": SEED,
        "end": FILLING_S + DURATION_S + 1,
        "time-to-teleport": -1,
        "device.rerouting.probability": 1,
        "device.fcd.begin": FILLING_S,
        "fcd-output": "fcd.csv",
        "fcd-output.geo": True,
        "no-step-log": True,
    }
    run(folder, "sumo", traffic)
    return folder / "fcd.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=PRESET)
    out = parser.parse_args().out
    with tempfile.TemporaryDirectory() as folder:
        fcd = pl.read_csv(simulate(Path(folder)), separator=";", infer_schema=False)
    samples = fcd.drop_nulls("vehicle_id").select(
        time_s=pl.col("timestep_time").cast(pl.Float64).cast(pl.Int16) - FILLING_S,
        vehicle_id="car" + pl.col("vehicle_id"),
        longitude=pl.col("vehicle_x").cast(pl.Float64),
        latitude=pl.col("vehicle_y").cast(pl.Float64),
        speed=pl.col("vehicle_speed").cast(pl.Float64),
    )
    samples.drop("speed").sort("vehicle_id", "time_s").write_parquet(out, compression_level=19)
    present = samples["time_s"].value_counts()["count"]
    standing = pl.col("speed") < 0.1
    longest_wait_s = samples.select(
        pl.len().over("vehicle_id", standing.rle_id().over("vehicle_id")).filter(standing).max()
    ).item()
    print(describe_trace(read_trace(out)))
    print(
        f"{out.stat().st_size:,} bytes; {present.min()} to {present.max()} vehicles at once; "
        f"mean speed {samples['speed'].mean():.1f} m/s; longest wait {longest_wait_s} s"
    )


if __name__ == "__main__":
    main()
