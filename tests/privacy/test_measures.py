from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.sim.harness import play, staged
from wayside.privacy import measures
from wayside.privacy.measures import NOBODY, Holding
from wayside.sim.targets import CLOUD, LOCAL, OTHER_RSU, RSU

REFERENCE = [[9, 0, 0, 0], [4, 2, 1, 1], [1, 1, 0, 0], [5, 5, 5, 5]]


def spread_of(held):
    """From the bytes of each level (rows) at each server (columns)."""
    levels, servers = np.shape(held)
    spread = np.zeros(measures.spread_size(levels, servers))
    for (level, server), size in np.ndenumerate(held):
        measures.add_to_spread(spread, levels, level, server, float(size))
    return spread, levels, servers


def test_entropy_reference_values():
    assert measures.entropy_bits(*spread_of(REFERENCE[:2])) == pytest.approx(1.75)
    assert measures.entropy_bits(*spread_of(REFERENCE)) == pytest.approx(9.75)
    assert measures.concentration(*spread_of(REFERENCE)) == pytest.approx(1 - 9.75 / 12)


def test_a_level_that_stays_off_the_edge_scores_in_full_and_one_server_costs_nothing():
    assert measures.entropy_bits(*spread_of(np.zeros((4, 4)))) == 12
    assert measures.concentration(*spread_of([[1], [5]])) == 0


@given(st.lists(st.lists(st.integers(0, 10**9), min_size=5, max_size=5), min_size=1, max_size=5))
def test_entropy_agrees_with_scipy(held):
    each = [stats.entropy(row if any(row) else [1] * 5, base=2) for row in held]
    expected = np.arange(len(held)) @ each
    assert measures.entropy_bits(*spread_of(held)) == pytest.approx(expected, abs=1e-9)


def brute_force(fragments, coalition):
    readers = {reader for _, _, *pair in fragments for reader in pair} - {NOBODY}
    worst = max(
        sum(weight * share for weight, share, *pair in fragments if set(pair) & set(group))
        for group in combinations(readers, min(coalition, len(readers)))
    )
    return worst / (sum(weight for weight, *_ in fragments) or 1)


def exposure(fragments, coalition):
    weight, share, server, relay = np.array(fragments).T
    holdings = Holding.table(
        len(fragments), weight=weight, legible=weight * share, server=server, relay=relay
    )
    return measures.exposure(holdings, len(fragments), coalition)


READER = st.integers(NOBODY, 7)
FRAGMENT = st.tuples(st.integers(0, 3000), st.sampled_from([1, 0.5]), READER, READER)


@given(st.lists(FRAGMENT, min_size=1, max_size=12), st.integers(1, 10))
def test_exposure_is_the_worst_of_all_coalitions(fragments, coalition):
    fragments = [(w, share, a, NOBODY if a == b else b) for w, share, a, b in fragments]
    assert exposure(fragments, coalition) == pytest.approx(brute_force(fragments, coalition))


def test_exposure_is_never_understated_past_16_readers():
    fragments = [(30 - reader, 1, reader, NOBODY) for reader in range(20)]
    assert brute_force(fragments, 2) <= exposure(fragments, 2) <= 1


class Places:
    def __init__(self, targets):
        self.targets = targets

    def decide(self, observation):
        return self.targets


def four_rsus(folder, fragments, settings=None):
    """One task, whose fragments are (bytes, level as classified, true level)."""
    tasks = [(0, "a", size, 1e6, 5, "t", *levels) for size, *levels in fragments]
    sites = [(0, 0), (400, 0), (800, 0), (1200, 0)]
    return staged(folder, {"a": (0, 0)}, sites, tasks, "task,level,true_level", settings)


def test_a_run_reports_the_entropy_of_what_reached_the_rsus(tmp_path):
    cells = [(level, rsu, size) for (level, rsu), size in np.ndenumerate(REFERENCE) if size]
    stage = four_rsus(tmp_path, [(1000 * size, level, level) for level, _, size in cells])
    played = play(stage, Places([RSU + rsu for _, rsu, _ in cells]))
    assert played.metrics["entropy_bits"] == pytest.approx(9.75)


@pytest.mark.parametrize(
    ("first_level", "targets", "coalition", "expected"),
    [
        (1, [LOCAL, CLOUD, CLOUD], 1, 0),
        (1, [RSU, RSU, LOCAL], 1, 3 / 6),
        (1, [RSU, OTHER_RSU, LOCAL], 1, 2 / 6),
        (1, [RSU, OTHER_RSU, LOCAL], 2, 3 / 6),
        (1, [LOCAL, LOCAL, RSU], 1, 1.5 / 6),  # perturbed bytes count half
        (0, [CLOUD, RSU, LOCAL], 1, 3 / 6),  # taken for public, so the relay reads it
    ],
)
def test_a_run_reports_exposure(tmp_path, first_level, targets, coalition, expected):
    fragments = [(1000, first_level, 1), (1000, 2, 2), (1000, 3, 3)]
    stage = four_rsus(tmp_path, fragments, {"privacy.coalition": coalition})
    assert play(stage, Places(targets)).metrics["exposure"] == pytest.approx(expected)
