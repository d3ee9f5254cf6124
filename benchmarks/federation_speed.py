"""A federated round beside a plain PyTorch loop, DP-SGD beside Opacus, and memory over rounds.

python -m benchmarks.federation_speed [round] [dp-sgd] [memory]
"""

import copy
import math
import resource
import sys
import time
import warnings

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from wayside.crypto.randomness import Randomness
from wayside.federation.job import Job, load_job
from wayside.federation.rounds import Federation
from wayside.federation.setup import Setup
from wayside.federation.vehicle import Dice

ROUND = {"fleet.vehicles": 100, "fleet.participation": 0.5, "privacy.epsilon": math.inf}
"""50 of 100 vehicles, each taking 5 steps of batch 32."""


def images(count):
    return TensorDataset(torch.rand(count, 1, 28, 28), torch.arange(count) % 10)


def cnn_setup(records, settings):
    job = load_job(Job(), {"model.name": "cnn", **settings})
    return Setup.load(job, datasets=(images(records), images(100)))


def race(contenders, repeats):
    """The median (CPU, wall) seconds of each, taking turns so that all meet the same machine."""
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, work in contenders.items():
            cpu, wall = time.process_time(), time.perf_counter()
            work()
            times[name].append((time.process_time() - cpu, time.perf_counter() - wall))
    medians = {name: np.median(each[1:], axis=0) for name, each in times.items()}
    for name, (cpu, wall) in medians.items():
        print(f"  {name:24} {cpu:.3f} s of CPU, {wall:.3f} s of wall clock")
    return medians


def ratio(label, numerator, denominator):
    cpu, wall = numerator / denominator
    print(f"  {label}: {cpu:.2f}x by CPU time, {wall:.2f}x by wall clock")


def plain_loop(model, vehicles):
    """FedAvg as it is usually written, with the records already in memory."""
    local, total = copy.deepcopy(model).train(), {}
    for records in vehicles:
        local.load_state_dict(model.state_dict())
        optimizer = torch.optim.SGD(local.parameters(), lr=0.03)
        for rows in torch.randperm(len(records))[: 5 * 32].view(5, 32):
            optimizer.zero_grad()
            functional.cross_entropy(local(records.x[rows]), records.y[rows]).backward()
            optimizer.step()
        for name, value in local.state_dict().items():
            total[name] = total.get(name, 0) + value / len(vehicles)
    return total


def one_round():
    print(f"A round of 50 vehicles with the CNN, on {torch.get_num_threads()} thread(s)")
    setup = cnn_setup(16_000, ROUND)
    clear = Federation(setup.with_settings({"aggregation.protection": "none"})).rounds()
    masked = Federation(setup).rounds()
    times = race(
        {
            "plain PyTorch loop": lambda: plain_loop(setup.network.model, setup.data.vehicles[:50]),
            "Wayside": lambda: next(clear),
            "Wayside with masks": lambda: next(masked),
        },
        repeats=5,
    )
    ratio("Speed-up", times["plain PyTorch loop"], times["Wayside"])
    ratio("With masks over without", times["Wayside with masks"], times["Wayside"])


def dp_sgd(steps=10):
    from opacus import PrivacyEngine

    print(f"{steps} steps of DP-SGD with the CNN, on Poisson batches of 256")
    settings = {"fleet.vehicles": 1, "aggregation.protection": "none"}
    rates = {"training.sampling_rate": 1 / steps, "training.local_steps": steps}
    setup = cnn_setup(256 * steps, settings | rates)
    method, records = Federation(setup).method, setup.data.vehicles[0]
    weights, dice = setup.network.first_weights(), Dice(Randomness(), np.random.default_rng())
    terms = method.terms(cohort=1, shares=1, noise_multiplier=1.1)
    warnings.simplefilter("ignore")  # Opacus warns that its noise is not secure
    model = copy.deepcopy(setup.network.model).train()
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        data_loader=DataLoader(TensorDataset(records.x, records.y), batch_size=256),
        noise_multiplier=1.1,
        max_grad_norm=0.1,
    )

    def opacus():
        for x, y in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    def wayside():
        method.uploads(weights, [records], terms, dice)

    times = race({"Opacus": opacus, "Wayside": wayside}, repeats=5)
    ratio("Speed-up", times["Opacus"], times["Wayside"])


def memory(rounds=8):
    print("600 vehicles and 20 RSUs, all in each round: the CNN, DP-SGD, masks in groups of 30")
    settings = {"fleet.vehicles": 600, "fleet.rsus": 20, "aggregation.group_size": 30}
    for played in Federation(cnn_setup(60_000, settings | {"training.rounds": rounds})).rounds():
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"  round {played.after.rounds}: peak {peak_mb:,.0f} MB", flush=True)


if __name__ == "__main__":
    parts = {"memory": memory, "round": one_round, "dp-sgd": dp_sgd}
    for part in sys.argv[1:] or parts:
        parts[part]()
