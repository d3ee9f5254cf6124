import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.federation.scheduling.power import Sender, allocate_power, second_order_time

BITS = np.array([8e6, 4e6, 12e6, 6e6])
GAINS = np.array([200.0, 50.0, 400.0, 20.0])


def send_s(bits, gain_per_w, power_w, bandwidth_hz=20e6):
    return bits / (bandwidth_hz / len(bits) * np.log1p(gain_per_w * power_w) / np.log(2))


def test_reference_optimum():
    finish_s, power_w = allocate_power(BITS, GAINS, 20e6, total_w=0.8)
    assert finish_s == pytest.approx(0.371463, abs=1e-6)
    assert power_w == pytest.approx([0.093991, 0.068990, 0.217731, 0.419288], abs=1e-6)


def test_reference_equal_power():
    finish_s, power_w = allocate_power(BITS, GAINS, 20e6, total_w=0.8, cap_w=0.2)
    assert finish_s == pytest.approx(0.516812, abs=1e-6)
    assert power_w == pytest.approx(0.2)


def test_closed_form_breaks_the_budget():
    load_s = np.log(2) * BITS * 4 / 20e6
    senders = Sender.table(4, load_s=load_s, gain_per_w=GAINS).view(np.recarray)
    guess_s = second_order_time(senders, 0.8)
    assert guess_s == pytest.approx(0.226478, abs=1e-6)
    assert (np.expm1(load_s / guess_s) / GAINS).sum() / 0.8 == pytest.approx(8.3, abs=0.05)


def test_power_that_a_capped_vehicle_cannot_use_goes_to_the_others():
    finish_s, power_w = allocate_power(BITS, GAINS, 20e6, total_w=0.8, cap_w=[1, 1, 1, 0.3])
    times_s = send_s(BITS, GAINS, power_w)
    assert power_w[3] == pytest.approx(0.3)
    assert power_w.sum() == pytest.approx(0.8)
    assert times_s[3] == pytest.approx(finish_s)
    assert times_s[:3] == pytest.approx(times_s[0])


def test_nothing_to_send_takes_no_power():
    finish_s, power_w = allocate_power([0.0, 0.0], [10.0, 10.0], 1e6, 1.0, ready_s=[0.0, 2.0])
    assert (finish_s, power_w.tolist()) == (2.0, [0.0, 0.0])


def decades(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


@given(
    st.lists(
        st.tuples(decades(3, 9), decades(-1, 8), decades(-2, 1), st.floats(0, 5)),
        min_size=1,
        max_size=12,
    ),
    decades(-2, 1),
)
def test_allocation_is_feasible_and_nothing_sooner_is(rows, total_w):
    bits, gains, cap_w, ready_s = np.array(rows).T
    finish_s, power_w = allocate_power(bits, gains, 20e6, total_w, cap_w, ready_s)
    assert (power_w <= cap_w).all()
    assert power_w.sum() <= total_w * (1 + 1e-6)
    assert (ready_s + send_s(bits, gains, power_w)).max() == pytest.approx(finish_s, rel=1e-6)

    window_s = np.maximum(finish_s * (1 - 1e-5) - ready_s, 1e-300)
    with np.errstate(over="ignore"):
        need_w = np.expm1(np.log(2) * bits * len(bits) / 20e6 / window_s) / gains
    assert (need_w > cap_w).any() or need_w.sum() > total_w
