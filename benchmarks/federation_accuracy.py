"""What federated models reach, what privacy and poison cost them, and what the audit finds.

python -m benchmarks.federation_accuracy {mnist,poisoning,audit} MNIST_FOLDER
python -m benchmarks.federation_accuracy speeds LOS_SPEED_CSV
"""

import math
import sys
import time
from statistics import mean

from wayside.federation.audit import run_audit
from wayside.federation.job import Job, load_job
from wayside.federation.run import run_job
from wayside.federation.setup import Setup

RUNS = 3


def load(settings):
    start = time.process_time()
    setup = Setup.load(load_job(Job(), settings))
    print(f"Loading took {time.process_time() - start:.0f} s of CPU", flush=True)
    return setup


def show(label, setup, settings, runs=RUNS):
    start = time.process_time()
    found = [run_job(setup.with_settings(settings)) for _ in range(runs)]
    values = [run.summary.get("mae") or 100 * run.summary["accuracy"] for run in found]
    used = found[0].summary["uploads"]
    print(
        f"{label:52} {mean(values):7.3f}  ({', '.join(f'{value:.2f}' for value in values)}); "
        f"{used['accepted'] / sum(used.values()):.0%} of uploads used, "
        f"{found[0].rounds['attackers_accepted'].sum()} from attackers; "
        f"{(time.process_time() - start) / runs:.0f} s of CPU a run",
        flush=True,
    )


def mnist(folder):
    setup = load({"data.kind": "idx", "data.path": folder})
    for noise in ("local", "shared"):
        for epsilon in (0.522, 1.18, 4.03):
            settings = {"privacy.epsilon": epsilon, "privacy.noise": noise}
            show(f"{noise} noise, epsilon {epsilon}", setup, settings)


def speeds(file):
    series = {"data.kind": "series", "data.path": file, "data.public_test": 0.2}
    plain = load(series | {"privacy.epsilon": math.inf, "aggregation.protection": "none"})
    print(f"{'same as now':52} {plain.same_as_now_mae:7.3f}")
    show("no privacy", plain, {}, runs=1)
    for unit in ("record", "vehicle"):
        setup = load(series | {"privacy.unit": unit})
        for epsilon in (2.0, 0.5):
            local = {"privacy.epsilon": epsilon, "aggregation.protection": "none"}
            show(f"by {unit}, local noise, epsilon {epsilon}", setup, local)
            shared = {"privacy.epsilon": epsilon, "privacy.noise": "shared"}
            show(f"by {unit}, shared noise, epsilon {epsilon}", setup, shared, runs=1)


def poisoning(folder):
    setup = load(
        {"data.kind": "idx", "data.path": folder, "data.public_validation": 0.01}
        | {"fleet.vehicles": 50, "training.rounds": 50, "privacy.epsilon": 4.03}
    )
    clear = {"aggregation.protection": "none"}
    undefended, scored = {"defence.check_length": False}, {"defence.scoring": True}
    show("none: no attack", setup, clear, runs=1)
    show("none: no attack, scoring", setup, clear | scored, runs=1)
    for kind in ("sign-flip", "scaling", "label-flip"):
        attack = {"attack.vehicles": 10, "attack.kind": kind}
        for name, defence in {
            "undefended": undefended,
            "length check (the default)": {},
            "length check and scoring": scored,
            "scoring alone": undefended | scored,
            "median alone": undefended | {"defence.aggregator": "median"},
        }.items():
            show(f"none: {kind}, {name}", setup, clear | attack | defence, runs=1)
        show(f"masks: {kind}, one sum", setup, attack, runs=1)
        for size in (5, 3):
            groups = {"aggregation.group_size": size}
            show(f"masks: {kind}, groups of {size}, scoring", setup, attack | groups | scored, 1)
    mild = {"attack.vehicles": 10, "attack.kind": "scaling", "attack.scale": 3}
    show("masks: scaling at scale 3, one sum", setup, mild, runs=1)


def audit(folder):
    setup = load({"data.kind": "idx", "data.path": folder, "training.rounds": 50})
    for epsilon in (1.18, 4.03):
        found = run_audit(
            setup.with_settings({"privacy.epsilon": epsilon, "privacy.noise": "shared"})
        )
        print(f"claimed {found['epsilon']:.3f}: {found['attacks']}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("mnist", "speeds", "poisoning", "audit"):
        sys.exit(__doc__)
    globals()[sys.argv[1]](sys.argv[2])
