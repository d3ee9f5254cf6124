"""The ledger's gas, and what it adds to a round."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from benchmarks.federation import ROUND, cnn_setup
from benchmarks.inputs import write_ledger
from benchmarks.measure import duration, race, table
from wayside.federation.recording import Recording
from wayside.federation.rounds import Federation
from wayside.ledger.payments import claim


@table(
    "RSUs", "Vehicles", "To deploy", "To enrol", "A round, at most", "First claim", "A later one"
)
def gas():
    for rsus, vehicles in ((4, 10), (4, 600), (20, 10), (20, 600)):
        out, ledger = write_ledger(vehicles, rsus, rounds=3)
        used = [ledger["gas"][step] for step in ("deploy", "enrol", "round_max")]
        used += [each.gas for each in claim(out, [0, 1])]
        yield rsus, vehicles, *(f"{each:,}" for each in used)


def race_ledger(setup, folder):
    federation, played = Federation(setup), []
    rounds = federation.rounds()
    no_checkpoint = SimpleNamespace(ledger_folder=folder, save=lambda progress, row: None)
    with closing(Recording(federation, no_checkpoint, federation.start())) as recording:
        return race(
            lambda: played.append(next(rounds)), lambda: recording.save(played.pop(), {}), turns=7
        )


@table("Round", "The round", "Its ledger", "Added", "Added by the clock")
def overhead():
    plain = cnn_setup(16_000, ROUND | {"fleet.rsus": 4})
    private = cnn_setup(60_000, ROUND | {"fleet.rsus": 4, "privacy.epsilon": 2.0})
    for label, setup in {
        "No privacy, no masks": plain.with_settings({"aggregation.protection": "none"}),
        "Masks": plain,
        "Masks and one step of DP-SGD (the defaults)": private,
    }.items():
        played, ledger = race_ledger(setup, Path(label).resolve())
        added = ledger.cpu_s / played.cpu_s, ledger.wall_s / played.wall_s
        yield label, duration(played.cpu_s), duration(ledger.cpu_s), *(f"{a:.1%}" for a in added)
