"""A federated round beside a plain PyTorch loop, DP-SGD beside Opacus, and memory over rounds."""

import copy
import math
import warnings
from importlib.metadata import version

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import duration, peak_mb, race, table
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


def race_rounds():
    setup = cnn_setup(16_000, ROUND)
    clear = Federation(setup.with_settings({"aggregation.protection": "none"})).rounds()
    masked = Federation(setup).rounds()
    return race(
        lambda: next(clear),
        lambda: next(masked),
        lambda: plain_loop(setup.network.model, setup.data.vehicles[:50]),
    )


def race_dp_sgd(steps=10):
    from opacus import PrivacyEngine  # here, or it would count towards `memory`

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

    return race(lambda: method.uploads(weights, [records], terms, dice), opacus)


@table("Work", "Wayside", "Peer", "Its time", "Times as fast")
def speed():
    def row(work, own, name, peer):
        return (
            work,
            duration(own.cpu_s),
            name,
            duration(peer.cpu_s),
            f"{peer.cpu_s / own.cpu_s:.1f}",
        )

    clear, masked, loop = race_rounds()
    yield row("A round of 50 vehicles, 5 steps of batch 32, no noise", clear, "A plain loop", loop)
    yield row("The same under masks", masked, "That loop, with no masks", loop)
    own, peer = race_dp_sgd()
    name = f"Opacus {version('opacus')}"
    yield row("10 steps of DP-SGD at batch 256, with secure noise", own, name, peer)


@table("Peak memory", "By the first round", "By the eighth")
def memory():
    fleet = {"fleet.vehicles": 600, "fleet.rsus": 20, "aggregation.group_size": 30}
    rounds = Federation(cnn_setup(60_000, fleet | {"training.rounds": 8})).rounds()
    first, *_, last = (f"{peak_mb():,.0f} MB" for _ in rounds)
    yield "600 vehicles and 20 RSUs", first, last
