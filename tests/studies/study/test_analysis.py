import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wayside.report.metrics import Estimate
from wayside.report.page import Cell as TableCell
from wayside.report.page import Table
from wayside.report.study.paper import latex
from wayside.report.study.summary import Cell
from wayside.studies.study import analysis


def runs(costs, trainings=1):
    rows = [
        {"policy": policy, "seed": seed, "training_seed": seed % trainings, "cost": cost}
        for policy, each in costs.items()
        for seed, cost in enumerate(each)
    ]
    return pl.DataFrame(rows).with_columns(error=pl.lit(None, pl.String))


def test_an_interval_is_students():
    costs = [1.0, 2.5, 2.0, 4.0]
    (cell,) = analysis.cells_of(runs({"a": costs}), [], ["cost"])
    expected = stats.ttest_1samp(costs, 0).confidence_interval()
    assert cell.metrics["cost"].ci95 == pytest.approx(tuple(expected))


def test_seeds_that_share_a_training_count_as_one_sample():
    (cell,) = analysis.cells_of(runs({"a": [1.0, 5, 3, 1.2, 5.2, 3.2]}, 3), [], ["cost"])
    expected = stats.ttest_1samp([1.1, 5.1, 3.1], 0).confidence_interval()
    assert cell.metrics["cost"].ci95 == pytest.approx(tuple(expected))


def test_a_change_is_the_references_and_is_paired_by_seed():
    table = runs({"other": [10.0, 40, 20], "ours": [4.0, 16, 8]})
    (change,) = analysis.changes_of(table, [], ["cost"], "policy", "ours")
    assert change.place == {"policy": "other"}
    assert change.metrics["cost"].ci95 == pytest.approx((-0.6, -0.6))


def test_the_interval_of_a_change_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(2000):
        luck = rng.normal(0, 1, 5)
        own, other = 6 + luck + rng.normal(0, 0.5, 5), 10 + luck + rng.normal(0, 0.5, 5)
        low, high = analysis.relative_change(own, other).ci95
        covered += low <= -0.4 <= high
    assert covered / 2000 == pytest.approx(0.95, abs=0.015)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=15))
def test_the_front_is_what_nothing_beats(points):
    def beats(one, other):
        return one != other and all(a <= b for a, b in zip(one, other, strict=True))

    expected = [not any(beats(other, point) for other in points) for point in points]
    assert analysis.undominated(np.array(points, float)) == expected


def test_a_front_prefers_more_entropy_and_compares_like_with_like():
    def cell(weight, rsus, latency_s, entropy_bits):
        means = {"latency_s": latency_s, "entropy_bits": entropy_bits}
        metrics = {name: Estimate(mean=mean, ci95=None) for name, mean in means.items()}
        place = {"weight": weight, "rsus": rsus, "policy": "p"}
        return Cell(place=place, runs=1, failed=0, metrics=metrics)

    cells = [cell(0, 8, 1, 1), cell(1, 8, 2, 2), cell(2, 8, 2, 1.5), cell(0, 4, 9, 0)]
    analysis.mark_fronts(cells, ["latency_s", "entropy_bits"], ["weight"])
    assert [each.on_front for each in cells] == [True, True, False, True]


def test_names_stay_text_in_latex():
    row = [TableCell(r"\input{x} 5% a_b & $"), TableCell("-1.5", "±0.2")]
    text = latex(Table(["policy", TableCell("Cost", "%")], [row], "Means."))
    assert r"\textbackslash{}input\{x\} 5\% a\_b \& \$ & $-$1.5 $\pm$0.2 \\" in text
    assert r"policy & Cost (\%) \\" in text
