import math

import numpy as np
import pytest
import xarray as xr
from scipy import optimize

import bwcro_jax as bw


def least(function, high):
    return optimize.minimize_scalar(function, bounds=(1e-9, high), options={"xatol": 1e-9}).fun


@pytest.mark.parametrize(("horizon", "cost", "arms"), [(1000, 1, 7), (10**6, 0.1, 50)])
def test_the_lower_bound_is_the_proofs_expression_at_its_best_number_of_labels(horizon, cost, arms):
    bias = (cost / horizon) ** (1 / 3)
    stake = (arms - 6) * horizon * bias / (2 * arms)
    expected = least(lambda n: stake * (1 / 3 - bias * math.sqrt(n)) + cost * n, horizon)
    assert bw.theory.lower_bound(horizon, cost, arms) == pytest.approx(expected)


def test_the_lower_bound_says_nothing_up_to_six_arms():
    assert bw.theory.lower_bound(1000, 1, [2, 3, 4, 5, 6]).tolist() == [0] * 5


@pytest.mark.parametrize("cost", [0, 0.001, 1, 100])
def test_fixed_n_bound_is_the_best_of_any_number_of_labels(cost):
    constant = 8 * math.sqrt(3 * math.log(3 * 10_000 / 0.1))
    expected = least(lambda n: cost * n + 10_000 * constant / math.sqrt(n), 10_000)
    assert bw.theory.fixed_n_bound(10_000, cost, arms=3, delta=0.1) == pytest.approx(expected)


def test_wiw_bound_adds_the_labelling_phase_and_the_commitment():
    # δ makes ln(kT/δ) = 16, so that w = (4·8·16/10⁶)^(1/3) = 0.08 and an arm needs 4·16/w² labels.
    found = bw.theory.wiw_bound(10**6, 8, 2, 2e6 * math.exp(-16), "appendix")
    assert found == pytest.approx((1 + 8) * 2 * 2 * 10_000 + 0.08 * 10**6)
    assert bw.theory.wiw_bound(1000, 0) == 1000


def test_bounds_broadcast_coordinates_by_name():
    grid = xr.Dataset(coords={"horizon": [10**3, 10**9], "cost": [1.0, 2.0, 3.0]})
    for bound in (bw.theory.lower_bound, bw.theory.wiw_bound, bw.theory.fixed_n_bound):
        found = bound(grid.horizon, grid.cost, 10).sel(horizon=10**9, cost=2)
        assert float(found) == pytest.approx(bound(1e9, 2, 10))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bw.theory.lower_bound(10, 11, 7), "exceeds the horizon"),
        (lambda: bw.theory.lower_bound(10, -1, 7), "cost"),
        (lambda: bw.theory.worst_case_gap("long", 1), "horizon"),
        (lambda: bw.theory.wiw_bound(math.nan, 1), "horizon"),
        (lambda: bw.theory.wiw_bound(10, 1, delta=2), "delta"),
        (lambda: bw.theory.wiw_bound(10, 1, constants="apendix"), "did you mean 'appendix'"),
        (lambda: bw.theory.fixed_n_bound(10, 1, K=0), "K"),
        (lambda: bw.theory.exponents(power_law(), horizon=100, cost=1), "two values"),
        (lambda: bw.theory.exponents(power_law().isel(trial=[0])), "two trials"),
        (lambda: bw.theory.exponents(power_law().assign_coords(cost=[0.0, 1.0])), "cost = 0"),
        (lambda: bw.theory.exponents(power_law(), over=None), "one value of gap"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(bw.InputError, match=cause):
        call()


def power_law(noise=0.0, trials=400):
    """The worst gap, which is a different one at each horizon, has regret T^0.6·c^0.25."""
    coords = {"policy": ["p"], "horizon": [100, 10_000], "cost": [1.0, 10.0], "gap": [0.1, 0.2]}
    x = xr.Dataset(coords=coords | {"trial": np.arange(trials)})
    draws = np.random.default_rng(0).normal(1, noise, list(x.sizes.values()))
    share = xr.where((x.horizon == 100) == (x.gap == 0.1), 1, 1 / x.cost / 2)
    regret = xr.DataArray(draws, x.coords, x.sizes) * x.horizon**0.6 * x.cost**0.25 * share
    return xr.Dataset({"regret": regret})


def test_exponents_are_those_of_the_worst_case():
    fitted = bw.theory.exponents(power_law()).loc["p"]
    assert fitted.exponent.to_dict() == pytest.approx({"horizon": 0.6, "cost": 0.25})
    assert fitted.theory.tolist() == [2 / 3, 1 / 3]
    assert bw.theory.exponents(power_law(), cost=10).exponent.tolist() == pytest.approx([0.6])


def test_the_interval_of_an_exponent_is_as_wide_as_its_noise():
    fitted = bw.theory.exponents(power_law(noise=0.2)).loc["p"]
    # A slope is the difference of two pairs of logs, each log with a standard error of 0.2/√400.
    widths = 2 * 1.96 * 0.01 / np.log([100, 10])
    assert (fitted.high - fitted.low).tolist() == pytest.approx(widths, rel=0.12)
