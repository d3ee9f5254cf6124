"""What federated models reach, what privacy and poison cost them, and what the audit finds."""

import math
from statistics import fmean

import torch
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset

import wayside
from benchmarks.measure import duration, shared, table, timed
from wayside.federation.audit import run_audit
from wayside.federation.job import Job, load_job
from wayside.federation.run import run_job
from wayside.federation.setup import Setup

RUNS = 3
BLOCKCHAIN_PAPER = {0.522: 89.31, 1.18: 93.78, 4.03: 95.80}
"""Its accuracy on MNIST at each epsilon."""
CLEAR = {"aggregation.protection": "none"}
ATTACKS = ("sign-flip", "scaling", "label-flip")


def load(settings):
    return Setup.load(load_job(Job(), settings))


def on_mnist(settings):
    return {"data.kind": "idx", "data.path": shared("data/mnist")} | settings


def mean(metric, setup, settings, runs=RUNS):
    return fmean(run_job(setup.with_settings(settings)).summary[metric] for _ in range(runs))


@table("Epsilon", "The blockchain paper", "Local noise", "Shared noise")
def mnist():
    setup = load(on_mnist({}))
    for epsilon, published in BLOCKCHAIN_PAPER.items():
        reached = (
            mean("accuracy", setup, {"privacy.epsilon": epsilon, "privacy.noise": noise})
            for noise in ("local", "shared")
        )
        yield epsilon, f"{published:.2f}%", *(f"{each:.2%}" for each in reached)


@table("Job", "Result", "CPU time")
def other_jobs():
    for model in ("scatter", "cnn"):
        settings = on_mnist({"model.name": model, "privacy.epsilon": 4.03})
        run, clock = timed(wayside.federate, Job(), settings)
        job = f"MNIST with `{model}`, epsilon 4.03, local noise"
        yield job, f"{run.summary['accuracy']:.1%} right", duration(clock.cpu_s)

    x, y = map(torch.tensor, load_digits(return_X_y=True))
    digits = TensorDataset(x.float().view(-1, 1, 8, 8) / 16, y)
    settings = {"fleet.vehicles": 3, "privacy.epsilon": 4.0, "data.public_test": 0.2}
    run, clock = timed(wayside.federate, None, settings, data=digits)
    job = "scikit-learn's 1,797 digits of 8 × 8 pixels, 3 vehicles, epsilon 4"
    yield job, f"{run.summary['accuracy']:.1%} right", duration(clock.cpu_s)

    run, clock = timed(wayside.federate)
    error = 'Off by {mae:.2f} m/s; "same as now" by {baseline[value]:.2f}'.format(**run.summary)
    yield "`city-speeds`, the default job: epsilon 2 by vehicle", error, duration(clock.cpu_s)


@table("Forecast", "No noise", "Local noise", "Shared noise")
def speeds():
    file = shared("data/la-speeds/los_speed.csv")
    series = {"data.kind": "series", "data.path": file, "data.public_test": 0.2}
    plain = load(series | CLEAR | {"privacy.epsilon": math.inf})
    yield '"Same as now"', f"{plain.baseline.value:.3f}"
    yield "Without privacy", f"{mean('mae', plain, {}, runs=1):.3f}"
    for unit in ("record", "vehicle"):
        setup = load(series | {"privacy.unit": unit})
        for epsilon in (2.0, 0.5):
            budget = {"privacy.epsilon": epsilon}
            local = mean("mae", setup, budget | CLEAR)
            pooled = mean("mae", setup, budget | {"privacy.noise": "shared"}, runs=1)
            yield f"Epsilon {epsilon:g} by {unit}", "", f"{local:.3f}", f"{pooled:.3f}"


@table("Protection", "Defence", "No attack", "Sign flip", "Scaling", "Label flip")
def poisoning():
    fleet = {"fleet.vehicles": 50, "training.rounds": 50, "privacy.epsilon": 4.03}
    setup = load(on_mnist(fleet | {"data.public_validation": 0.01}))

    def outcome(settings, kind=None):
        attack = {"attack.vehicles": 10, "attack.kind": kind} if kind else {}
        run = run_job(setup.with_settings(settings | attack))
        let_in = run.rounds["attackers_accepted"].sum() / (10 * run.summary["rounds"])
        return f"{run.summary['accuracy']:.1%}" + (f" ({let_in:.0%})" if kind else "")

    unchecked, scored = {"defence.check_length": False}, {"defence.scoring": True}
    for protection, defence, settings in (
        ("None", "None", CLEAR | unchecked),
        ("None", "Length check (the default)", CLEAR),
        ("None", "Length check and scoring", CLEAR | scored),
        ("None", "Scoring alone", CLEAR | unchecked | scored),
        ("None", "Median alone", CLEAR | unchecked | {"defence.aggregator": "median"}),
        ("Masks, one sum", "Length check (the default)", {}),
        ("Masks, groups of 5", "Length check and scoring", scored | {"aggregation.group_size": 5}),
        ("Masks, groups of 3", "Length check and scoring", scored | {"aggregation.group_size": 3}),
    ):
        peaceful = outcome(settings) if settings in (CLEAR, CLEAR | scored) else ""
        yield protection, defence, peaceful, *(outcome(settings, kind) for kind in ATTACKS)
    mild = outcome({"attack.scale": 3}, "scaling")
    yield "Masks, one sum", "Length check, against scale 3", "", "", mild


@table("Claimed epsilon", "Bound from canaries", "Bound from members")
def audit():
    setup = load(on_mnist({"training.rounds": 50}))
    for epsilon in (1.18, 4.03):
        settings = {"privacy.epsilon": epsilon, "privacy.noise": "shared"}
        attacks = run_audit(setup.with_settings(settings))["attacks"]
        bounds = (attacks[each]["epsilon_lower_bound"] for each in ("canaries", "members"))
        yield epsilon, *(f"{bound:.2f}" for bound in bounds)
