import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wayside.crypto.randomness import Randomness
from wayside.federation.aggregation import Aggregator, OpenedSum
from wayside.federation.job import Defence
from wayside.federation.rounds import Federation
from wayside.federation.run import run_job


def sums_of(rows, weight=2.0):
    return [OpenedSum((i,), i % 3, weight * torch.tensor(r), weight) for i, r in enumerate(rows)]


@given(st.lists(st.lists(st.floats(-8, 8, width=32), min_size=3, max_size=3), min_size=1))
def test_robust_aggregators_agree_with_scipy(rows):
    expected = {"median": np.median(rows, 0), "trimmed-mean": stats.trim_mean(rows, 0.2)}
    for name, values in expected.items():
        merged, _ = Aggregator(Defence(aggregator=name), None).combine(None, sums_of(rows))
        np.testing.assert_allclose(merged.mean, values, atol=1e-5)


def test_an_update_that_is_not_finite_is_left_out_even_with_no_defence():
    sums = sums_of([[1.0], [float("nan")], [3.0], [float("inf")]])
    merged, verdicts = Aggregator(Defence(check_length=False), None).combine(None, sums)
    assert merged.mean == 2
    assert [verdict.accepted for verdict in verdicts] == [True, False, True, False]


def test_a_score_is_the_fall_in_validation_loss():
    aggregator = Aggregator(Defence(scoring=True), lambda weights: float(weights.square().sum()))
    sums = sums_of([[0.1], [0.11], [0.12], [0.09], [-0.5]])
    _, verdicts = aggregator.combine(torch.ones(1), sums)
    assert [each.score for each in verdicts[::4]] == pytest.approx([1 - 0.9**2, 1 - 1.5**2])
    assert [each.accepted for each in verdicts] == [True] * 4 + [False]
    assert aggregator.combine(torch.ones(1), sums[4:])[0] is None


@pytest.fixture
def attacked(make_setup, blobs):
    def run(**settings):
        base = {"fleet__vehicles": 50, "attack__vehicles": 10, "training__rounds": 10}
        base |= {"data__public_validation": 0.03, "privacy__repeatable_noise": True}
        base |= {"privacy__epsilon": 8.0, "training__sampling_rate": 0.5}
        return run_job(make_setup(data=blobs(3000), **base | settings))

    return run


@pytest.mark.parametrize("kind", ["sign-flip", "scaling"])
def test_each_defence_holds_where_the_undefended_model_collapses(attacked, kind):
    clean = attacked(attack__vehicles=0).summary["accuracy"]
    open_door = {"attack__kind": kind, "defence__check_length": False}
    assert attacked(**open_door).summary["accuracy"] < 0.5 < 0.95 < clean
    for defence in ({"check_length": True}, {"scoring": True}, {"aggregator": "median"}):
        settings = open_door | {f"defence__{key}": value for key, value in defence.items()}
        assert attacked(**settings).summary["accuracy"] >= clean - 0.02


def test_scoring_finds_attackers_who_keep_to_the_honest_length(attacked):
    assert attacked(attack__kind="label-flip").rounds["attackers_accepted"].sum() == 100
    scored = attacked(attack__kind="label-flip", defence__scoring=True)
    assert scored.rounds["attackers_accepted"][5:].sum() <= 5  # once the model knows the classes
    assert scored.rounds["accepted"].sum() > 380


@pytest.mark.parametrize("protection", ["masks", "paillier"])
def test_an_out_of_range_hidden_sum_is_discarded(make_setup, protection):
    settings = {"aggregation__protection": protection, "aggregation__key_bits": 2048}
    setup = make_setup(
        attack__vehicles=1, attack__scale=1000, aggregation__group_size=5, **settings
    )
    federation = Federation(setup)
    for played in federation.rounds():
        assert played.tally.attackers_accepted == 0
        assert (played.tally.uploads["accepted"], played.tally.uploads["rejected"]) == (5, 5)


def test_paillier_opens_the_same_sums_as_masks_bit_for_bit_under_attack(make_setup):
    settings = {"attack__vehicles": 2, "attack__kind": "scaling", "attack__scale": 4}
    settings |= {"aggregation__group_size": 5, "aggregation__key_bits": 2048}
    settings |= {"fleet__dropout": 0.1, "privacy__repeatable_noise": True}
    masks, paillier = (
        list(Federation(make_setup(aggregation__protection=protection, **settings)).rounds())
        for protection in ("masks", "paillier")
    )
    assert any(played.tally.attackers_accepted for played in masks)
    for one, other in zip(masks, paillier, strict=True):
        assert one.contributions == other.contributions
        assert all(a.total.equal(b.total) for a, b in zip(one.opened, other.opened, strict=True))
        assert one.after.cloud.weights.equal(other.after.cloud.weights)


@pytest.mark.parametrize("unit", ["record", "vehicle"])
def test_the_honest_length_holds_the_longest_signal_and_little_more(make_setup, unit):
    model = torch.nn.Sequential(torch.nn.Linear(6, 4000), torch.nn.Linear(4000, 3))
    federation = Federation(make_setup(model, privacy__unit=unit))
    method, recipe = federation.method, federation.recipe
    terms = method.terms(1, 1, 0.05 if unit == "record" else 0.005)
    signal = recipe.clip * (10 if unit == "record" else 1)  # ten records, all in the batch
    longest = np.zeros((20, method.size))
    longest[:, 0] = signal
    lengths = np.linalg.norm(terms.noise.add(longest, Randomness()), axis=1)
    assert lengths.max() < method.honest_length([10], terms) < 1.08 * lengths.mean()


def test_a_hidden_sum_that_proves_poison_gives_a_warning(make_setup, capsys):
    settings = {"aggregation__protection": "masks", "aggregation__group_size": 3}
    run_job(make_setup(**settings))
    assert not capsys.readouterr().err
    run_job(make_setup(**settings, attack__vehicles=1, attack__scale=1000))
    assert "could not have come from honest" in capsys.readouterr().err


@pytest.mark.parametrize("edge_rounds", [1, 2])
def test_a_global_step_beyond_the_limit_is_discarded(make_setup, edge_rounds):
    run = run_job(make_setup(defence__max_step=1e-6, training__edge_rounds=edge_rounds))
    assert not run.progress.cloud.result.any()
    assert run.summary["uploads"]["rejected"] == 30 * edge_rounds
