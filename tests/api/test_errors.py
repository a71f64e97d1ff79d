"""Bad input gets an error that names the cause and the way out."""

import re

import numpy as np
import pandas as pd
import pytest
from support import assert_converged

import suffice as sf
from suffice.inference.binding import joint_prior
from suffice.scanning.reduction import collapse

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "visits": RNG.poisson(2, 60),
        "x": RNG.normal(size=60),
        "dose": np.resize([0, 1, 2], 60),
        "group": np.resize(list("abcd"), 60),
        "same": "only",
        "nothing": np.nan,
        "when": pd.date_range("2024-01-01", periods=60),
    }
).assign(twice=lambda t: 2 * t.x + 1, odd=lambda t: t.visits.where(t.index != 4, -1))


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("y ~ x + * z", 8),
        ("y ~ (x + z", 10),
        ("y ~ a b", 6),
        ("y ~ x$z", 5),
        ("y ~ `x", 4),
        ("y ~", 3),
    ],
)
def test_a_syntax_error_has_a_caret_under_its_place(text, column):
    with pytest.raises(sf.ModelError, match="syntax error") as caught:
        sf.formula(text)
    assert str(caught.value).splitlines()[-2:] == [f"    {text}", f"    {' ' * column}^"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("visits", {}, "a tilde"),
        ("~ x", {}, "needs a response"),
        ("visits ~ x^2", {}, r"I\(x\^2\)"),
        ("visits ~ x + 2", {}, r"inside I\(\)"),
        ("visits ~ x > 1", {}, r"inside I\(\)"),
        ("visits ~ x + 1 | group", {}, "brackets"),
        ("visits ~ lgo(x)", {}, '"log"'),
        ("visits ~ log(x, 2, 3)", {}, "nothing more"),
        ("visits ~ 0", {"family": "poisson"}, "no parameter"),
        ("visits ~ Dose", {}, 'no column "Dose". Did you mean "dose"'),
        ("visits ~ x", {"family": "poison"}, 'Did you mean "poisson"'),
        ("visits ~ x", {"family": "poisson", "link": "logit"}, "Its links are log, identity"),
        ("visits ~ x", {"family": "poisson", "sigma": "~ x"}, "has no sigma"),
        ("visits ~ x", {"sigma": "x"}, 'sigma="~ x"'),
        ("visits ~ x", {"sigma": -1}, "positive"),
        ("visits | se(dose + 1, sigma = no) ~ x", {}, "no must be a fixed number"),
        ("visits ~ x", {"prior": {}}, 'Did you mean "priors"'),
        ("visits ~ x", {"iter": 2000}, "warmup= and draws="),
        ("visits ~ x", {"weights": "dose"}, r"precision\(w\)"),
        ("visits ~ x", {"family": "poisson('sqrt')"}, 'link="sqrt"'),
        ("visits ~ x", {"sigma": np.int64(-1)}, "positive"),
        ("visits ~ relevel(factor(dose), 2)", {}, 'position.*ref = "2"'),
        ("visits ~ (1 | group) + (x | group)", {}, r"\(0 \+ x \| g\)"),
        ("visits ~ x", {"family": "binomial"}, r"trials\(n\)"),
        ("visits | trials(9) ~ x", {"family": "poisson"}, "no meaning for poisson"),
        ("visits ~ dose", {"priors": {"dos": "flat"}}, 'Did you mean "dose"'),
        ("visits ~ group", {"priors": {"group[a]": "flat"}}, r'Did you mean "group\[.\]"'),
        ("visits ~ 0 + group", {"priors": {"Intercept": "flat"}}, "cannot take a prior"),
        ("visits ~ x", {"priors": {"sd": "flat"}}, "cannot take a prior"),
        ("visits ~ x", {"priors": {"x": "nromal(0, 1)"}}, 'Did you mean "normal"'),
        ("visits ~ x", {"priors": {"x": "normal(0)"}}, "loc and scale"),
        ("visits ~ x", {"priors": {"x": "normal(0, -1)"}}, "positive"),
        ("visits ~ x", {"priors": {"x": "uniform(2, 1)"}}, "upper bound above"),
        ("visits ~ x", {"priors": {"x": "lkj(2)"}}, "correlations take lkj"),
        ("visits ~ x", {"priors": {"sigma": "uniform(-2, -1)"}}, "no mass"),
        ("visits ~ x", {"method": "vi"}, '"svi"'),
        ("visits ~ x", {"strategy": "fast"}, '"exact"'),
        ("visits ~ x", {"chains": 0}, "chains must be"),
        ("visits ~ x", {"target_accept": 80}, "between 0 and 1"),
        ("visits ~ x", {"steps": 10}, 'only to method="svi"'),
        ("visits ~ x", {"where": "dose = 1"}, "write =="),
        ("visits ~ x", {"where": "dose"}, "must be a condition"),
        ("visits ~ x", {"where": "group == 1"}, "mixes text with a number"),
        ("visits ~ log(group)", {}, "group is text"),
        ("visits ~ when", {}, r"year\(when\)"),
        ("visits ~ hsgp(x)", {}, r"hsgp\(\) is not supported.*gp\("),
        ("visits ~ s(x):group", {}, r"s\(\) must be a term of its own"),
        ("visits | mi() ~ x", {}, r"mi\(\) is not supported.*coalesce"),
        ("bf(visits ~ x)", {}, "One text holds one formula"),
        ("visits ~ cs(x)", {}, "sratio.*alone, as x"),
        ("dose ~ cs(x)", {"family": "cumulative"}, "cross.*sratio"),
        ("dose ~ cs(x):group", {"family": "acat"}, r"cs\(\) must be a term of its own"),
        ("dose | cens(0) ~ x", {"family": "sratio"}, "no meaning for sratio"),
        ("cbind(dose, visits, odd) ~ x", {"family": "binomial"}, "multinomial"),
        ("visits ~ ar(p = 1)", {}, r"ar\(\) is not supported.*lagged"),
        ("visits ~ (1 |p + q| group)", {}, "between the bars comes a short name"),
        ("visits ~ (1 | group) + (1 | dose)", {"method": "laplace"}, "group effects"),
    ],
)
def test_a_faulty_model(text, options, message):
    with pytest.raises(sf.ModelError, match=message):
        sf.fit(text, TABLE, **options)


@pytest.mark.parametrize(
    ("theirs", "ours", "family"),
    [
        ("p(dose, 2) ~ S(group) + x", "dose | trials(2) ~ C(group, sum) + x", "binomial"),
        ("prop(dose, visits + 2) | weights(dose) ~ 1", "dose | trials(visits + 2) + weights(dose) ~ 1", "binomial"),
        ("censored(x, dose > 1) ~ T(group, 'b')", "x | cens(dose > 1) ~ relevel(factor(group), 'b')", "gaussian"),
        ("censored(x, x + 1, dose) ~ 1", "x | cens(dose, x + 1) ~ 1", "gaussian"),
        ("truncated(x, ub=9) ~ np.log1p(dose)", "x | trunc(ub = 9) ~ log1p(dose)", "gaussian"),
        ("group['a'] ~ {x * 2} + I(same == '[{x}]')", "I(group == 'a') ~ I(x * 2) + I(same == '[{x}]')", "bernoulli"),
        ("group[b] ~ center(x)", "I(group == 'b') ~ scale(x, scale = FALSE)", "bernoulli"),
        ("visits ~ hsgp(x, m=8, c=2, cov='Matern52', by=group)", 'visits ~ gp(x, k = 8, c = 2, by = group, cov = "matern52")', "poisson"),
        ("visits ~ hsgp(x, dose, m=[4, 5], c=2, iso=False)", "visits ~ gp(x, dose, k = 5, c = 2, iso = FALSE)", "poisson"),
        ("visits | mi() ~ mi(x):dose", "visits ~ (is.na(x) + coalesce(x, 0)):dose", "gaussian"),
        ("x | mi(dose) ~ 1", "x | se(dose, sigma = TRUE) ~ 1", "gaussian"),
        ("x ~ arma(time = visits, gr = group, p = 1, q = 1)", "x ~ (1 | ar1(visits)) + (1 | group)", "gaussian"),
        ("Surv(exp(x), dose > 0) ~ group", "exp(x) | cens(!(dose > 0)) ~ group", "weibull"),
    ],
)  # fmt: skip
def test_another_spelling_gets_its_rewrite(theirs, ours, family):
    with pytest.raises(sf.ModelError) as raised:
        sf.formula(theirs, family)
    assert str(raised.value).endswith(f"\nWrite: {ours}")
    assert len(sf.collapse(ours, TABLE, family=family))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "negativebinomial"}, 'Write family="negbinomial".'),
        ({"family": "zero_inflated_negativebinomial"}, 'Write family="zero_inflated_negbinomial".'),
        ({"family": "wald"}, 'Write family="inverse.gaussian".'),
        ({"family": "Gamma(link = 'inverse')"}, 'Write family="gamma", link="inverse".'),
        ({"family": "dirichlet"}, 'use "multinomial"'),
        ({"family": "custom_family('mine')"}, "QVR program"),
        ({"stanvars": "real f();"}, "to_stan()"),
        ({"family": "negbinomial", "alpha": "alpha ~ group"}, 'Write shape="~ group".'),
        ({"family": "negbinomial", "priors": {"alpha": "flat"}}, 'Write "shape".'),
        ({"family": "zero_inflated_poisson", "psi": 0.8}, "Write zi=0.2."),
        ({"family": "hurdle_poisson", "psi": "~ x"}, 'Write hu="~ x". It is 1 - psi'),
        ({"family": "hurdle_poisson", "hu": "~ x", "priors": {"psi_x": "flat"}}, 'Write "hu_x".'),
        ({"sigma": "~ S(group)"}, "Write: ~ C(group, sum)"),
        ({"family": "tweedie", "power": 2}, "strictly between 1 and 2"),
        ({"family": "acat", "disc": "~ 1"}, "no intercept to estimate"),
        ({"family": "multinomial"}, "cbind(a, b, c) | trials(n)"),
    ],
)
def test_another_option_gets_its_rewrite(options, message):
    with pytest.raises(sf.ModelError, match=re.escape(message)):
        sf.fit("visits ~ x", TABLE, **options)


@pytest.mark.parametrize("family", ["mixture(poisson, poisson)", "mixture(gaussian, nmix = 3)"])
def test_a_mixture_gets_its_program(family):
    with pytest.raises(sf.ModelError) as raised:
        sf.formula("visits ~ 1", family)
    assert len(sf.collapse(sf.program(str(raised.value).partition("\n")[2]), TABLE)) > 1


@pytest.mark.parametrize("strategy", ["exact", "rows"])
@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("odd ~ x", {"family": "poisson"}, 'counts.*"odd".* 1 of 60 rows, such as -1.*where='),
        ("x ~ 1", {"family": "negbinomial"}, 'counts.*"x".* 60 of 60'),
        ("visits ~ x", {"family": "gamma"}, "positive.*such as 0"),
        ("odd ~ x", {"family": "lognormal"}, 'positive.*"odd"'),
        ("odd ~ x", {"family": "hurdle_gamma"}, "zeros or positive.*such as -1"),
        ("visits ~ x", {"family": "bernoulli"}, "two values"),
        ("same ~ x", {"family": "bernoulli"}, "two values.*only only"),
        ("visits | trials(dose) ~ x", {"family": "binomial"}, "no more successes than trials"),
        ("visits | trunc(ub = 2) ~ x", {}, "upper bound"),
        ("visits | cens(dose) ~ x", {}, r"such as 2.*cens\(c, y2\)"),
        ("visits | se(dose) ~ x", {}, r"se\(\) needs positive"),
        ("group ~ x", {"family": "cumulative"}, "order of the categories"),
        ("visits ~ log(dose)", {}, r"finite.*log\(dose\).* 20 of 60 rows, such as -inf"),
        ("visits ~ log(dose)", {"family": "poisson"}, r"finite.*log\(dose\).* 20 of 60"),
        ("visits ~ offset(log(dose))", {"family": "poisson"}, r"finite.*log\(dose\)"),
        ("visits ~ I(sqrt(x) > 1)", {"family": "poisson"}, r"finite.*sqrt\(x\)"),
        ("visits ~ scale(1 / dose)", {}, r"finite"),
        ("log(visits) ~ x", {}, r"finite.*log\(visits\)"),
        ("I(1e200 * x) ~ 1", {"strategy": "exact"}, "overflow"),
        ("visits ~ x", {"where": "dose > 5"}, "no rows are left.*dose > 5"),
        ("visits ~ poly(x, 2)", {"where": "dose > 5"}, "no rows are left"),
        ("visits ~ nothing", {}, r"no rows are left.*nothing \(60 rows\)"),
        ("visits ~ same", {}, 'same has only one level, "only"'),
        ("visits ~ group", {"where": 'group == "a"'}, "group has only one level"),
        ("visits ~ (1 | same)", {}, "same has only one level"),
        ("visits ~ poly(dose, 3)", {}, "distinct values"),
        ("visits ~ relevel(group, 'z')", {}, 'no rows at the level "z"'),
        ("visits ~ x + twice", {"priors": {"b": "flat"}}, "x and twice.*not identified"),
        (
            "I(x > 0) ~ x",
            {"family": "bernoulli", "priors": {"b": "flat"}},
            "separation: x.*not identified",
        ),
        (
            "I(group == 'b' | x > 0) ~ group",
            {"family": "bernoulli", "priors": {"b": "flat"}},
            "group = b.*not identified",
        ),
    ],
)
def test_faulty_data(text, options, message, strategy):
    with pytest.raises(sf.DataError, match=message):
        sf.fit(text, TABLE, **{"strategy": strategy} | options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("absent.parquet", 'no file "absent.parquet"'),
        ([1, 2, 3], "cannot be a list"),
        ({"y": [1, 2], "x": [1]}, "equally long"),
        ({"y": [1, 2], "x": [1, "a"]}, 'column "x"'),
        ({"y": [1, 2], "x": [1, np.inf]}, 'finite.*"x"'),
        (TABLE.rename(columns={"visits": "y"})[:0], "empty"),
    ],
)
def test_unreadable_data(data, message):
    with pytest.raises(sf.DataError, match=message):
        sf.fit("y ~ x", data)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"Intercept": 0, "sigma": 1}, "have none: x"),
        ({"Intercept": 0, "X": 1, "sigma": 1}, 'Did you mean "x"'),
        ({"Intercept": 0, "x": "one", "sigma": 1}, "must be a number"),
        ({"Intercept": 0, "x": 1, "sigma": -1}, "outside its range"),
    ],
)
def test_faulty_values(values, message):
    with pytest.raises(sf.ModelError, match=message):
        sf.log_likelihood("visits ~ x", TABLE, values)


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ("visits ~ x + twice + dose", {}, "Collinear terms: one of x and twice is"),
        ("visits ~ x + twice", {"family": "poisson", "priors": {"x": "flat"}}, "Collinear"),
        (
            "visits ~ group * factor(dose)",
            {"where": 'group != "b" | dose != 1'},
            r"group:factor\(dose\)\[b, 1\]: an empty interaction",
        ),
        ("I(x > 0) ~ x", {"family": "bernoulli"}, "Perfect separation: x"),
        ("I(x > dose) ~ x + dose", {"family": "bernoulli"}, "Perfect separation: x and dose"),
    ],
)
def test_what_only_the_priors_identify_is_named(text, options, note):
    fit = sf.fit(text, TABLE, seed=1, **options)
    assert re.search(f"Note: .*{note}.*priors still identify", str(fit))
    assert_converged(fit)


@pytest.mark.parametrize(
    ("text", "family", "kept"),
    [
        ("visits ~ log(x)", "gaussian", TABLE.x > 0),
        ("visits ~ I(1 / dose)", "gaussian", TABLE.dose != 0),
        ("I(odd / 2) ~ 1", "poisson", (TABLE.odd >= 0) & (TABLE.odd % 2 == 0)),
        ("visits | trials(dose) ~ 1", "binomial", TABLE.visits <= TABLE.dose),
    ],
)
def test_the_where_that_an_error_offers_keeps_the_sound_rows(text, family, kept):
    with pytest.raises(sf.DataError) as caught:
        sf.collapse(text, TABLE, family=family)
    where = re.search("where='(.*)'", str(caught.value))[1]
    assert sf.collapse(text, TABLE, where, family=family).rows == kept.sum()


def test_a_group_with_a_level_for_each_row_is_named():
    with pytest.warns(sf.SufficeWarning):
        fit = sf.fit("x ~ (1 | when)", TABLE[:12], chains=1, draws=20, warmup=20, seed=1)
    assert "Each level of when has one row" in fit.notes[0]


def test_a_sound_model_has_no_notes():
    assert not sf.fit("I(visits > 1) ~ x + group", TABLE, family="bernoulli", seed=1).notes


@pytest.mark.parametrize(
    "name",
    [
        'a"b',
        "it's",
        "x; DROP TABLE t; --",
        "年齢",
        "<b>größe</b>",
        "a/b",
        "chain",
        "n",
        "key_0",
        "sum_0",
        "t",
        "उम्र",
        "%2F",
        "a`b",
        "back\\slash",
    ],
)
def test_any_name_or_level_just_works(name):
    from urllib.parse import unquote

    levels, spelt = [f"{name}1", f"{name}2"], name.replace("\\", "\\\\").replace("`", "\\`")
    table = {"y": TABLE.visits, name: np.resize(levels, 60)}
    where = f"""`{spelt}` != '{spelt.replace("'", "\\'")}'"""
    fit = sf.fit(
        f"y ~ `{spelt}`",
        table,
        family="poisson",
        where=where,
        priors={name: "normal(0, 1)"},
        seed=1,
        draws=50,
    )
    assert list(fit.summary().index) == ["Intercept", f"{name}[{name}2]"]
    assert sorted(map(unquote, fit.idata["posterior"].data_vars)) == sorted(["Intercept", name])
    assert "<b>" not in fit._repr_html_()


def test_names_in_any_script_need_no_backticks():
    table = {"वज़न": TABLE.x, "größe.2": TABLE.dose}
    assert len(sf.collapse("वज़न ~ factor(größe.2)", table)) == 3


def test_a_column_called_like_a_parameter():
    with pytest.raises(sf.ModelError, match=r"I\(sigma\)"):
        sf.fit("visits ~ sigma", TABLE.rename(columns={"x": "sigma"}))


@pytest.mark.parametrize("separated", [False, True])
def test_separation_is_found_among_many_columns(separated):
    rng = np.random.default_rng(0)
    table = {"g": np.arange(20_000) % 150, "x": rng.normal(size=20_000)}
    table["z"] = rng.normal(size=20_000)
    noise = rng.logistic(size=20_000) * (not separated)
    table["y"] = 1 * (table["x"] + table["z"] + noise > 0)
    model = sf.formula("y ~ factor(g) + x + z", "bernoulli")
    notes = joint_prior(collapse(model, table, None, "rows").layout).notes
    assert any("Perfect separation" in note for note in notes) == separated
