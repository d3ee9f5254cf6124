import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.privacy.accountant import calibrate, epsilon_spent
from wayside.privacy.budget import BudgetStore
from wayside.privacy.gaussian import epsilon_after, gaussian_sigma, releases_within
from wayside.privacy.renyi import RenyiFilter

DELTA = 1e-5


@pytest.mark.parametrize(
    ("epsilon", "sigma"), [(0.522, 6.759569), (1.18, 3.209363), (4.03, 1.074172)]
)
def test_analytic_reference_values(epsilon, sigma):
    assert gaussian_sigma(epsilon, DELTA) == pytest.approx(sigma, abs=1e-6)
    assert epsilon_after(1, sigma, DELTA) == pytest.approx(epsilon, abs=1e-5)


@pytest.mark.parametrize("epsilon", [0.01, 1, 20, 90])
@pytest.mark.parametrize("delta", [1e-10, 1e-3])
def test_analytic_calibration_agrees_with_dp_accounting(epsilon, delta):
    from dp_accounting import get_sigma_gaussian

    expected = get_sigma_gaussian(epsilon, delta)
    assert gaussian_sigma(epsilon, delta) == pytest.approx(expected, rel=1e-7)


@given(st.floats(0.01, 100), st.floats(0.1, 100), st.sampled_from([1e-9, 1e-5, 1e-2]))
def test_releases_within_is_the_most_that_fit(budget, sigma, delta):
    releases = releases_within(budget, delta, sigma)
    assert epsilon_after(releases, sigma, delta) <= budget
    assert epsilon_after(releases + 1, sigma, delta) > budget * (1 - 1e-9)


@given(st.floats(0.01, 100))
def test_a_budget_allows_the_one_release_calibrated_to_it(epsilon):
    assert releases_within(epsilon, DELTA, gaussian_sigma(epsilon, DELTA)) == 1


@pytest.mark.parametrize(
    ("noise", "epsilon"), [(0.7, 3.3591), (1.1, 1.1185), (1.3, 0.8530), (2.0, 0.4740)]
)
def test_sampled_reference_values(noise, epsilon):
    spent = epsilon_spent(
        sampling_rate=250 / 60_000, noise_multiplier=noise, steps=3600, delta=DELTA
    )
    assert spent == pytest.approx(epsilon, rel=2e-4)


@pytest.mark.parametrize(
    ("epsilon", "rate", "steps"),
    [(0.522, 0.07, 200), (4.03, 0.07, 200), (0.01, 0.01, 1000), (50, 0.5, 3), (2, 1, 40)],
)
def test_calibration_spends_nearly_all_and_never_more(epsilon, rate, steps):
    run = {"sampling_rate": rate, "steps": steps, "delta": DELTA}
    spent = epsilon_spent(noise_multiplier=calibrate(epsilon=epsilon, **run), **run)
    assert 0.999 * epsilon <= spent <= epsilon


def test_no_steps_cost_nothing_and_no_noise_costs_everything():
    assert epsilon_spent(sampling_rate=0.1, noise_multiplier=1, steps=0, delta=DELTA) == 0
    assert epsilon_spent(sampling_rate=0.1, noise_multiplier=0, steps=1, delta=DELTA) == math.inf


@pytest.mark.parametrize(
    "bad",
    [{"epsilon": 0}, {"epsilon": math.nan}, {"delta": 0}, {"delta": 1}, {"sampling_rate": 2}],
)
@pytest.mark.parametrize("function", [calibrate, RenyiFilter.planned])
def test_bad_targets_are_refused(function, bad):
    with pytest.raises(InputError):
        function(**{"epsilon": 1, "delta": DELTA, "sampling_rate": 0.1, "steps": 5} | bad)


@pytest.mark.parametrize("rate", [0.01, 0.3, 1.0])
def test_the_filter_agrees_with_dp_accounting(rate):
    import dp_accounting as dp

    limit = RenyiFilter.planned(epsilon=2.0, delta=DELTA, sampling_rate=rate, steps=100)
    noise = limit.noise_for(limit.capacity, 100)
    step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
    reference = dp.rdp.RdpAccountant([limit.order]).compose(step, 100)
    assert reference.get_epsilon(DELTA) == pytest.approx(2.0, rel=1e-4)
    tight = calibrate(epsilon=2.0, delta=DELTA, sampling_rate=rate, steps=100)
    assert tight < noise < 1.2 * tight


def test_the_filter_stops_a_vehicle_whose_budget_is_spent():
    limit = RenyiFilter.planned(epsilon=1.0, delta=DELTA, sampling_rate=0.07, steps=10)
    with BudgetStore(None, capacity=limit.capacity, terms={}) as budget:
        costs = [limit.cost(limit.noise_for(limit.capacity * share)) for share in (0.5, 0.3, 0.2)]
        assert [budget.charge({0: cost}) for cost in costs] == [[0]] * 3
        assert budget.charge({0: limit.cost(50.0)}) == []


def test_the_simulators_calls_import_nothing_heavy():
    code = (
        "import sys, wayside.privacy.gaussian, wayside.privacy.classifier;"
        "print(sorted({'scipy', 'sklearn', 'dp_accounting', 'polars'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
