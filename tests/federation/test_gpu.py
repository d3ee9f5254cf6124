"""What a GPU could get wrong. These tests skip where there is none."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from wayside.crypto.fixed_point import FLOAT_SLACK
from wayside.federation.rounds import Federation
from wayside.federation.samples import FleetData, Samples
from wayside.federation.training.clipping import Clipper
from wayside.federation.training.network import Network
from wayside.privacy.noise import GaussianNoise
from wayside.torch_state import full_precision

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(autouse=True)
def _as_gpu_programs_set_it():
    torch.set_float32_matmul_precision("high")
    yield
    assert torch.get_float32_matmul_precision() == "high"
    torch.set_float32_matmul_precision("highest")


def images(count, seed):
    generator = torch.Generator().manual_seed(seed)
    return TensorDataset(torch.rand(count, 2, 16, 16, generator=generator), torch.arange(count) % 3)


def wide():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 64, 3), nn.Tanh(), nn.Conv2d(64, 64, 3, stride=3), nn.Tanh()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 16, 3))


@pytest.mark.parametrize("name", ["scatter", "mlp", "wide"])
@pytest.mark.parametrize("unit", ["record", "vehicle", None])
def test_a_round_moves_the_model_as_on_the_cpu(make_setup, name, unit):
    def step(device):
        setup = make_setup(
            wide() if name == "wide" else None,
            (images(600, 1), images(60, 2)),
            private=unit is not None,
            device=device,
            model__name="mlp" if name == "wide" else name,
            privacy__unit=unit or "record",
            privacy__repeatable_noise=True,
            training__learning_rate=0.01,
        )
        played = next(Federation(setup).rounds())
        return played.after.cloud.weights - played.before.cloud.weights

    expected = step("cpu")
    assert (step("cuda") - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("unit", ["record", "vehicle"])
def test_the_seed_does_not_give_away_dropout(make_setup, monkeypatch, unit):
    monkeypatch.setattr(GaussianNoise, "encode", lambda self, values, _: self.grid.encode(values))
    model = nn.Sequential(nn.Linear(6, 6), nn.Dropout(), nn.Linear(6, 3))
    alike = TensorDataset(torch.ones(100, 6), torch.zeros(100, dtype=torch.long))
    settings = {"privacy__unit": unit, "training__sampling_rate": 1.0, "data__classes": list("012")}
    setup = make_setup(model, (alike, alike), device="cuda", **settings)
    state = torch.cuda.get_rng_state()
    first, second = (next(Federation(setup).rounds()).opened for _ in range(2))
    assert not any(a.total.equal(b.total) for a, b in zip(first, second, strict=True))
    assert torch.cuda.get_rng_state().equal(state)


def test_one_more_record_moves_a_sum_by_at_most_the_clip():
    """Records that are alike share their rounding errors, which then add up."""
    alike = Samples(torch.full((1100, 256), 0.7), torch.zeros(1100, dtype=torch.long))
    data = FleetData([], alike[:0], alike[:4], tuple(map(str, range(64))))
    torch.manual_seed(0)
    network = Network(nn.Sequential(nn.Linear(256, 64)), data, device="cuda")
    records, weights = network.prepare(alike), network.first_weights()
    clipper = Clipper(network, records[:4])
    with full_precision():
        sums = torch.cat([clipper.sums(weights, [records[:size]], 0.01) for size in range(1, 1100)])
    assert sums.diff(dim=0).norm(dim=1).max() <= 0.01 * FLOAT_SLACK
