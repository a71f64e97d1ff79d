"""Zero-inflated and hurdle families, with offsets and at the ends of their ranges."""

import math

import numpy as np
import pytest
from scipy import stats
from support import native_likelihood, program

import suffice as sf


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "hurdle_poisson"])
def test_a_mixture_with_an_offset(rng, family):
    e = rng.choice([0.2, 1, 5], 2000)
    y = rng.poisson(e) * rng.binomial(1, 0.7, 2000)
    inflated, mass = family.startswith("zero"), stats.poisson.pmf(y, 1.1 * e)
    by_row = 0.3 * (y == 0) + 0.7 * (mass if inflated else (y > 0) * mass / -np.expm1(-1.1 * e))
    model, values = (
        sf.formula("y ~ offset(log(e))", family),
        {"Intercept": math.log(1.1), "zi" if inflated else "hu": 0.3},
    )
    cells = sf.collapse(model, {"y": y, "e": e})
    assert len(cells) == 4
    assert sf.log_likelihood(model, cells, values) == pytest.approx(np.log(by_row).sum(), rel=1e-12)


@pytest.mark.parametrize("strategy", ["exact", "rows"])
@pytest.mark.parametrize(
    "family", ["Poisson(", "ZeroInflatedPoisson(zero_prob=0, ", "HurdlePoisson(zero_prob=0.5, "]
)
def test_an_exposure_of_zero(family, strategy):
    model = sf.program(
        program("sample r <- Exponential(rate=1)", f"observe y : Row <- {family}rate=r * hours)")
    )
    value, gradient = native_likelihood(
        model, {"y": [0, 3], "hours": [0, 2.0]}, {"r": 1.5}, strategy
    )
    alone, slope = native_likelihood(model, {"y": [3], "hours": [2.0]}, {"r": 1.5}, strategy)
    assert value == pytest.approx(alone + math.log(0.5) * ("Hurdle" in family))
    assert gradient == pytest.approx(slope)
    with pytest.raises(sf.DataError, match=r'"hours".* 1 of 2 rows'):
        sf.collapse(model, {"y": [1, 3], "hours": [0, 2.0]}, strategy=strategy)


@pytest.mark.parametrize(
    "family",
    [
        "zero_inflated_poisson",
        "zero_inflated_negbinomial",
        "hurdle_poisson",
        "hurdle_negbinomial",
        "zero_inflated_binomial",
    ],
)
@pytest.mark.parametrize("logit", [-700, 700])
@pytest.mark.parametrize("eta", [-700, 0.5])
def test_mixtures_stay_finite_at_extreme_logits_and_rates(family, logit, eta):
    name = "zi" if family.startswith("zero") else "hu"
    model = sf.formula(
        f"y {'| trials(5)' * family.endswith('_binomial')} ~ 0 + x", family, **{name: "~ 1"}
    )
    values = {"x": eta, f"{name}_Intercept": logit} | ({"shape": 2} if "neg" in family else {})
    table = {"y": np.resize([0, 1, 4], 120), "x": np.linspace(0.99, 1, 120)}
    value, gradient = native_likelihood(model, table, values)
    assert np.isfinite([value, *gradient.values()]).all()
    assert value == pytest.approx(sf.log_likelihood(model, table, values))


def test_a_rate_of_exactly_zero():
    model = sf.program(program("sample r <- Exponential(rate=1)", "sample p <- Uniform(low=0, high=1)",
                               "observe y : Row <- ZeroInflatedPoisson(zero_prob=p, rate=r)"))  # fmt: skip
    value, gradient = native_likelihood(model, {"y": [0, 0]}, {"r": 0, "p": 0.25})
    assert (value, gradient["r"], gradient["p"]) == pytest.approx((0, -1.5, 0), abs=1e-12)
    assert sf.log_likelihood(model, {"y": [0, 1]}, {"r": 0, "p": 0.25}) == -math.inf


@pytest.mark.parametrize(
    ("family", "values", "zero"),
    [
        ("hurdle_gamma", {"shape": 2, "hu": 0.3}, 0.3),
        ("zero_inflated_beta", {"phi": 2, "zi": 0.3}, 0.3),
        ("zero_one_inflated_beta", {"phi": 2, "zoi": 0.3, "coi": 0.5}, 0.15),
        ("tweedie", {"phi": 2, "power": 1.5}, np.exp(-1)),
    ],
)
def test_a_limit_at_zero_takes_in_the_mass_there(family, values, zero):
    def scored(left, y):
        rows = {"y": y, "side": [0, -1][: len(y)], "entry": [0.0] * len(y)}
        model = sf.formula(f"{left} ~ 1", family)
        return sf.log_likelihood(model, rows, {"Intercept": 0, **values})

    for left, chance in {
        "y | cens(side)": zero,
        "y | cens(-side)": 1 - zero,
        "y | trunc(lb = 0)": zero,
        "y | trunc(lb = entry)": zero,
    }.items():
        assert scored(left, [0.5, 0.0]) - scored("y", [0.5]) == pytest.approx(np.log(chance))


@pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")
@pytest.mark.parametrize("family", ["beta", "gamma"])
def test_a_vague_prior_on_a_shape_can_be_predicted_from(family):
    rows = {"y": np.linspace(0.1, 0.9, 50)}
    fit = sf.fit("y ~ 1", rows, family=family, prior_only=True, seed=1)
    assert (fit.predict(rows, kind="predictive", draws=True) >= 0).all(axis=None)
