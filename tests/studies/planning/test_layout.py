from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from wayside.studies.planning.layout import Layout, best_sites, polish
from wayside.studies.planning.misses import Demand, MissModel, Sighting

CANDIDATES = 11


def instance(seed):
    rng = np.random.default_rng(seed)
    points, spots = rng.random((CANDIDATES, 2)), rng.random((60, 2))
    saving = (0.35 - cdist(spots, points)).clip(min=0) * rng.random((60, 1))
    site = np.tile(np.arange(CANDIDATES), (60, 1))
    return Layout(site, saving, CANDIDATES), saving, points, rng.uniform(1, 4, CANDIDATES)


@settings(max_examples=30)
@given(st.integers(0, 1000), st.lists(st.integers(0, CANDIDATES - 1), max_size=12))
def test_gains_stay_true_through_any_switches(seed, switches):
    layout, saving, *_ = instance(seed)
    for site in switches:
        layout.switch(site)
    saved = (saving * layout.open).max(axis=1, keepdims=True)
    assert layout.gain == pytest.approx((saving - saved).clip(min=0).sum(axis=0), abs=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_the_choice_is_within_budget_and_as_good_as_trying_every_subset(seed):
    empty, saving, points, price = instance(seed)
    subsets = np.array(list(product([0, 1], repeat=CANDIDATES)))
    best = (saving * subsets[subsets @ price <= 9, None]).max(axis=2).sum(axis=1).max()
    chosen = best_sites(empty, points, price, budget=9)
    assert price[chosen].sum() <= 9
    assert saving[:, chosen].max(axis=1).sum() >= 0.99 * best


def test_a_model_that_sees_misses_under_load_puts_more_sites_in_the_crowd():
    """Four tasks in five are in the first 400 m of a 2 km road, and two sites cover it all."""
    rng = np.random.default_rng(0)
    x_m = np.concatenate([rng.uniform(0, 400, 16_000), rng.uniform(400, 2000, 4000)])
    tasks, points = (np.column_stack([x, 0 * x]) for x in (x_m, np.arange(0.0, 2000, 50)))
    demand = Demand(Sighting(tasks, np.ones(len(tasks))), points, range_m=600)
    model = MissModel(demand)
    seen = np.isin(points[:, 0], [200, 1400])
    model.learn(seen, Sighting(tasks, 1.0 * (rng.random(len(x_m)) < 0.4 * (x_m < 800))), 1)
    empty = Layout(demand.site, model.savings(), len(points))
    offer = points, np.ones(len(points)), 4
    chosen = polish(best_sites(empty, *offer), *offer, model.miss_rate, tries=1000)
    assert demand.loads(chosen).sum() == pytest.approx(1)
    assert demand.loads(chosen).max() < 0.4
