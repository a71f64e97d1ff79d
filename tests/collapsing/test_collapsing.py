"""Over random tables and formulas, every strategy gives SciPy's likelihood and its gradient."""

import math

import numpy as np
import pandas as pd
import pytest
from families.oracles import INVERSES, ORACLES, REGRESSIONS, USUAL, log_density
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import interpolate, special, stats
from support import native_likelihood, numeric_gradient

import suffice as sf
from suffice.families.registry import FAMILIES

# Each term's columns by label, written out by hand.
TERMS = {
    "x": lambda t: {"x": t.x},
    "log(z)": lambda t: {"log(z)": np.log(t.z)},
    "I(x^2)": lambda t: {"I(x^2)": t.x**2},
    "I(z > 2)": lambda t: {"I(z > 2)": t.z > 2},
    "qnorm(w)": lambda t: {"qnorm(w)": stats.norm.ppf(t.w)},
    "x:z": lambda t: {"x:z": t.x * t.z},
    "g": lambda t: {f"g[{k}]": t.g == k for k in "bc"},
    "factor(k)": lambda t: {"factor(k)[2]": t.k == 2},
    "h:w": lambda t: {f"h:w[{k}]": (t.h == k) * t.w for k in "uv"},
    "(1 | s)": lambda t: {f"1|s[{k}]": t.s == k for k in range(4)},
    "(0 + w | s)": lambda t: {f"w|s[{k}]": (t.s == k) * t.w for k in range(4)},
}


def random_table(rng, rows):
    def every(levels):
        return rng.permutation(np.resize(levels, rows))

    return pd.DataFrame(
        {
            **{
                "x": rng.uniform(-1, 1, rows).round(rng.choice([0, 5])),
                "w": rng.uniform(0, 1, rows),
            },
            **{"z": every([1.0, 1.5, 3.0]), "g": every(list("abc")), "h": every(list("uv"))},
            **{"k": every([1, 2]), "s": every(range(4)), "n": rng.integers(0, 9, rows)},
            **{"e": rng.uniform(0.95, 1.05, rows), "copies": rng.integers(1, 4, rows)},
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", REGRESSIONS)
@settings(max_examples=8)
@given(data=st.data())
def test_every_strategy_gives_the_row_likelihood_and_its_gradient(family, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    table, spec = random_table(rng, data.draw(st.integers(12, 90))), FAMILIES[family]
    offset, weighted = data.draw(st.booleans()), data.draw(st.booleans())
    values, sides, links, options = {}, {}, {}, {}
    for argument in spec.arguments:
        name, prefix = argument.name, "" if argument.name == "mu" else f"{argument.name}_"
        if name == "nu" or (prefix and data.draw(st.booleans())):
            values[name] = USUAL.get(name, 1.7)
            continue
        terms = data.draw(st.lists(st.sampled_from(list(TERMS)), max_size=4, unique=True))
        columns = {"Intercept": 1.0} | {k: v for t in terms for k, v in TERMS[t](table).items()}
        sides[name] = {
            prefix + label: np.asarray(column, float) for label, column in columns.items()
        }
        links[name] = data.draw(st.sampled_from(argument.links))
        # Small effects about this intercept keep every link inside its range.
        values |= {label: rng.uniform(-0.02, 0.02) for label in sides[name]}
        values[f"{prefix}Intercept"] = -0.7 if links[name] == "log" else 0.55
        values[f"{prefix}Intercept"] += argument.domain.low == 1
        side = " + ".join(["1", *terms, *["offset(log(e))"] * (offset and not prefix)])
        options |= {name: f"~ {side}", f"link_{name}": links[name]}
    additions = ["trials(n)"] * ("trials" in spec.additions) + ["weights(copies)"] * weighted
    text = f"y {'| ' * bool(additions)}{' + '.join(additions)} {options.pop('mu')}"
    model = sf.formula(text, family, options.pop("link_mu"), **options)

    def arguments(at):
        found = {a.name: at[a.name] for a in spec.arguments if a.name in at}
        for name, columns in sides.items():
            eta = sum(at[label] * column for label, column in columns.items())
            eta = eta + np.log(table.e.to_numpy()) * (offset and name == "mu")
            found[name] = INVERSES[links[name]](eta)
        return found

    oracle, trials = ORACLES[family], table.n.to_numpy()
    y = oracle.frozen(trials, **arguments(values)).rvs(len(table), random_state=rng)
    if oracle.response in ("share", "part"):  # A draw can round to 1.
        y = np.minimum(y, np.nextafter(1, 0))
    table["y"] = y = y * (rng.uniform(size=len(y)) < 0.7) if oracle.zeros else y

    def by_row(at):
        densities = oracle.log_density(y, trials=trials, **arguments(at))
        return math.fsum(densities * (table.copies if weighted else 1))

    sizes, slopes = [], numeric_gradient(by_row, values)
    for strategy in "exact", "counts", "rows":
        cells = sf.collapse(model, table, strategy=strategy)
        sizes.append(len(cells))
        assert sf.log_likelihood(model, cells, values) == pytest.approx(by_row(values), rel=1e-10)
        value, gradient = native_likelihood(model, cells, values)
        assert value == pytest.approx(by_row(values), rel=1e-10)
        assert gradient == pytest.approx(slopes, rel=1e-6, abs=1e-6)
    assert sizes[0] <= sizes[1] <= sizes[2] == len(table)


@pytest.mark.parametrize("strategy", ["exact", "counts", "rows"])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32), gap=st.sampled_from([0, 1, -2e9]))
def test_a_mean_of_1e9_with_an_sd_of_1(strategy, seed, gap):
    rng = np.random.default_rng(seed)
    table = random_table(rng, 300)
    mean = 1e9 + gap * (table.h == "v") + 0.5 * table.w
    table["y"] = rng.normal(mean, 1)
    model, values = sf.formula("y ~ h + w"), {"Intercept": 1e9, "h[v]": gap, "w": 0.5, "sigma": 1}
    cells, residuals = sf.collapse(model, table, strategy=strategy), table.y - mean
    # Doubles near 1e9 lie 1e-7 apart, which limits each row's residual on both sides.
    expected = math.fsum(stats.norm.logpdf(residuals))
    assert sf.log_likelihood(model, cells, values) == pytest.approx(expected, abs=2e-5)
    slopes = {"Intercept": residuals.sum(), "h[v]": residuals[table.h == "v"].sum()}
    slopes |= {"w": residuals @ table.w, "sigma": residuals @ residuals - 300}
    assert native_likelihood(model, cells, values)[1] == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("strategy", ["exact", "counts", "rows"])
@pytest.mark.parametrize("family", ["poisson", "negbinomial", "binomial"])
def test_counts_of_a_million(family, strategy):
    rng = np.random.default_rng(0)
    table = random_table(rng, 200).assign(n=3_000_000)
    values = {"Intercept": -0.7 if family == "binomial" else math.log(1e6), "h[v]": 0.1}
    extra = {"shape": 50.0} if family == "negbinomial" else {}
    inverse = special.expit if family == "binomial" else np.exp
    second = (table.h == "v").to_numpy()
    mu = inverse(values["Intercept"] + 0.1 * second)
    frozen = ORACLES[family].frozen(3_000_000, mu=mu, **extra)
    table["y"] = y = frozen.rvs(random_state=rng)
    model = sf.formula(f"y {'| trials(n)' * (family == 'binomial')} ~ h", family)
    cells = sf.collapse(model, table, strategy=strategy)
    # Each row's terms are near 1e7 and cancel, for SciPy too.
    expected = math.fsum(frozen.logpmf(y))
    assert sf.log_likelihood(model, cells, values | extra) == pytest.approx(expected, abs=1e-5)
    scores = (y - frozen.mean()) * (frozen.mean() / frozen.var() if extra else 1)
    gradient = native_likelihood(model, cells, values | extra)[1]
    assert [gradient["Intercept"], gradient["h[v]"]] == pytest.approx(
        [scores.sum(), scores[second].sum()], abs=1e-5
    )


TAILED = [name for name in REGRESSIONS if not ORACLES[name].zeros and name != "bernoulli"]


@pytest.mark.slow
@pytest.mark.parametrize("family", TAILED)
def test_censoring_and_truncation_follow_scipy(family):
    rng = np.random.default_rng(5)
    table, spec = random_table(rng, 40).assign(n=14), FAMILIES[family]
    values = {"Intercept": 0.2 if ORACLES[family].link == "logit" else 1.6, "x": 0.2}
    values |= {argument.name: USUAL.get(argument.name, 3.0) for argument in spec.arguments[1:]}

    def frozen(at):
        mu = INVERSES[ORACLES[family].link](at["Intercept"] + at["x"] * table.x.to_numpy())
        return ORACLES[family].frozen(14, mu=mu, **{a.name: at[a.name] for a in spec.arguments[1:]})

    low, high, end = (frozen(values).ppf(p) for p in (0.1, 0.95, 0.7))
    y = frozen(values).ppf(rng.uniform(0.15, 0.45, 40))
    code = np.resize([0, 1, -1, 2], 40)
    table = table.assign(y=y, c=code, end=np.where(code == 2, end, np.nan), low=low, high=high)
    trials = "trials(n) + " * ("trials" in spec.additions)
    model = sf.formula(f"y | {trials}cens(c, end) + trunc(lb = low, ub = high) ~ x", family)

    def by_row(at):
        d = frozen(at)
        below = d.cdf(low - 1 if hasattr(d, "pmf") else low)
        masses = [np.exp(log_density(d, y)), d.cdf(high) - d.cdf(y), d.cdf(end) - d.cdf(y)]
        chosen = np.choose(code % 4, [*masses, d.cdf(y) - below])
        return math.fsum(np.log(chosen / (d.cdf(high) - below)))

    assert sf.log_likelihood(model, table, values) == pytest.approx(by_row(values), rel=1e-10)
    value, gradient = native_likelihood(model, table, values)
    assert value == pytest.approx(by_row(values), rel=1e-10)
    assert gradient == pytest.approx(numeric_gradient(by_row, values), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "options", "cells", "rule"),
    [
        ("count ~ g + offset(log(w))", {"family": "poisson"}, 3, "Exposure"),
        ("count | rate(w) ~ g", {"family": "poisson"}, 3, "Exposure"),
        ("count ~ I(w > 0.5)", {"family": "poisson"}, 2, "Sufficient statistics"),
        ("count ~ g", {"family": "hurdle_poisson"}, 6, "Zero split"),
        ("I(count > 1) ~ g + h", {"family": "bernoulli"}, 6, "Sufficient statistics"),
        ("h ~ g", {"family": "bernoulli"}, 3, "Sufficient statistics"),
        ("w ~ g", {"family": "gamma"}, 3, "Sufficient statistics"),
        ("w ~ g * log(e) + x:e + (e | s)", {}, 12, "Co-moments"),
        ("w | precision(e) ~ x", {"family": "lognormal"}, 1, "Co-moments"),
        ("w ~ e + z", {"sigma": "~ z"}, 3, "Co-moments"),
        ("w ~ ns(e, df = 3) + poly(x, 2) + g", {}, 3, "A further pass"),
        ("count | weights(copies) ~ g", {"family": "poisson"}, 3, "Frequency weights"),
        ("pmin(w, 0.8) | cens(w > 0.8) ~ g", {}, 6, "Censoring"),
        ("k ~ g", {"family": "cumulative"}, 6, "Count of counts"),
    ],
)
def test_each_rule_leaves_the_fewest_cells(text, options, cells, rule):
    rng = np.random.default_rng(1)
    table = random_table(rng, 2000).assign(count=rng.poisson(1.5, 2000), x=rng.normal(size=2000))
    made = sf.collapse(text, table, **options)
    assert (len(made), len(made.to_pandas()), made.rows) == (cells, cells, 2000)
    assert rule in made.explain()


def test_explain_names_the_column_that_keeps_the_cells_many():
    table = random_table(np.random.default_rng(1), 500)
    text = sf.collapse("n ~ g + log(w)", table, family="poisson").explain()
    assert "w keeps the cells many: without it there would be 3." in text
    assert "one pass" in text


def test_a_term_learns_from_the_cells_when_its_column_is_a_key():
    table = random_table(np.random.default_rng(1), 500)
    assert "one pass" in sf.collapse("n ~ scale(z) + ns(w, 3)", table, family="poisson").explain()


def test_knots_are_exact_quantiles_of_a_long_column():
    rng = np.random.default_rng(2)
    table = {"x": np.sort(rng.lognormal(size=150_000)), "y": rng.normal(size=150_000)}
    (knots,) = sf.collapse("y ~ ns(x, df = 4)", table).learnt.values()
    assert knots == pytest.approx(np.quantile(table["x"], [0, 0.25, 0.5, 0.75, 1]), rel=1e-15)


def test_missing_values_are_dropped_and_reported_by_column():
    table = pd.DataFrame(
        {"y": [1, 2, None, 4, 5, 7], "x": [1, np.nan, np.nan, 2, 4, 1], "unused": None}
    )
    cells = sf.collapse("y ~ x", table)
    assert (cells.rows, cells.dropped, cells.dropped_by) == (4, 2, {"y": 1, "x": 2})


@pytest.mark.parametrize("filled", ["coalesce(x, 0)", "ifelse(is.na(x), 0, x)"])
@pytest.mark.parametrize("strategy", ["exact", "rows"])
def test_is_na_and_coalesce_see_a_missing_value(filled, strategy):
    table = {"y": np.array([1, 2, 3, 4]), "x": np.array([1, np.nan, np.nan, 2])}
    model = sf.formula(f"y ~ is.na(x) + {filled}", "poisson")
    cells = sf.collapse(model, table, strategy=strategy)
    got = sf.log_likelihood(model, cells, {"Intercept": 0, "is.na(x)": 0.5, filled: 0.2})
    assert got == pytest.approx(
        stats.poisson.logpmf(table["y"], np.exp([0.2, 0.5, 0.5, 0.4])).sum()
    )


def test_parts_of_a_date_and_conditions_on_it():
    when = pd.Series(pd.date_range("2023-12-20", periods=300, freq="31h"))
    table = pd.DataFrame({"when": when, "y": np.arange(300) % 5, "g": np.resize(list("abc"), 300)})
    parts = {
        "year": when.dt.year,
        "month": when.dt.month,
        "weekday": when.dt.day_of_week + 1,
        "hour": when.dt.hour,
    }
    values = {"Intercept": -2.0} | {f"{part}(when)": 0.001 * i for i, part in enumerate(parts, 1)}
    rate = np.exp(-2 + sum(values[f"{part}(when)"] * column for part, column in parts.items()))
    kept = (when >= "2024-02-01") & table.g.isin(["a", "c"])
    where = 'when >= "2024-02-01" & g %in% c("a", "c")'
    got = sf.log_likelihood(
        f"y ~ {' + '.join(list(values)[1:])}", table, values, where, family="poisson"
    )
    assert got == pytest.approx(stats.poisson.logpmf(table.y, rate)[kept].sum())


def test_known_standard_errors():
    table = {"y": np.array([1.0, 3, 2]), "sigma": np.array([0.5, 2, 1])}
    fixed = sf.log_likelihood("y | se(sigma) ~ 1", table, {"Intercept": 1.5})
    assert fixed == pytest.approx(stats.norm.logpdf(table["y"], 1.5, table["sigma"]).sum())
    added = sf.log_likelihood(
        "y | se(sigma, sigma = TRUE) ~ 1", table, {"Intercept": 1.5, "sigma": 2}
    )
    assert added == pytest.approx(
        stats.norm.logpdf(table["y"], 1.5, np.hypot(table["sigma"], 2)).sum()
    )


def test_a_spline_nests_no_guard_against_nan_inside_another():
    """An engine computes the argument of NULLIF twice, so nested ones double at each knot."""
    x = np.linspace(0, 1, 50)
    sql = sf.collapse("y ~ ns(x, df = 6)", {"x": x, "y": np.sin(9 * x)}).sql
    assert "NULLIF(CASE" not in sql


def test_the_pieces_of_a_tensor_product_are_put_together_over_several_batches():
    rng = np.random.default_rng(3)
    x, z, y = rng.uniform(-0.1, 1.1, (3, 70_000))
    term = "bs({}, knots = c(0.2, 0.5, 0.7), Boundary.knots = c(0, 1))".format
    knots = np.r_[[0] * 4, 0.2, 0.5, 0.7, [1] * 4]
    a, b = (interpolate.BSpline(knots, np.eye(7), 3)(v)[:, 1:] for v in (x, z))
    design = np.c_[(a[:, :, None] * b[:, None]).reshape(len(y), -1), np.ones(len(y))]
    cells = sf.collapse(f"y ~ {term('x')}:{term('z')}", {"x": x, "z": z, "y": y})
    (held,) = cells.moments.values()
    assert held.root[0, -1, -1] ** 2 == pytest.approx(np.linalg.lstsq(design, y)[1][0], rel=1e-11)
    assert "0.7" not in cells.sql
