import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from wayside.errors import InputError
from wayside.privacy.classifier import fit


def fragments(count, seed=0):
    rng = np.random.default_rng(seed)
    levels = rng.choice(4, count, p=[0.4, 0.3, 0.2, 0.1])
    spread = rng.normal(size=(count, 3)) * (1 + 0.2 * levels[:, None])
    return spread @ np.triu(np.ones((3, 3))) + levels[:, None] * [2, -1, 1], levels


def test_agrees_with_quadratic_discriminant_analysis():
    features, levels = fragments(40_000)
    fresh, _ = fragments(30_000, seed=1)
    ours = fit(features, levels, rule="most-probable")
    reference = QuadraticDiscriminantAnalysis().fit(features, levels)
    assert np.abs(ours.posterior(fresh) - reference.predict_proba(fresh)).max() < 0.005
    assert (ours.classify(fresh) == reference.predict(fresh)).mean() > 0.999


def test_least_loss_moves_the_boundary_as_theory_says():
    """Unit Gaussians at 0 and 2 meet at 1; a tenfold cost moves that by ln(10) / 2."""
    spread = np.random.default_rng(0).normal(size=(5000, 1))
    spread = (spread - spread.mean()) / spread.std()
    features, levels = np.vstack([spread, spread + 2]), np.repeat([0, 3], 5000)
    for rule, boundary in [("most-probable", 1), ("least-loss", 1 - np.log(10) / 2)]:
        classifier = fit(features, levels, rule=rule)
        assert classifier.classify([[boundary - 0.01], [boundary + 0.01]]).tolist() == [0, 3]


def test_the_default_rule_seldom_under_protects():
    fresh, truth = fragments(20_000, seed=1)
    careful = fit(*fragments(4000)).classify(fresh)
    probable = fit(*fragments(4000), rule="most-probable").classify(fresh)
    assert (careful < truth).mean() < (probable < truth).mean() / 4


@pytest.mark.parametrize(
    "change",
    [
        lambda x, constant: np.c_[x, np.full(len(x), constant)],
        lambda x, _: np.c_[x, x[:, 0], x[:, 0] - 2 * x[:, 1]],
        lambda x, _: x * [1e-12, 1, 1e12] + [0, 1e9, 0],
    ],
    ids=["constant", "collinear", "units"],
)
def test_uninformative_changes_leave_the_answer(change):
    features, levels = fragments(4000)
    plain = fit(features, levels).classify(features)
    changed = fit(change(features, 0.1), levels).classify(change(features, 7.0))
    assert (changed == plain).mean() > 0.995


def test_a_tiny_class_in_many_dimensions_is_still_found():
    rng = np.random.default_rng(0)
    features = np.vstack([rng.normal(size=(500, 10)), rng.normal(3, size=(3, 10))])
    classifier = fit(features, np.repeat([0, 3], [500, 3]))
    assert (classifier.classify(rng.normal(3, size=(500, 10))) == 3).mean() > 0.99


@given(arrays(float, (5, 3), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_any_finite_row_gets_a_posterior(rows):
    assert fit(*fragments(200)).posterior(rows).sum(axis=1) == pytest.approx(1)


def test_no_rows_give_no_levels():
    assert fit(*fragments(200)).classify(np.empty((0, 3))).shape == (0,)


@pytest.mark.parametrize(
    ("features", "levels", "message"),
    [
        ([[0], [1], [2]], [0, 0, 1], "Level 1 has only one row"),
        ([[0], [1]], [0.5, 0.5], "whole number"),
        ([[0], [1]], [-1, -1], "whole number"),
        ([[0], [np.nan]], [0, 0], "row 1 is nan"),
        ([[0], [1e300]], [0, 0], "too large"),
        ([[0], [1]], [0], "one level each"),
        ([0, 1], [0, 0], "rows of"),
    ],
)
def test_bad_data_gets_a_clear_message(features, levels, message):
    with pytest.raises(InputError, match=message):
        fit(features, levels)
