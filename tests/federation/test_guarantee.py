import math

import dp_accounting
import pytest
import torch
from torch import nn

from wayside.errors import InputError
from wayside.federation.audit import epsilon_lower_bound, run_audit
from wayside.federation.guarantee import guarantee
from wayside.federation.rounds import Federation
from wayside.federation.run import run_job
from wayside.privacy import noise

IDLE = 20_000


class MostlyIdle(nn.Module):
    """Whatever reaches `idle` is noise."""

    def __init__(self):
        super().__init__()
        self.idle, self.head = nn.Parameter(torch.zeros(IDLE)), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(x)


def independent_epsilon(sampling_rate, noise_multiplier, steps):
    step = dp_accounting.GaussianDpEvent(noise_multiplier)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    accountant.compose(dp_accounting.PoissonSampledDpEvent(sampling_rate, step), steps)
    return accountant.get_epsilon(1e-5)


SHARED = {"privacy__noise": "shared", "aggregation__protection": "masks"}


@pytest.mark.parametrize(
    ("settings", "steps", "full_noises"),
    [
        ({}, 3, 1),
        ({"training__local_steps": 2}, 6, 2),
        ({"training__edge_rounds": 2}, 6, 1),
        ({"privacy__unit": "vehicle"}, 3, 1),
        ({"aggregation__protection": "masks"}, 3, 10),
        (SHARED, 3, 10 / 7),
        (SHARED | {"privacy__unit": "vehicle", "privacy__colluders": 2}, 3, 10 / 5),
        (SHARED | {"training__edge_rounds": 2, "fleet__rsus": 2}, 6, 5 / 4),
    ],
)
def test_the_noise_really_added_matches_the_reported_epsilon(
    make_setup, settings, steps, full_noises
):
    setup = make_setup(MostlyIdle(), training__learning_rate=1.0, privacy__clip=0.5, **settings)
    federation = Federation(setup)
    seen = torch.cat([s.total[:IDLE] for played in federation.rounds() for s in played.opened])
    measured = float(seen.std()) / math.sqrt(full_noises) / 0.5
    mechanism = federation.allowance.mechanism()
    assert mechanism["steps"] == steps
    assert measured == pytest.approx(mechanism["noise_multiplier"], rel=0.02)
    assert independent_epsilon(**mechanism) == pytest.approx(federation.allowance.epsilon(), 0.01)
    assert 1.99 < federation.allowance.epsilon() <= 2


def test_the_fewest_survivors_still_hold_the_full_noise(make_setup):
    setup = make_setup(
        MostlyIdle(), privacy__unit="vehicle", fleet__dropout=0.3, training__rounds=10, **SHARED
    )
    federation = Federation(setup)
    thin = [s for played in federation.rounds() for s in played.opened if len(s.vehicles) == 7]
    full = federation.recipe.noise_multiplier * federation.recipe.clip
    assert torch.cat([each.total[:IDLE] for each in thin]).std() == pytest.approx(full, rel=0.025)


@pytest.fixture
def no_noise(monkeypatch):
    draw = noise.discrete_gaussian
    monkeypatch.setattr(noise, "discrete_gaussian", lambda *arguments: 0 * draw(*arguments))


@pytest.mark.usefixtures("no_noise")
def test_records_are_sampled_at_the_reported_rate(make_setup):
    """Equal records have equal clipped gradients, so a sum's length counts its batch."""
    setup = make_setup(training__learning_rate=1e-9, training__rounds=30, privacy__clip=0.01)
    for own in setup.data.vehicles:
        own.x[:], own.y[:] = 1.0, 0
    rounds = Federation(setup).rounds()
    sizes = torch.tensor([s.total.norm() / 1e-11 for played in rounds for s in played.opened])
    assert sizes.mean() == pytest.approx(60 * 0.07, abs=0.6)
    assert sizes.var() == pytest.approx(60 * 0.07 * 0.93, abs=1.8)


@pytest.mark.usefixtures("no_noise")
def test_a_vehicles_update_is_clipped(make_setup):
    setup = make_setup(privacy__unit="vehicle", privacy__clip=0.01, training__learning_rate=50.0)
    lengths = [float(each.total.norm()) for each in next(Federation(setup).rounds()).opened]
    assert lengths == pytest.approx([0.01] * 10, rel=0.005)


@pytest.mark.usefixtures("no_noise")
@pytest.mark.parametrize("unit", ["record", "vehicle"])
def test_the_seed_does_not_give_away_batches_or_dropout(make_setup, unit):
    """If it did, the number of one vehicle's records would steer the others' updates."""
    layers = [nn.Dropout()] if unit == "record" else []
    model = nn.Sequential(nn.Linear(6, 6), *layers, nn.Linear(6, 3))
    setup = make_setup(model, privacy__unit=unit, training__sampling_rate=1.0)
    first, second = (next(Federation(setup).rounds()).opened for _ in range(2))
    assert not any(a.total.equal(b.total) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "how many records each holds"),
        ({"privacy__unit": "vehicle"}, "any one vehicle's records"),
        ({"data__public_validation": 0.1}, "the 10% of the data that the job marks public"),
        ({"data__public_validation": 0.2, "data__public_offload": 0.5}, "the 60% of the data"),
    ],
)
def test_the_guarantee_names_what_it_leaves_out(make_setup, settings, said):
    assert said in guarantee(make_setup(**settings).job, 2.0)


def test_noise_follows_the_seed_only_when_asked_and_then_guarantees_nothing(make_setup):
    secret, repeatable = make_setup(), make_setup(privacy__repeatable_noise=True)
    assert not run_job(secret).progress.cloud.result.equal(run_job(secret).progress.cloud.result)
    run = run_job(repeatable)
    assert run.progress.cloud.result.equal(run_job(repeatable).progress.cloud.result)
    assert run.summary["epsilon"] is None
    assert "no privacy guarantee" in run.summary["guarantee"]


def test_a_vehicle_whose_budget_is_spent_stops(make_setup):
    run = run_job(make_setup(privacy__turns=2, training__rounds=5))
    assert run.summary["rounds"] == run.summary["mechanism"]["steps"] == 2


def test_an_adaptive_budget_follows_the_released_model_and_stays_within_epsilon(make_setup):
    adaptive = {"privacy__budget": "adaptive", "privacy__decay": 0.5}
    setup = make_setup(**adaptive, training__rounds=20, privacy__repeatable_noise=True)
    rounds = list(Federation(setup).rounds())
    accountant = dp_accounting.rdp.RdpAccountant()
    for played in rounds:
        before, after = played.before, played.after
        step = float((after.cloud.weights - before.cloud.weights).norm())
        shrunk = (before.noise_multiplier / after.noise_multiplier) ** 2
        assert shrunk == pytest.approx(math.exp(-0.5 * step))
        event = dp_accounting.GaussianDpEvent(before.noise_multiplier)
        accountant.compose(dp_accounting.PoissonSampledDpEvent(0.07, event))
    assert 1 < accountant.get_epsilon(1e-5) <= 2
    assert "mechanism" not in run_job(setup).summary


def test_edge_and_cloud_noise_follow_the_trust_weights_and_lower_no_epsilon(make_setup):
    laplace = {"privacy__edge_noise": 2.0, "privacy__cloud_noise": 3.0, "privacy__trust": [0, 1, 2]}
    setup = make_setup(MostlyIdle(), privacy__unit="vehicle", privacy__clip=1.0, **laplace)
    added = next(Federation(setup).rounds()).evidence.noise
    assert added.var() == pytest.approx(2 * (2**2 + 4**2 + 3**2), rel=0.07)
    assert run_job(setup).summary["epsilon"] == pytest.approx(2, rel=0.002)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"privacy__noise": "shared"}, "protects only a hidden sum"),
        (SHARED | {"training__local_steps": 2}, "one gradient step"),
        (SHARED | {"privacy__colluders": 7}, "one of them must be honest"),
        (SHARED | {"fleet__vehicles": 2}, "needs 3 vehicles"),
        (SHARED | {"training__edge_rounds": 2, "fleet__rsus": 5}, "needs 3 vehicles"),
        (SHARED | {"defence__aggregator": "median"}, "several sums"),
        ({"defence__scoring": True}, "public_validation"),
        ({"privacy__trust": [1.0]}, "each of the 3 RSUs"),
        ({"device": "abacus"}, "cannot use 'abacus'"),
    ],
)
def test_settings_that_cannot_hold_are_refused(make_setup, settings, message):
    with pytest.raises(InputError, match=message):
        make_setup(**settings)


def test_the_lower_bound_matches_theory():
    odds = 0.05 ** (1 / 100)  # 100 right guesses of 100 have a chance of odds ** 100
    assert epsilon_lower_bound(100, 100, 100, 0, 0.05) == pytest.approx(
        math.log(odds / (1 - odds)), rel=1e-3
    )
    assert epsilon_lower_bound(52, 100, 100, 0, 0.05) == 0
    assert epsilon_lower_bound(75, 100, 1000, 1e-4, 0.05) < epsilon_lower_bound(75, 100, 1, 0, 0.05)


AUDITS = [{"training__sampling_rate": 0.5, **SHARED}, {"privacy__unit": "vehicle"}]


@pytest.mark.parametrize("settings", AUDITS)
def test_the_audit_stays_below_the_claimed_epsilon(make_setup, settings):
    found = run_audit(make_setup(privacy__epsilon=3.0, **settings))
    assert found["epsilon_lower_bound"] < found["epsilon"] <= 3
    assert not found["refuted"]


@pytest.mark.usefixtures("no_noise")
@pytest.mark.parametrize("settings", AUDITS)
def test_the_audit_catches_a_run_whose_noise_is_off(make_setup, settings):
    found = run_audit(make_setup(privacy__epsilon=0.5, **settings))
    assert found["refuted"]
    assert found["attacks"]["canaries"]["epsilon_lower_bound"] > 1


def test_membership_inference_catches_a_model_that_memorises(make_setup, blobs):
    train, test = blobs(400, features=1500)
    train.tensors[1].copy_(torch.randint(3, (400,), generator=torch.Generator().manual_seed(0)))
    setup = make_setup(data=(train, test), private=False, training__rounds=6)
    assert run_audit(setup)["attacks"]["members"]["epsilon_lower_bound"] > 1
