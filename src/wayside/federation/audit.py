"""An empirical lower bound on epsilon from one run (Steinke, Nasr and Jagielski 2023).

Some units are each zeroed or not, by a secret coin. The job then runs through its real sampling,
clipping, noise and protection, and an attacker guesses the coins. Many right guesses refute a
small epsilon.

- A canary has a huge gradient on a parameter of its own. Its attacker reads every opened sum.
- A member is a real record or vehicle. Its attacker sees how the final model fits it.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from scipy.stats import binom
from torch import Tensor, nn

from wayside import config
from wayside.errors import InputError
from wayside.federation.recipe import choose_recipe, spelled_out
from wayside.federation.rounds import Federation
from wayside.federation.samples import Samples, joined
from wayside.federation.setup import Setup
from wayside.federation.training.network import Network
from wayside.privacy.gaussian import least
from wayside.progress import progress

CONFIDENCE = 0.95
_RECORD_CANARIES, _VEHICLE_CANARIES, _RECORD_MEMBERS = 1000, 200, 2000
_GUESSED_SHARES = (0.1, 0.4, 1.0)
"""An attacker may abstain where it is least sure. Each choice of how often is paid for."""
_ATTACKS = 2
_CANARY_GAIN = 1e4


def epsilon_lower_bound(right: int, guesses: int, units: int, delta: float, risk: float) -> float:
    """The epsilon below which so many right guesses have a chance of at most `risk`."""

    def chance(epsilon: float) -> float:
        tails = binom.sf(np.arange(right - 1, -2, -1), guesses, expit(epsilon))
        slope = np.max((tails[1:] - tails[0]) / np.arange(1, right + 1), initial=0)
        return float(tails[0] + 2 * units * delta * slope)

    if chance(0) > risk:
        return 0.0
    return least(lambda epsilon: chance(epsilon) > risk, precision=1e-4)


class _Spiked(nn.Module):
    """A model whose flattened inputs end in a canary's number (0 for none) and a record's coin."""

    def __init__(self, body: nn.Module, example: Tensor, canaries: int) -> None:
        super().__init__()
        self.spikes = nn.Parameter(torch.zeros(canaries + 1))  # first in the vector of weights
        self.body, self._shape, self._dtype = body, example.shape, example.dtype

    def forward(self, x: Tensor) -> Tensor:
        canary, present = x[:, -2].long(), x[:, -1:]
        real = (canary == 0)[:, None]
        output: Tensor = self.body(x[:, :-2].reshape(-1, *self._shape).to(self._dtype))
        output = output.reshape(len(x), -1)
        first_output = torch.arange(output.shape[1], device=x.device) == 0
        spike = self.spikes[canary][:, None] * first_output * _CANARY_GAIN
        moving = torch.where(real, output, spike)
        # The value is the model's own, or 0 for a canary. Only its gradient depends on the coin.
        return output.detach() * real + present * (moving - moving.detach())


def _tagged(samples: Samples, canary: Any = 0, present: Any = 1) -> Samples:
    x = samples.x.flatten(1).float()
    tags = np.stack([np.broadcast_to(tag, len(x)) for tag in (canary, present)], axis=1)
    return Samples(torch.cat([x, torch.tensor(tags).to(x)], dim=1), samples.y)


@dataclass(frozen=True)
class _Trial:
    """The job's fleet with canaries and members in it, and the coins that the attacker guesses."""

    vehicles: list[Samples]
    holder: NDArray[np.int64]
    """The vehicle of each canary."""
    canary_in: NDArray[np.bool_]
    members: list[Samples]
    member_in: NDArray[np.bool_]


def _plant(setup: Setup) -> _Trial:
    data, rng = setup.data, np.random.default_rng()
    by_vehicle, fleet = setup.job.privacy.unit == "vehicle", len(data.vehicles)
    count = _VEHICLE_CANARIES if by_vehicle else _RECORD_CANARIES
    canary_in = rng.random(count) < 0.5
    blank = data.test[np.zeros(count, int)]
    # With these targets the loss falls as the first output rises, so each spike is pushed up.
    target = torch.zeros_like(blank.y) if data.classes else torch.ones_like(blank.y)
    canaries = _tagged(Samples(blank.x, target), np.arange(1, count + 1), canary_in)
    if by_vehicle:
        member_in = rng.random(fleet) < 0.5
        held = [_tagged(own, 0, coin) for own, coin in zip(data.vehicles, member_in, strict=True)]
        alone = [canaries[index : index + 1] for index in range(count)]
        return _Trial(held + alone, fleet + np.arange(count), canary_in, held, member_in)
    holder = np.arange(count) % fleet
    edges = np.cumsum([0, *map(len, data.vehicles)])
    picked = np.sort(rng.permutation(edges[-1])[: min(_RECORD_MEMBERS, edges[-1] // 2)])
    present = np.ones(edges[-1], bool)
    present[picked] = rng.random(len(picked)) < 0.5
    held, members = [], []
    for vehicle, own in enumerate(data.vehicles):
        start, end = edges[vehicle : vehicle + 2]
        mine = canaries[np.flatnonzero(holder == vehicle)]
        held.append(joined([_tagged(own, 0, present[start:end]), mine]))
        rows = picked[(start <= picked) & (picked < end)] - start
        members += [held[-1][row : row + 1] for row in rows]
    return _Trial(held, holder, canary_in, members, present[picked])


def _spiked_setup(setup: Setup, trial: _Trial) -> Setup:
    """The trial leaves out the roads, attackers and ledger: every vehicle spends its budget."""
    data, network = setup.data, setup.network
    job = spelled_out(setup.job, choose_recipe(setup.job, data))
    job = config.override(job, {"fleet.vehicles": len(trial.vehicles), "attack.vehicles": 0})
    data = replace(
        data, vehicles=trial.vehicles, validation=_tagged(data.validation), test=_tagged(data.test)
    )
    model = _Spiked(network.body, setup.data.test.x[0], len(trial.holder))
    return Setup(job, data, Network(model, data, device=job.device))


def _guess(scores: NDArray[np.float64], truth: NDArray[np.bool_], delta: float) -> dict[str, Any]:
    """Call the highest scores in and the lowest out."""
    ranked = truth[np.argsort(scores, kind="stable")]
    risk = (1 - CONFIDENCE) / (_ATTACKS * len(_GUESSED_SHARES))
    tries = []
    for share in _GUESSED_SHARES[::-1]:
        half = math.floor(share * len(truth) / 2)
        right = int((~ranked[:half]).sum() + ranked[len(truth) - half :].sum())
        bound = epsilon_lower_bound(right, 2 * half, len(truth), delta, risk)
        tries.append({"epsilon_lower_bound": bound, "right": right, "guesses": 2 * half})
    return max(tries, key=lambda each: each["epsilon_lower_bound"]) | {"units": len(truth)}


def run_audit(setup: Setup) -> dict[str, Any]:
    """Both attacks' lower bounds, beside the epsilon that the trial run claims."""
    if setup.network.size > setup.network.parameters:
        raise InputError("The audit cannot cover running statistics. Use GroupNorm or LayerNorm.")
    trial = _plant(setup)
    canaries = len(trial.holder)
    seen = np.zeros(canaries)
    with Federation(_spiked_setup(setup, trial)) as federation:
        first = last = federation.start()
        with progress("Auditing", federation.recipe.rounds) as advance:
            for played in federation.rounds(first):
                for opened in played.opened:
                    inside = np.isin(trial.holder, opened.vehicles)
                    seen -= opened.total[1 : canaries + 1].numpy() * inside
                last = played.after
                advance(1)
        claimed = federation.allowance.epsilon()

    def fit(member: Samples) -> float:
        loss = federation.network.loss
        return loss(first.cloud.result, member) - loss(last.cloud.result, member) if member else 0

    delta = setup.job.privacy.delta
    attacks = {
        "canaries": _guess(seen, trial.canary_in, delta),
        "members": _guess(np.array([fit(each) for each in trial.members]), trial.member_in, delta),
    }
    bound = max(attack["epsilon_lower_bound"] for attack in attacks.values())
    return {
        "format": 1,
        "epsilon": claimed,
        "delta": delta,
        "epsilon_lower_bound": bound,
        "confidence": CONFIDENCE,
        "refuted": claimed is not None and bound > claimed,
        "attacks": attacks,
    }
