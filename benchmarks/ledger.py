"""The ledger's gas, what it adds to a round, and how long a long run takes to check.

python -m benchmarks.ledger [gas] [round] [verify]
"""

import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from wayside.ledger.audit import verify
from wayside.ledger.founding import Plan
from wayside.ledger.payments import claim
from wayside.ledger.recorder import Contribution, Recorder
from wayside.ledger.settings import LedgerSettings

MODEL_BYTES = 4 * 25_810


def record(folder, vehicles, rsus, rounds):
    """A result folder of a run in which every vehicle took part, and its ledger's summary."""
    model, out = os.urandom(MODEL_BYTES), folder / "out"
    everyone = [Contribution(each, each % rsus, digest=bytes(32)) for each in range(vehicles)]
    with Recorder(LedgerSettings(), folder, Plan(model, vehicles, rsus, rounds, 1.0)) as recorder:
        for number in range(1, rounds + 1):
            model = os.urandom(MODEL_BYTES)
            recorder.seal(model, number / rounds, everyone, lambda model=model: model)
            recorder.commit()
        recorder.finish(model, 1.0, lambda: model)
        summary = {"rounds": rounds, "epsilon": 1.0, "ledger": recorder.export(out)}
    (out / "model.safetensors").write_bytes(model)
    (out / "summary.json").write_text(json.dumps(summary))
    return out, summary["ledger"]


def gas(folder):
    print("Gas\n  RSUs  vehicles   deploy   enrol    round  first claim  later claim")
    for rsus, vehicles in ((3, 10), (4, 10), (4, 600), (20, 10), (20, 600)):
        out, ledger = record(folder / f"{rsus}-{vehicles}", vehicles, rsus, rounds=3)
        used, (first, later) = ledger["gas"], claim(out, [0, 1])
        print(
            f"  {rsus:4}  {vehicles:8}  {used['deploy']:7,}  {used['enrol']:6,}  "
            f"{used['round_max']:7,}  {first.gas:11,}  {later.gas:11,}"
        )


def one_round(folder):
    from benchmarks.federation_speed import ROUND, cnn_setup

    plain = cnn_setup(16_000, ROUND | {"fleet.rsus": 4})
    private = cnn_setup(60_000, ROUND | {"fleet.rsus": 4, "privacy.epsilon": 2.0})
    for name, setup in {
        "no privacy, no masks": plain.with_settings({"aggregation.protection": "none"}),
        "masks": plain,
        "masks and DP-SGD (the defaults)": private,
    }.items():
        print(f"A round of 50 vehicles with the CNN and 4 RSUs: {name}")
        race_ledger(setup, folder / name)


def race_ledger(setup, folder):
    from benchmarks.federation_speed import race
    from wayside.federation.recording import Recording
    from wayside.federation.rounds import Federation

    federation, played = Federation(setup), []
    rounds = federation.rounds()
    no_checkpoint = SimpleNamespace(folder=folder, save=lambda progress, row: None)
    with closing(Recording(federation, no_checkpoint, federation.start())) as recording:
        steps = {
            "the round": lambda: played.append(next(rounds)),
            "its ledger": lambda: recording.save(played.pop(), {}),
        }
        times = race(steps, repeats=7)
    cpu, wall = times["its ledger"] / times["the round"]
    print(f"  The ledger adds {cpu:.1%} by CPU time, {wall:.1%} by wall clock")


def check(folder):
    out, _ = record(folder / "long", vehicles=50, rsus=4, rounds=200)
    cpu, wall = time.process_time(), time.perf_counter()
    verify(out)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"Verifying 200 rounds of 50 vehicles: {cpu:.2f} s of CPU, {wall:.2f} s of wall clock")


if __name__ == "__main__":
    parts = {"gas": gas, "round": one_round, "verify": check}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_DATA_HOME"] = scratch  # where the runs leave their keys
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
