"""The Stan export, as stanc reads it and as CmdStan runs it."""

import inspect
import json
import re
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import CASES, table
from numpy.testing import assert_allclose
from scipy import stats
from stan.cmdstan import Executable, translate
from support import program
from typer.testing import CliRunner

import suffice as sf
from suffice.cli import make_app
from suffice.families.registry import FAMILIES, PRIORS, PROGRAM_FAMILIES
from suffice.stan.export import StanProgram

compiled = pytest.mark.xdist_group("cmdstan")
SCIPY = {
    "student_t": stats.t,
    "normal": stats.norm,
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "beta": stats.beta,
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "inv_gamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "lkj": lambda shape: stats.beta(shape, shape, -1, 2),  # Of one correlation.
}
# Each observe brings in other operations, since one long program builds faster than many.
MEDLEY = program(
    "sample a <- Normal(loc=0.0, scale=2.0)",
    "sample s <- Gamma(concentration=2.0, rate=3.0)",
    "sample v : K <- Normal(loc=a, scale=s)",
    "sample mix <- Dirichlet(concentration=[1.0, 4.0, 0.5])",
    "score pull = -a * a",
    "observe size : Row <- Gamma(concentration=s, rate=exp(v[k]))",
    "observe e : Row <- Exponential(rate=s * mix[k])",
    "observe share : Row <- Beta(concentration1=s, concentration0=softplus(v[k]))",
    "observe hits : Row <- BetaBinomial(total_count=n, concentration1=s, concentration0=exp(a))",
    "observe few : Row <- Binomial(total_count=n, probs=mix[k])",
    "observe sparse : Row <- NegativeBinomial(total_count=30 * s, logits=a - 3)",
    "observe grade : Row <- Categorical(logits=v * a)",
    "observe x : Row <- TruncatedNormal(mu=a, sigma=s + 1, low=-9.0, high=9.0)",
    "marginalize z : K <- Categorical(probs=mix) [over=G]\n"
    "    observe real : Row <- Normal(loc=v[z] * s, scale=s) [via=site]",
    objects="object K : FinSet 3\nobject G : FinSet 8",
)
MODELS = {
    "poisson": CASES["poisson"].model,
    "gaussian": sf.formula("real | weights(w) ~ g + x + log(e)", priors={"g[c]": "exponential(2)"}),
    "zip": CASES["zip program"].model,
    "logit": sf.formula("yes ~ g + x + (1 + x | site) + (1 | other)", "bernoulli", priors={"cor": "lkj(2)"}),
    "censored": sf.formula("count | cens(over) + trunc(ub = 90) ~ 0 + g", "negbinomial", priors=dict.fromkeys(["b", "shape"], "normal(0, 2)")),
    "medley": sf.program(MEDLEY),
    "terms": sf.formula(
        'real ~ C(g, sum) + x + e + mo(k) + (1 |p| gr(site, dist = "student"))', sigma='~ (1 |p| gr(site, dist = "student"))', center=False,
        priors={"C(g, sum)[a]": "constant(0.5)", "x": "normal(1, 2) T[0, ]", "e": "constant(-1)", "simo": "dirichlet(2, 3)", "cor": "lkj(2)"},
    ),
    "tweedie": sf.formula("spend | precision(e) ~ g", "tweedie"),
    "prior": sf.formula("real ~ x", center=False, priors={"x": "normal(1, 0.2)"}),
}  # fmt: skip
# Each is exported twice, and without its likelihood the second time.
JOINT = {
    "rescor": sf.joint("real ~ g + x", sf.formula("log(size) ~ a * exp(b * x)", nl=True, a="~ g", b="~ 1", priors={"a_b": "normal(0, 1)", "b_b": "normal(0, 1)"}), rescor=True),
    "cox": sf.joint(
        sf.formula("I(size + e) | cens(over) + trunc(lb = e) + bhaz(gr = other, df = 3) ~ tve(x, df = 2)", "cox"),
        sf.formula("count ~ mo(k):g + s(x, k = 4) + (1 | mm(site, w)) + (1 | ar1(k))", "poisson"),
    ),
}  # fmt: skip
SERIES = sf.formula("real ~ 0 + (1 | ar1(201 * w)) + (1 | rw1(201 * w))", sigma=1, priors={"sd": "constant(1)", "ar1(201 * w)_rho": "constant(0.5)"})  # fmt: skip
PASTED = """
data { vector[4] x; }
parameters { real mu; real<lower=0> sigma; }
model {
  target += sufficient_normal_lpdf(sum(x) | dot_self(x), 4, mu, sigma);
  target += sufficient_poisson_lpdf(sum(x) | sum(lgamma(x + 1)), 4, sigma);
  target += sufficient_multi_normal_lpdf([0.5, 5.5]' | [[0.5, 1.5], [1.5, 4.5]], 2, [mu, 1]', [[sigma, 0], [mu, 2]]);
}
"""


def command(*words):
    return CliRunner().invoke(make_app(), list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def exports():
    alone = {"prior": MODELS["prior"], "series": SERIES} | {
        f"{k}_prior": x for k, x in JOINT.items()
    }
    return {name: sf.to_stan(model, table(), prior_only=name in alone) for name, model in (MODELS | JOINT | alone).items()}  # fmt: skip


@pytest.fixture(scope="module")
def stan(exports, tmp_path_factory):
    own = StanProgram(command("stan", "--functions") + PASTED, {"x": [1, 0, 4, 7]}, {}, {})
    return Executable(tmp_path_factory.mktemp("stan"), exports | {"pasted": own})


def by_label(export, row):
    return {label: row[re.sub(r"[\[,]", ".", x).rstrip("]")] for label, x in export.labels.items()}


@cache
def printed_priors(model):
    return sf.fit(model, table(), chains=1, draws=4, warmup=4, seed=1).priors


def formula_prior(model, p):
    """From the priors that a fit prints, with the intercept centred as brms centres it."""
    t, priors = table(), printed_priors(model)
    columns = {"g[b]": t["g"] == "b", "g[c]": t["g"] == "c", "x": t["x"], "log(e)": np.log(t["e"])}
    stated = re.search(r"(?:weights|precision)\((\w+)", model.describe())
    weights = t[stated[1]] if stated else None
    shift = sum(p.get(label, 0) * np.average(x, weights=weights) for label, x in columns.items())
    total = 0.0
    for label, text in priors.items():
        name, arguments = re.fullmatch(r"(\w+)\((.*)\)", text).groups()
        law = SCIPY[name](*map(float, arguments.split(",")))
        total += law.logpdf(p[label] + shift * (label == "Intercept"))
    return total


def logit_prior(model, p):
    sds, cor = np.array([p["1|site_sigma"], p["x|site_sigma"]]), p["site_cor[Intercept, x]"]
    covariance = np.outer(sds, sds) * [[1, cor], [cor, 1]]
    sites = [[p[f"1|site[{k}]"], p[f"x|site[{k}]"]] for k in range(8)]
    total = stats.multivariate_normal(cov=covariance).logpdf(sites).sum()
    total += 8 * np.linalg.slogdet(covariance)[1] / 2  # Stan samples the normals behind them.
    others = [p["1|other[north]"], p["1|other[south]"]]
    return total + stats.norm(0, p["1|other_sigma"]).logpdf(others).sum() + formula_prior(model, p)


def medley_prior(_, p):
    v, mix = ([p[f"{name}[{k}]"] for k in range(3)] for name in ("v", "mix"))
    total = stats.norm(0, 2).logpdf(p["a"]) + stats.gamma(2, scale=1 / 3).logpdf(p["s"])
    total += stats.norm(p["a"], p["s"]).logpdf(v).sum() + stats.dirichlet([1, 4, 0.5]).logpdf(mix)
    return total - p["a"] ** 2


def terms_prior(model, p):
    sds, cor = np.array([p["1|site_sigma"], p["sigma_1|site_sigma"]]), p["site_cor[Intercept, sigma_Intercept]"]  # fmt: skip
    shape = np.outer(sds, sds) * [[1, cor], [cor, 1]]
    sites = [[p[f"1|site[{k}]"], p[f"sigma_1|site[{k}]"]] for k in range(8)]
    total = stats.multivariate_t(shape=shape, df=p["site_df"]).logpdf(sites).sum()
    total += 8 * np.linalg.slogdet(shape)[1] / 2 + stats.beta(2, 3).logpdf(p["mo(k)_simo[1]"])
    assert p["x"] > 0 and "e" not in p and "C(g, sum)[a]" not in p
    return total + uncentred_prior(model, p)


def uncentred_prior(model, p):
    found = {label: re.match(r"(\w+)\((.*)\)", text).groups() for label, text in printed_priors(model).items()}  # fmt: skip
    return sum(
        SCIPY[name](*map(float, arguments.split(","))).logpdf(p[label])
        for label, (name, arguments) in found.items()
        if name != "dirichlet"
    )


def normal_prior(_, p):
    return stats.norm(0, 2).logpdf(list(p.values())).sum()


LOG_PRIORS = {
    "zip": normal_prior,
    "censored": normal_prior,
    "logit": logit_prior,
    "medley": medley_prior,
    "terms": terms_prior,
    "prior": uncentred_prior,
}


@pytest.mark.slow
@compiled
@pytest.mark.parametrize("name", MODELS)
def test_the_log_density_differs_from_ours_by_a_constant(name, exports, stan):
    model, theirs, ours = MODELS[name], [], []
    for seed in range(3):
        point, found = stan.at_random(name, seed)
        assert np.isfinite(found).all()
        p = by_label(exports[name], point)
        theirs.append(found["lp__"])
        ours.append(
            (name != "prior") * sf.log_likelihood(model, table(), p)
            + LOG_PRIORS.get(name, formula_prior)(model, p)
        )
    assert all(abs(a - b) > 0.1 for a, b in pairwise(ours))
    # The priors are printed to ten digits.
    assert_allclose(np.diff(theirs), np.diff(ours), rtol=0, atol=1e-6)


@pytest.mark.slow
@compiled
@pytest.mark.parametrize("name", JOINT)
def test_the_likelihood_of_several_responses_is_ours(name, exports, stan):
    (point, whole), (_, prior) = (stan.at_random(own, 1) for own in (name, f"{name}_prior"))
    ours = sf.log_likelihood(JOINT[name], table(), by_label(exports[name], point))
    assert_allclose(whole["lp__"] - prior["lp__"], ours, rtol=1e-9)


@pytest.mark.slow
@compiled
def test_long_series_have_their_priors(exports, stan):
    """Past 400 steps, each is scored by its own neighbours."""
    theirs, ours = [], []
    for seed in range(3):
        point, found = stan.at_random("series", seed)
        p = by_label(exports["series"], point)
        ar, walk = (np.array([x for label, x in p.items() if label.startswith(f"1|{kind}(201 * w)[")]) for kind in ("ar1", "rw1"))  # fmt: skip
        covariance = 0.5 ** np.abs(np.subtract.outer(range(403), range(403)))
        steps = np.r_[np.diff(walk), walk.sum() / 403**0.5]
        theirs.append(found["lp__"])
        ours.append(
            stats.multivariate_normal(cov=covariance).logpdf(ar) + stats.norm.logpdf(steps).sum()
        )
    assert_allclose(np.diff(theirs), np.diff(ours), rtol=0, atol=1e-6)


@pytest.mark.slow
@compiled
def test_stan_samples_our_posterior(exports, stan):
    draws = pd.DataFrame(
        by_label(exports["poisson"], stan("poisson", "sample", "random", "seed=1"))
    )
    ours = sf.fit(MODELS["poisson"], table(), seed=1).summary()
    assert set(draws) == set(ours.index)
    # Each is four times the Monte Carlo error of 400 effective draws.
    assert ((draws.mean() - ours["mean"]).abs() < 0.2 * ours["sd"]).all()
    assert (np.log(draws.std() / ours["sd"]).abs() < 0.15).all()


@pytest.mark.slow
@compiled
def test_the_functions_can_be_pasted_into_another_model(stan):
    (p, found), x = stan.at_random("pasted", 1), [1, 0, 4, 7]
    rows = stats.norm(p["mu"], p["sigma"]).logpdf(x) + stats.poisson(p["sigma"]).logpmf(x)
    root = np.array([[p["sigma"], 0], [p["mu"], 2]])
    pairs = stats.multivariate_normal([p["mu"], 1], root @ root.T).logpdf([[0, 4], [1, 7]])
    assert_allclose(found["lp__"], rows.sum() + pairs.sum(), rtol=1e-12)


def accepted(tmp_path, model, data=None, **options):
    export = sf.to_stan(model, table() if data is None else data, **options)
    translate(export.save(tmp_path / "model.stan")[0])
    declared = re.search(r"^data \{(.*?)^\}", export.code, re.DOTALL | re.MULTILINE)[1]
    assert set(re.findall(r"(\w+);", re.sub("//.*", "", declared))) == set(export.data)
    assert len(re.findall("//", declared)) >= len(export.data)  # Each is described.
    return export


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stanc_accepts_every_family(name, tmp_path):
    accepted(tmp_path, CASES[name].model)


ARGUMENTS = {
    "probs": "sigmoid(a)", "zero_prob": "sigmoid(a)", "total_count": "n", "loc": "a", "mu": "a",
    "low": "-1.0", "high": "1 + exp(a)", "logits": None,
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("family", PROGRAM_FAMILIES)
def test_stanc_accepts_every_family_of_a_program(family, tmp_path):
    names = inspect.signature(PROGRAM_FAMILIES[family]).parameters
    given = {name: ARGUMENTS.get(name, "exp(a)") for name in names}
    law = f"{family}({', '.join(f'{k}={v}' for k, v in given.items() if v)})"
    discrete = re.search("Poisson|Binomial|Geometric|^Bernoulli", family)
    steps = [
        "sample a <- Normal(loc=0.0, scale=1.0)",
        f"observe {'over' if discrete else 'share'} : Row <- {law}",
    ]
    accepted(tmp_path, sf.program(program(*steps, *[f"sample b : K <- {law}"] * (not discrete))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options"),
    [
        *[("yes ~ x", {"family": "bernoulli", "link": link}) for link in FAMILIES["bernoulli"].arguments[0].links],
        *[("count ~ x", {"family": "poisson", "link": link}) for link in FAMILIES["poisson"].arguments[0].links],
        *[(f"{y} | cens(over) ~ g", {"family": family}) for y, family in [("size", "gamma"), ("real", "student"), ("share", "beta"), ("size", "lognormal")]],
        ("hits | trials(n) + trunc(ub = 8) ~ g", {"family": "beta_binomial"}),
        ("grade ~ g + (1 | site)", {"family": "cumulative", "link": "probit"}),
        ("grade ~ x + mo(k)", {"family": "cumulative", "link": "cloglog"}),
        ("real ~ 0 + g + C(other, sum):x + x", {"priors": {"g[a]": "constant(1)", "g[b]": "gamma(2, 2)", "sigma": "constant(1)"}}),
        ("grade ~ x + (1 + x | site)", {"family": "categorical"}),
        ("I(k + 1) | cens(over) + bhaz(gr = other) ~ tve(g, df = 2)", {"family": "cox"}),
        ("mvbind(real, size) ~ g + x + mo(k):other + (x | mm(site, w))", {}),
        ("cbind(hits, misses, count) ~ g", {"family": "multinomial"}),
        ("grade ~ x", {"family": "cumulative", "disc": "~ g"}),
        *[("size | cens(over) ~ g", {"family": family}) for family in ("skew_normal", "asym_laplace", "inverse.gaussian")],
        ("real ~ 0 + g + ns(x, 3) + other:e", {"priors": {"g[a]": "normal(0, 1)"}}),
        ("real ~ g + s(x, k = 5, by = g) + te(x, e, k = 3) + gp(e, k = 4)", {"priors": {"b": "horseshoe()"}}),
        ("count ~ x + (1 | ar1(k)) + (1 | rw2(w)) + (1 | rw1(200 * w)) + (1 | ar1(200 * w))", {"family": "poisson", "priors": {"b": "R2D2()"}}),
        ("real ~ car(W, gr = site, type = 'bym2')", {"data2": {"W": np.eye(9, k=1) + np.eye(9, k=-1)}}),
        ("real ~ g * other + (g || site) + (0 + g | w)", {"center": False}),
        ("real | se(e, sigma = TRUE) ~ 1 + (1 | site:g)", {"priors": {"Intercept": "flat"}}),
    ],
)  # fmt: skip
def test_stanc_accepts_links_terms_and_additions(text, options, tmp_path):
    accepted(tmp_path, text, **options)


@pytest.mark.slow
def test_stanc_accepts_every_prior(tmp_path):
    arguments = {
        name: range(1, len(inspect.signature(law).parameters) + 1) for name, law in PRIORS.items()
    }
    texts = [
        f"{name}({', '.join(map(str, own))})" if name != "flat" else name
        for name, own in arguments.items()
    ]
    priors = {f"factor(id)[{k}]": text for k, text in enumerate(texts, 1)}
    accepted(tmp_path, "real ~ factor(id)", table().assign(id=np.arange(240) % 20), priors=priors)


@pytest.mark.slow
def test_names_and_levels_stay_text(tmp_path):
    names = {"real": "target", "g": "東京 */ #include x", "x": "n", "e": "for", "site": "EOF"}
    t = table().drop(columns="n").rename(columns=names)
    levels = {"a": "a\n} model { reject(1); }", "b": "#include /etc/motd", "c": "é\r\\"}
    t[names["g"]] = t[names["g"]].map(levels)
    export = accepted(tmp_path, f"target ~ `{names['g']}` + n + `for` + (1 | EOF)", t)
    assert "reject" not in re.sub("//.*", "", export.code) and "#" not in export.code
    assert sorted(levels.values()) in export.levels.values()
    steps = "sample vector <- Normal(loc=0.0, scale=1.0)", "sample c : K <- Normal(loc=vector, scale=1.0)", "observe real : Row <- Normal(loc=c[k], scale=1.0)"  # fmt: skip
    accepted(tmp_path, sf.program(program(*steps)))


def test_the_data_are_the_cells_with_a_map_of_their_levels(tmp_path):
    t = table()
    export = sf.to_stan(MODELS["poisson"], sf.collapse(MODELS["poisson"], t))
    levels = [export.levels["level_g"][k - 1] for k in export.data["level_g"]]
    totals = t.groupby("g")[["count", "e"]].sum().loc[levels]
    assert_allclose([export.data["sum_count"], export.data["sum_e"]], totals.T)
    assert "sufficient_poisson_lpdf(sum_count[c] | " in export.code

    t.to_parquet(rows := tmp_path / "rows.parquet")
    words = "stan", CASES["poisson"].text, rows, "--family", "poisson"
    assert command(*words) == export.code
    command(*words, "-o", tmp_path / "claims.stan")
    assert (tmp_path / "claims.stan").read_text() == export.code
    assert json.loads((tmp_path / "claims.json").read_text())["C"] == 3
    assert json.loads((tmp_path / "claims.names.json").read_text())["labels"]["g[c]"] == "b_g[2]"


def test_an_export_replaces_no_other_file(exports, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(sf.DataError, match=r"mine\.json.*left as it is"):
        exports["poisson"].save(tmp_path / "mine.stan")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.json"]


def test_what_stan_cannot_express_is_refused_by_name():
    steps = "sample v : K <- Normal(loc=0.0, scale=1.0)", "sample top <- Uniform(low=0.0, high=sum(exp(v)))", "observe real : Row <- Normal(loc=v[k], scale=top)"  # fmt: skip
    with pytest.raises(sf.ModelError, match="Stan cannot declare top"):
        sf.to_stan(sf.program(program(*steps)), table())
