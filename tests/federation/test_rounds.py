import copy
import math

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector
from torch.utils.data import TensorDataset

from wayside.federation.rounds import Federation
from wayside.federation.run import run_job


def first_round(setup):
    return next(Federation(setup).rounds())


def descend(model, records, steps, rate=0.1):
    local = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(local.parameters(), lr=rate)
    for _ in range(steps):
        optimizer.zero_grad()
        functional.cross_entropy(local(records.x), records.y).backward()
        optimizer.step()
    return local


def average(models, weights):
    merged = copy.deepcopy(models[0])
    for name, value in merged.state_dict().items():
        if value.is_floating_point():
            parts = [m.state_dict()[name] * w for m, w in zip(models, weights, strict=True)]
            value.copy_(sum(parts) / sum(weights))
    return merged


@pytest.fixture
def uneven(blobs):
    """Seven owners whose sizes divide 24, so that a batch of 24 is a full batch for each."""
    sizes = [2, 3, 4, 6, 8, 12, 24]
    train, test = blobs(sum(sizes))
    return TensorDataset(*train.tensors, torch.tensor(np.repeat(range(7), sizes))), test


FEDAVG = {
    "private": False,
    "training__batch_size": 24,
    "training__learning_rate": 0.1,
    "training__local_steps": 2,
    "training__momentum": 0.0,
    "training__average_last": 0.0,
}


@pytest.mark.parametrize("protection", ["none", "masks", "paillier"])
def test_the_hierarchy_equals_flat_fedavg(make_setup, uneven, protection):
    model = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))
    setup = make_setup(
        model, uneven, aggregation__protection=protection, aggregation__key_bits=2048, **FEDAVG
    )
    held = setup.data.vehicles
    for _ in range(3):
        model = average([descend(model, own, 2) for own in held], [len(own) for own in held])
    found = run_job(setup).progress.cloud.result
    torch.testing.assert_close(found, parameters_to_vector(model.parameters()), atol=2e-6, rtol=0)


def test_edge_rounds_equal_hierarchical_fedavg(make_setup, uneven):
    model = nn.Linear(6, 3)
    setup = make_setup(model, uneven, training__edge_rounds=3, fleet__rsus=2, **FEDAVG)
    edges, weights = [], []
    for held in (setup.data.vehicles[0::2], setup.data.vehicles[1::2]):
        edge, sizes = model, [len(own) for own in held]
        for _ in range(3):
            edge = average([descend(edge, own, 2) for own in held], sizes)
        edges.append(edge)
        weights.append(sum(sizes))
    expected = parameters_to_vector(average(edges, weights).parameters())
    torch.testing.assert_close(first_round(setup).after.cloud.weights, expected, atol=2e-6, rtol=0)


def test_running_statistics_are_averaged_and_integer_buffers_stay(make_setup, blobs):
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))
    cloud = {"training__cloud_learning_rate": 3.0}
    setup = make_setup(model, blobs(96), fleet__vehicles=4, **FEDAVG | cloud)
    found = setup.network.with_weights(first_round(setup).after.cloud.weights)[0]
    expected = average([descend(model, own, 2) for own in setup.data.vehicles], [1] * 4)[0]
    torch.testing.assert_close(found.running_mean, expected.running_mean)
    torch.testing.assert_close(found.running_var, expected.running_var)
    assert found.num_batches_tracked.dtype == torch.int64
    assert found.num_batches_tracked == model[0].num_batches_tracked == 0


@pytest.mark.parametrize("protection", ["none", "masks"])
@pytest.mark.parametrize("mode", ["record", "vehicle", "plain"])
def test_a_vehicle_full_of_nan_spoils_nothing(make_setup, mode, protection):
    settings = {"private": False} if mode == "plain" else {"privacy__unit": mode}
    setup = make_setup(aggregation__protection=protection, **settings)
    setup.data.vehicles[4].x[:] = math.nan
    run = run_job(setup)
    assert run.progress.cloud.result.isfinite().all()
    assert run.progress.cloud.result.any()
    # With privacy the vehicle must upload as usual: its silence would tell of its data.
    failed = 3 if mode == "plain" else 0
    assert (run.rounds["failed"].sum(), run.rounds["accepted"].sum()) == (failed, 30 - failed)


def test_a_sum_with_too_few_survivors_stays_closed_and_is_still_charged(make_setup):
    setup = make_setup(aggregation__protection="masks", fleet__dropout=0.35, training__rounds=12)
    federation, outcomes = Federation(setup), set()
    for played in federation.rounds():
        opens = played.tally.uploads["failed"] <= 3
        outcomes.add(opens)
        assert played.tally.uploads.total() == 10
        assert bool(played.opened) == opens
        assert played.after.cloud.weights.equal(played.before.cloud.weights) != opens
    assert outcomes == {True, False}
    assert federation.allowance.mechanism()["steps"] == 12


def test_groups_are_disjoint_and_no_smaller_than_asked(make_setup):
    setup = make_setup(
        aggregation__protection="masks", aggregation__group_size=4, fleet__vehicles=15
    )
    groups = [opened.vehicles for opened in first_round(setup).opened]
    assert sorted(map(len, groups)) == [5, 5, 5]
    assert sorted(sum(groups, ())) == list(range(15))


def test_turns_are_shared_evenly_and_the_budget_fits_them(make_setup):
    run = run_job(make_setup(fleet__participation=0.3, training__rounds=10))
    assert run.progress.turns.tolist() == [3] * 10
    assert run.summary["mechanism"]["steps"] == 3
    assert run.summary["epsilon"] == pytest.approx(2, rel=0.002)


@pytest.mark.parametrize("unit", ["record", "vehicle"])
def test_the_defaults_learn(make_setup, blobs, unit):
    setup = make_setup(
        data=blobs(3000),
        training__rounds=12,
        fleet__vehicles=10 if unit == "record" else 300,
        privacy__unit=unit,
        privacy__epsilon=8.0,
        privacy__repeatable_noise=True,
    )
    assert run_job(setup).summary["accuracy"] > 0.9


@pytest.fixture
def road(tmp_path):
    """Twelve slow computers drive past two RSUs, whose coverage has gaps."""
    rows = [
        f"{time},v{vehicle},{60 * vehicle + 25 * time},0"
        for time in range(0, 41, 2)
        for vehicle in range(12)
    ]
    (tmp_path / "trace.csv").write_text("\n".join(["time_s,vehicle,x_m,y_m", *rows]))
    (tmp_path / "sites.csv").write_text("id,x_m,y_m\na,300,10\nb,1000,10\n")
    (tmp_path / "road.toml").write_text(
        '[mobility]\ntrace = "trace.csv"\n[rsus]\nsites = "sites.csv"\nrange_m = 250\n'
    )
    return {"scenario": str(tmp_path / "road.toml"), "fleet__vehicles": 12}


def test_a_scenario_gives_reach_time_energy_and_dropouts(make_setup, road):
    run = run_job(make_setup(**road, scheduling__flops_per_cycle=1e-7, training__rounds=6))
    rounds, uploads = run.rounds, run.summary["uploads"]
    assert run.summary["rsus"] == 2
    assert rounds["time_s"].diff().drop_nulls().min() > 0
    assert uploads["left_coverage"] > 0
    assert 0 < sum(uploads.values()) < 6 * 12
    assert run.summary["delivery_ratio"] == uploads["accepted"] / sum(uploads.values())
    assert run.summary["energy_j"]["vehicle"] > 0


def test_the_messages_of_masks_take_air_time(make_setup, road):
    clear, masked = (
        first_round(make_setup(**road, aggregation__protection=protection)).tally
        for protection in ("none", "masks")
    )
    assert masked.sent_bytes["vehicle"] > 5 * clear.sent_bytes["vehicle"]
    assert masked.time_s > clear.time_s
    assert masked.energy_j["vehicle"] > clear.energy_j["vehicle"]


def test_time_and_dropouts_do_not_depend_on_the_records(make_setup, road):
    setup = make_setup(**road, scheduling__flops_per_cycle=1e-7)
    public = ["time_s", "accepted", "left_coverage", "vehicle_bytes", "vehicle_energy_j"]
    before = run_job(setup).rounds[public]
    for own in setup.data.vehicles[::2]:
        own.x[:] = math.inf
    assert run_job(setup).rounds[public].equals(before)


@pytest.mark.parametrize("share", [0.0, 0.4])
def test_rsus_train_only_on_records_marked_public(make_setup, road, share):
    setup = make_setup(**road, scheduling__flops_per_cycle=1e-4, data__public_offload=share)
    federation, seen = Federation(setup), []
    train = federation.method.public_update
    federation.method.public_update = lambda weights, records, dice: (
        seen.append(records.x) or train(weights, records, dice)
    )
    played = next(federation.rounds())
    public = torch.cat([own.x[: int(share * len(own))] for own in setup.data.vehicles])
    assert bool(seen) == bool(share)
    assert all((row == public).all(1).any() for x in seen for row in x)
    assert sum(map(len, seen)) == played.tally.offloaded_records
    records = sum(len(setup.data.vehicles[each.vehicle]) for each in played.contributions)
    assert sum(each.weight for each in played.opened) == pytest.approx(0.07 * records)


def test_the_image_defaults_suit_a_small_set_of_small_images(make_setup):
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16), torch.tensor(digits.target)
    setup = make_setup(
        data=TensorDataset(images, labels),
        model__name=None,
        data__public_test=0.2,
        training__rounds=None,
        fleet__vehicles=3,
        privacy__epsilon=4.0,
        privacy__repeatable_noise=True,
    )
    assert setup.job.model.name == "scatter"
    assert run_job(setup).summary["accuracy"] > 0.8
