import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from wayside.crypto.fixed_point import FLOAT_SLACK
from wayside.errors import InputError
from wayside.federation.models import build_model
from wayside.federation.models.scattering import Scattering
from wayside.federation.samples import FleetData, Samples
from wayside.federation.training.clipping import Clipper
from wayside.federation.training.descent import Descent
from wayside.federation.training.network import Network


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(16, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.cell(x[:, 0])[0][:, -1])


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 3, 3, stride=4), nn.Linear(48, 3)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.conv(x).view(len(x), -1))


class Mixing(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(512, 3)

    def forward(self, x):
        return self.head((x + 50 * x.mean(0)).flatten(1))


def records(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return Samples(torch.randn(count, 2, 16, 16, generator=generator), torch.arange(count) % 3)


DATA = FleetData([], records(0), records(4), ("0", "1", "2"))


def tied():
    twice = nn.Linear(3, 3)
    return nn.Sequential(nn.Flatten(), nn.Linear(512, 3), twice, nn.Tanh(), twice)


def frozen():
    model = nn.Sequential(nn.Flatten(), nn.Linear(512, 4), nn.LayerNorm(4), nn.Linear(4, 3))
    model[1].requires_grad_(False)
    return model


MODELS = {
    "cnn": lambda: build_model("cnn", DATA),
    "mlp": lambda: build_model("mlp", DATA),
    "strided": lambda: nn.Sequential(
        nn.Conv2d(2, 12, 3, padding=1, bias=False),
        nn.Conv2d(12, 5, (2, 3), stride=(2, 1), padding=(0, 2), bias=False),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, padding=1),
        nn.Linear(9, 2),
        nn.Flatten(),
        nn.Linear(40, 3),
    ),
    "in place": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(512, 8), nn.ReLU(inplace=True), nn.Linear(8, 3)
    ),
    "tied": tied,
    "frozen": frozen,
    "recurrent": Recurrent,
    "viewing": Viewing,
}


def build(make):
    torch.manual_seed(0)
    model = make()
    network = Network(model, DATA)
    return model, network, network.prepare(DATA.test)


def gradient(model, batch):
    trained = [each for each in model.parameters() if each.requires_grad]
    loss = functional.cross_entropy(model(batch.x), batch.y)
    slopes = torch.autograd.grad(loss, trained, materialize_grads=True)
    return torch.cat([slope.flatten() for slope in slopes])


@pytest.mark.parametrize("name", MODELS)
def test_clipped_sums_equal_a_loop_over_records(name):
    model, network, trial = build(MODELS[name])
    batches = [records(5, 1), records(0), records(7, 2)]
    rows = [[gradient(model, batch[i : i + 1]) for i in range(len(batch))] for batch in batches]
    clip = float(torch.stack(rows[2]).norm(dim=1).median())
    clipper = Clipper(network, trial)
    clipper._chunk = 6
    prepared = [network.prepare(batch) for batch in batches]
    sums = clipper.sums(network.first_weights(), prepared, clip)
    for found, own in zip(sums, rows, strict=True):
        expected = sum((row * min(1, clip / row.norm()) for row in own), torch.zeros(network.size))
        torch.testing.assert_close(found.float(), expected, atol=1e-5 * clip, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_descent_equals_pytorch_sgd(name):
    model, network, trial = build(MODELS[name])
    vehicles = [[records(6, 10 * vehicle + step) for step in range(2)] for vehicle in range(3)]
    prepared = [[network.prepare(batch) for batch in own] for own in vehicles]
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        updates = Descent(network, trial).updates(network.first_weights(), prepared, 0.1)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(usual)
    for update, own in zip(updates, vehicles, strict=True):
        local = copy.deepcopy(model)
        trained = [each for each in local.parameters() if each.requires_grad]
        optimizer = torch.optim.SGD(trained, lr=0.1)
        for batch in own:
            optimizer.zero_grad()
            functional.cross_entropy(local(batch.x), batch.y).backward()
            optimizer.step()
        expected = network.first_weights() - parameters_to_vector(trained)
        torch.testing.assert_close(update, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("make", [MODELS["cnn"], MODELS["mlp"], Mixing])
def test_one_record_moves_a_sum_by_at_most_the_clip(make):
    _, network, trial = build(make)
    clipper, weights, others = Clipper(network, trial), network.first_weights(), records(6)

    @settings(max_examples=25)
    @given(st.floats(width=32), st.booleans())
    def check(value, everywhere):
        batch = records(6)
        batch.x[0, :, slice(None) if everywhere else 3] = value
        with_it, without = clipper.sums(weights, map(network.prepare, [batch, others[1:]]), 0.1)
        assert (with_it - without).norm() <= 0.1 * (1 + 1e-4)

    check()


def test_rounding_in_a_huge_batch_stays_within_the_slack_of_the_sensitivity():
    alike = Samples(torch.ones(200_001, 2), torch.zeros(200_001, dtype=torch.long))
    data = FleetData([], alike[:0], alike[:4], ("0", "1"))
    network = Network(nn.Sequential(nn.Linear(2, 2)), data)
    clipper = Clipper(network, data.test)
    for size in range(199_990, 200_000):
        batches = [[alike[: size + 1]], [alike[:size]]]
        with_it, without = (clipper.sums(network.first_weights(), each, 1e-3) for each in batches)
        assert (with_it - without).norm() <= 1e-3 * FLOAT_SLACK


def test_a_slope_whose_square_underflows_is_still_clipped():
    """A server chooses the weights and the inputs' scale, so it could arrange this."""
    record = Samples(torch.full((1, 64), 1e18), torch.zeros(1, dtype=torch.long))
    data = FleetData([], record[:0], record, ("0", "1"))
    network = Network(nn.Sequential(nn.Linear(64, 2)), data)
    weights = torch.zeros(network.size)
    weights[-1] = -53  # the other class has a chance of 1e-23, so the gradient's length is 8e-5
    assert 0 < Clipper(network, record).sums(weights, [record], 1e-6).norm() <= 1e-6


def test_a_record_that_makes_the_model_raise_counts_as_zero():
    tokens = Samples(torch.tensor([[0], [1], [2], [99]]), torch.tensor([0, 1, 2, 0]))
    data = FleetData([], tokens[:0], tokens[:3], ("0", "1", "2"))
    network = Network(nn.Sequential(nn.Embedding(3, 3), nn.Flatten()), data)
    weights = network.first_weights()
    faulty, sound = Clipper(network, data.test).sums(weights, [tokens, tokens[:3]], 1.0)
    torch.testing.assert_close(faulty, sound)
    assert sound.norm() > 0
    updates = Descent(network, data.test).updates(weights, [[tokens[1:]], [tokens[:3]]], 0.1)
    assert updates.isnan().all(dim=1).tolist() == [True, False]


def test_the_cnn_has_25810_parameters_on_digits():
    digits = Samples(torch.zeros(1, 1, 28, 28), torch.zeros(1, dtype=torch.long))
    data = FleetData([], digits[:0], digits, tuple("0123456789"))
    assert Network(build_model("cnn", data), data).parameters == 25_810


def test_scattering_sees_orientation_and_not_brightness():
    flat = Scattering()(torch.full((1, 3, 18, 30), 0.7)).view(3, 81, 5, 8)
    torch.testing.assert_close(flat[:, 0], torch.full((3, 5, 8), 0.7))
    assert flat[:, 1:].abs().max() < 1e-5
    stripes = torch.cos(torch.arange(32) * 0.75 * torch.pi).expand(1, 1, 32, 32)
    for image, angle in ((stripes, 0), (stripes.mT, 4)):
        energy = Scattering()(image)[0, 1:9, 4, 4]
        assert energy.argmax() == angle
        assert energy[angle] == pytest.approx(0.5, abs=0.02)  # half of a cosine is analytic


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
        self.register_buffer("latest", torch.zeros(6))

    def forward(self, x):
        self.latest = x[0].detach()
        return super().forward(x)


def normalised(**options):
    return nn.Sequential(nn.BatchNorm1d(6, **options), nn.Linear(6, 3))


@pytest.mark.parametrize(
    ("model", "unit", "message"),
    [
        (normalised(track_running_stats=False), "record", "mixes the records"),
        (normalised(), "vehicle", "0.running_mean' changes with the data"),
        (Remembering(), "record", "'latest' changes with the data"),
        (nn.Linear(5, 3), "record", r"On a batch of shape \[4, 6\]"),
        (nn.Linear(6, 2), "record", r"should return shape \[4, 3\]"),
        (nn.Linear(6, 3).double(), "record", "float32"),
        (nn.ReLU(), "record", "no parameter"),
    ],
)
def test_an_unsafe_or_unfit_model_is_refused(make_setup, model, unit, message):
    with pytest.raises(InputError, match=message):
        make_setup(model, privacy__unit=unit)
