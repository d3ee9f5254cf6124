"""Whole sums: exact above the threshold, and closed below it."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayside.crypto import paillier
from wayside.crypto.errors import OutOfRangeError, TooFewError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.local import LocalFleet
from wayside.crypto.masking import Masks
from wayside.crypto.plan import SumPlan, survivors_needed
from wayside.crypto.rings import ring_of, upload_bytes
from wayside.crypto.vehicle import STEPS
from wayside.errors import InputError

PROTECTIONS = pytest.mark.parametrize("paillier_bits", [None, 2048], ids=["masks", "paillier"])


@cache
def fleet_of(paillier_bits):
    return LocalFleet(600, paillier_bits)


def scene(fleet, size, dropouts, seed, length=70, bound=1.0):
    """A cohort whose first values are all at the limits, and dropouts spread over the steps."""
    rng = np.random.default_rng(seed)
    cohort = rng.choice(600, size, replace=False).tolist()
    grid = FixedPoint.sized(length, clip=1, cohort=size, bound=bound)
    values = rng.integers(-grid.limit, grid.limit, (size, length), endpoint=True)
    values[:, :4] = [grid.limit, -grid.limit, -grid.limit, grid.limit]
    drops = {vehicle: STEPS[rng.integers(4)] for vehicle in cohort[:dropouts]}
    plan = fleet.plan(cohort, grid, min(size, survivors_needed(size)))
    return plan, dict(zip(cohort, values, strict=True)), {v: v % 20 for v in cohort}, drops


def check_exact(fleet, plan, values, rsu_of, drops):
    opened = fleet.sum(plan, values, rsu_of, drops)
    uploaded = sorted(v for v in values if drops.get(v) not in ("share", "upload"))
    assert list(opened.survivors) == uploaded
    assert opened.total.tolist() == sum(values[v].astype(object) for v in uploaded).tolist()


@PROTECTIONS
@settings(max_examples=25)
@given(st.integers(2, 40), st.floats(0, 1), st.integers(0, 99), st.sampled_from([1, 1e6, 1e13]))
def test_the_opened_sum_is_exact(paillier_bits, size, loss, seed, bound):
    fleet = fleet_of(paillier_bits)
    dropouts = round(loss * max(0, size - survivors_needed(size)))
    check_exact(fleet, *scene(fleet, size, dropouts, seed, bound=bound))


@pytest.mark.parametrize(
    ("paillier_bits", "size"), [(None, 2), (2048, 2), (None, 600), (2048, 100)]
)
def test_the_smallest_and_largest_cohorts_with_all_the_dropouts_allowed(paillier_bits, size):
    fleet = fleet_of(paillier_bits)
    check_exact(fleet, *scene(fleet, size, size * 3 // 10, seed=0))


@PROTECTIONS
def test_the_largest_sum_of_600_vehicles_fills_its_word_without_overflow(paillier_bits):
    key = paillier.generate(paillier_bits) if paillier_bits else None
    grid = FixedPoint(length=3, step=1.0, bound=1.0, limit=(2**31 - 1) // 600, cohort=600)
    ring = ring_of(SumPlan(0, range(600), grid, 420, key=key and key.public))
    values = np.array([1, -1, 1]) * grid.limit
    total = ring.add([ring.protect(values, Masks())] * 600)
    if key:
        total = ring.decrypt(key, total)
    assert (grid.bits, ring.unmask(total, Masks()).tolist()) == (32, (600 * values).tolist())


@PROTECTIONS
@settings(max_examples=20)
@given(st.integers(2, 30), st.integers(0, 99))
def test_below_the_threshold_nothing_opens(paillier_bits, size, seed):
    fleet = fleet_of(paillier_bits)
    dropouts = max(0, size - survivors_needed(size)) + 1
    with pytest.raises(TooFewError):
        fleet.sum(*scene(fleet, size, dropouts, seed, length=4))


def test_two_vehicles_are_too_few_by_default():
    with pytest.raises(TooFewError):
        LocalFleet(2).plan([0, 1], FixedPoint.sized(1, clip=1, cohort=2))


@pytest.mark.parametrize(("threshold", "colluders"), [(5, 0), (7, 7)])
def test_a_plan_that_voids_the_guarantee_is_refused(threshold, colluders):
    with pytest.raises(InputError):
        fleet_of(None).plan(range(10), FixedPoint.sized(1, clip=1, cohort=10), threshold, colluders)


def test_a_vehicle_never_uploads_what_could_overflow():
    fleet = fleet_of(None)
    plan, values, *_ = scene(fleet, 3, 0, seed=0)
    with pytest.raises(OutOfRangeError):
        fleet.sum(plan, {vehicle: each + 1 for vehicle, each in values.items()})


@PROTECTIONS
def test_bytes_are_counted(paillier_bits):
    fleet = fleet_of(paillier_bits)
    plan, *rest = scene(fleet, 3, 0, seed=0, length=1260)
    assert upload_bytes(plan) == (20 * 512 if paillier_bits else 4 * 1260)
    for sent in fleet.sum(plan, *rest).sent_bytes.values():
        assert 0 < sent - upload_bytes(plan) < 1000


def test_masks_need_no_gmpy2():
    code = (
        "import sys; sys.modules['gmpy2'] = None\n"
        "from wayside.crypto.local import FixedPoint, LocalFleet\n"
        "fleet, grid = LocalFleet(3), FixedPoint.sized(1, clip=1, cohort=3)\n"
        "values = dict.fromkeys(range(3), grid.encode([1]))\n"
        "opened = fleet.sum(fleet.plan(range(3), grid), values)\n"
        "print(grid.decode(opened.total))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[3.]"
