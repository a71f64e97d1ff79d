"""Adjusted intervals, against statsmodels' sandwiches and against sums written out by hand."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import suffice as sf
from suffice.fitting import outlook

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")

LINKS = sm.families.links
PEERS = {
    "gaussian": sm.families.Gaussian(),
    "bernoulli": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LINKS.Log()),
}
LABELS = ["Intercept", "g[b]", "g[c]", "x"]
# An sd from 4,000 independent draws has an error of 1.1%, and from NUTS's of about 1.7%.
LAPLACE, CLOSE, ROUGH = {"method": "laplace", "draws": 4_000, "seed": 1}, 0.04, 0.08


@cache
def table(n=12_000, users=1_500):
    """Rows share a user and a day, and every family has the wrong variance."""
    rng = np.random.default_rng(0)
    user, day = rng.integers(users, size=n), rng.integers(300, size=n)
    x = rng.normal(size=n) + rng.normal(size=300)[day]
    t = pd.DataFrame({"user": user, "day": day, "g": np.array(list("abc"))[user % 3], "x": x})
    eta = (
        0.3 * x + 0.2 * (user % 3) + rng.normal(0, 0.7, users)[user] + rng.normal(0, 0.3, 300)[day]
    )
    return t.assign(
        w=rng.lognormal(0, 0.8, n),
        gaussian=eta + rng.normal(0, 0.3 + np.abs(x)),
        bernoulli=rng.binomial(1, expit(2 * eta - 1)),
        poisson=rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n)),
        gamma=np.exp(eta + rng.normal(0, 0.5, n)),
    )


def sds(fit, labels=LABELS):
    return fit.summary()["sd"][labels].to_numpy()


def peer(family, t, cluster=None, terms="g + x", **options):
    model = smf.glm(f"{family} ~ {terms}", t, family=PEERS[family], **options)
    kind = {"cov_type": "cluster", "cov_kwds": {"groups": t[cluster].to_numpy()}} if cluster else {}
    return model.fit(method="newton", **kind or {"cov_type": "HC0"}).bse.to_numpy()


@pytest.mark.parametrize("cluster", [None, "user", ["user", "day"]])
@pytest.mark.parametrize("family", PEERS)
def test_the_sds_are_those_of_statsmodels(family, cluster):
    options = {"family": family, "robust": True, "cluster": cluster, "strategy": "exact"}
    fit = sf.fit(f"{family} ~ g + x", table(), **options, **LAPLACE)
    assert_allclose(sds(fit), peer(family, table(), cluster), rtol=CLOSE)
    assert_allclose(sds(fit) / sds(fit.unadjusted), [fit.widening[x] for x in LABELS])


@pytest.mark.parametrize("strata", [True, False])
def test_both_surrogates_are_adjusted(strata, monkeypatch):
    monkeypatch.setattr(outlook.Outlook, "strata_are_cheap", lambda _: strata)
    t = table(40_000, 4_000)
    for cluster in None, "user":
        fit = sf.fit(
            "poisson ~ g + x", t, family="poisson", robust=True, cluster=cluster, **LAPLACE
        )
        assert type(fit.cells.expansion).__name__ == ("ByStrata" if strata else "Keyless")
        assert_allclose(sds(fit), peer("poisson", t, cluster), rtol=CLOSE)


def test_a_wide_model_is_summed_outside_the_engine():
    t = table().assign(h=lambda t: (t["day"] % 30).map("{:02}".format))
    fit = sf.fit("gaussian ~ h + x", t, cluster="user", **LAPLACE)
    assert_allclose(sds(fit, fit.run.labels[:-1]), peer("gaussian", t, "user", "h + x"), rtol=0.06)


def test_a_program_is_adjusted():
    program = sf.program(
        """
        object Row : FinSet 1
        program counts : Row -> Row
            sample a <- Normal(loc=0.0, scale=5.0)
            sample b <- Normal(loc=0.0, scale=5.0)
            let rate = exp(a + b * x)
            observe poisson : Row <- Poisson(rate=rate)
            return a
        """.replace("\n        ", "\n")
    )
    fit = sf.fit(program, table(), cluster="user", **LAPLACE)
    assert_allclose(sds(fit, ["a", "b"]), peer("poisson", table(), "user", "x"), rtol=CLOSE)


def by_linearising(t, y, unit):
    """The design-based sd of a weighted mean."""
    mean = np.average(t[y], weights=t["w"])
    return np.linalg.norm((t["w"] * (t[y] - mean)).groupby(unit).sum()) / t["w"].sum()


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
def test_survey_weights_get_design_based_intervals_unasked(family):
    t, model = table(), sf.formula(f"{family} | weights(w, scale = TRUE) ~ 1", family)
    for unit, options in (t.index, {}), (t["user"], {"cluster": "user"}):
        fit = sf.fit(model, t, **options, **LAPLACE)
        assert_allclose(fit.average()["sd"], by_linearising(t, family, unit), rtol=CLOSE)
    assert not sf.fit(model, t, robust=False, **LAPLACE).widening


def test_cells_answer_or_say_what_they_lack():
    t, model = table(), sf.formula("poisson ~ g", "poisson")
    fit = sf.fit(model, sf.collapse(model, t), robust=True, **LAPLACE)
    assert_allclose(sds(fit, LABELS[:3]), peer("poisson", t, terms="g"), rtol=CLOSE)
    with pytest.raises(sf.DataError, match=r"each row's user, and cells have summed"):
        sf.fit(model, fit.cells, cluster="user")
    with pytest.raises(sf.DataError, match=r'these cells lack .*gaussian.*strategy="counts"'):
        sf.fit("gaussian ~ g", sf.collapse("gaussian ~ g", t), robust=True, **LAPLACE)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_cells_of_a_survey_keep_its_design(family):
    t, model = table(), sf.formula(f"{family} | weights(w, scale = TRUE) ~ 1", family)
    fit = sf.fit(model, sf.collapse(model, t), **LAPLACE)
    assert_allclose(fit.average()["sd"], by_linearising(t, family, t.index), rtol=CLOSE)


def test_survey_cells_that_lack_a_sum_still_fit_and_say_so():
    model = sf.formula("gaussian | weights(w, scale = TRUE) ~ x")
    fit = sf.fit(model, sf.collapse(model, table()), **LAPLACE)
    assert "do not allow for the survey weights" in fit.problems[-1] and "lack" in fit.problems[-1]


def test_frequency_weights_are_copies_of_rows():
    t = table().assign(k=lambda t: 1 + t["day"] % 3)
    copies = t.loc[t.index.repeat(t["k"])]
    for cluster in None, "user":
        fit = sf.fit("gaussian | weights(k) ~ g + x", t, robust=True, cluster=cluster, **LAPLACE)
        assert_allclose(sds(fit), peer("gaussian", copies, cluster), rtol=CLOSE)


def test_a_row_with_no_id_is_a_cluster_of_its_own():
    t = table()
    known = t["user"].where(t["user"] < 700)
    fit = sf.fit("gaussian ~ g + x", t.assign(user=known), cluster="user", **LAPLACE)
    alone = t.assign(user=known.fillna(10_000 + t.index.to_series()).astype(int))
    assert_allclose(sds(fit), peer("gaussian", alone, "user"), rtol=CLOSE)
    assert f"In {known.isna().sum():,} rows, user is missing" in " ".join(fit.notes)


def test_few_clusters_get_the_intervals_of_a_t_or_are_refused():
    t = table().assign(region=lambda t: t["day"] % 12)
    fit = sf.fit("gaussian ~ x", t, cluster="region", **LAPLACE)
    widths = peer("gaussian", t, "region", "x") * stats.t.ppf(0.975, 11)
    assert_allclose(1.96 * sds(fit, ["Intercept", "x"]), widths, rtol=CLOSE)
    with pytest.raises(sf.DataError, match=r'"g" makes 3 clusters.*\(1 \| g\)'):
        sf.fit("gaussian ~ x", t, cluster="g", **LAPLACE)


def test_a_level_in_one_cluster_gets_no_false_certainty():
    t = table().assign(region=lambda t: (t["day"] % 40).astype(str))
    fit = sf.fit("gaussian ~ x + region", t, cluster="region", **LAPLACE)
    assert min(fit.widening.values()) > 0.7 and not fit.problems
    t["pilot"] = np.where(t["region"] == "7", "yes", "no")
    fit = sf.fit("gaussian ~ pilot", t, cluster="region", **LAPLACE)
    assert "levels of pilot lie in a single region" in fit.problems[0]


@pytest.mark.parametrize("options", [{"robust": True}, {"cluster": "user"}])
def test_a_level_with_no_events_gets_no_false_certainty(options):
    t = table().assign(y=lambda t: t["poisson"] * (t["g"] != "c"))
    assert sf.fit("y ~ g", t, family="poisson", seed=1, **options).widening["g[c]"] > 0.95


def test_constrained_parameters_stay_in_their_range():
    rng = np.random.default_rng(0)
    wild = {"user": np.arange(2_000) // 100, "y": np.repeat(rng.standard_t(2, 20), 100)}
    fit = sf.fit("y ~ 1", wild, cluster="user", **LAPLACE)
    assert fit.widening["sigma"] > 5 and fit.idata["posterior"]["sigma"].min() > 0
    t = table().assign(grade=lambda t: np.digitize(t["gaussian"], [-1, 0, 0.01, 2]) + 1)
    t["dose"] = t["user"] % 4
    fit = sf.fit("grade ~ mo(dose) + C(g, sum)", t, family="cumulative", cluster="user", seed=1)
    posterior = fit.idata["posterior"]
    (shares,) = (own.values for name, own in posterior.items() if "simo" in name)
    assert (np.diff(posterior["threshold"].values) > 0).all() and (shares > 0).all()
    assert_allclose(shares.sum(axis=-1), 1)
    assert max(fit.widening.values()) > 1.3


def test_a_density_with_a_kink_is_adjusted():
    y = np.random.default_rng(0).uniform(-1, 1, 4_000)
    text = "object R : FinSet 1\nprogram p : R -> R\n    sample m <- Normal(loc=0.0, scale=5.0)\n"
    program = sf.program(f"{text}    observe y : R <- Laplace(loc=m, scale=3.0)\n    return m\n")
    # A median's sd is 1 / (2 f √n), where f = 1/2 is the density there. The posterior's own
    # curvature is that of about 200 rows, so it is known to a tenth.
    assert_allclose(sds(sf.fit(program, {"y": y}, robust=True, seed=1), ["m"]), 4_000**-0.5, 0.25)


@pytest.mark.parametrize("family", ["student", "negbinomial", "zero_inflated_poisson"])
def test_a_parameter_that_is_bounded_on_one_side_only_is_left_alone(family):
    rng = np.random.default_rng(0)
    y = rng.normal(size=2_000) if family == "student" else rng.poisson(3, 2_000)
    fit = sf.fit("y ~ 1", {"y": y}, family=family, robust=True, seed=1)
    assert_allclose(list(fit.widening.values()), 1, atol=0.3)


@pytest.mark.parametrize("term", ["s(x)", "(1 | rw1(day))", "(0 + g | day)"])
def test_copying_every_row_four_times_gains_nothing(term):
    rng = np.random.default_rng(0)
    t = table()[:2_000].assign(day=lambda t: t["day"] % 12, x=rng.integers(30, size=2_000) / 30)
    t["y"] = np.sin(5 * t["x"]) + np.sin(t["day"] + (t["g"] == "a")) + rng.normal(size=2_000)
    copies = pd.concat([t] * 4).reset_index(names="row")
    once = sf.fit(f"y ~ {term}", t, seed=1).predict(t[:50])["sd"]
    again = sf.fit(f"y ~ {term}", copies, cluster="row", seed=1).predict(t[:50])["sd"]
    assert_allclose(np.median(again / once), 1, atol=0.12)


def test_an_average_that_reads_group_effects_is_adjusted():
    t = table().assign(store=lambda t: t["user"] % 20)
    fit = sf.fit("gaussian ~ x + (1 | store)", t, cluster="user", seed=1)
    residuals = smf.ols("gaussian ~ x + C(store)", t).fit().resid
    expected = np.linalg.norm(residuals.groupby(t["user"]).sum()) / len(t)
    assert_allclose(fit.average()["sd"], expected, rtol=ROUGH)


def test_so_is_one_that_reads_levels_which_are_drawn_on_demand(tmp_path):
    """Every row is there twice, so the honest interval is that of half of them."""
    rng, user = np.random.default_rng(0), np.arange(12_000) % 2_000
    once = pd.DataFrame({"user": user, "y": rng.normal(size=2_000)[user] + rng.normal(size=12_000)})
    twice = pd.concat([once] * 2).reset_index(names="row")
    fit = sf.fit("y ~ (1 | user)", twice, cluster="row", method="integrated", seed=1)
    assert fit.on_demand and not fit.problems
    assert_allclose(fit.average()["sd"], 12_000**-0.5, rtol=0.12)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(sf.Fit.load(tmp_path / "fit.nc").predict(once[:5]), fit.predict(once[:5]))


@pytest.mark.parametrize(("users", "on_demand"), [(400, False), (4_000, True)])
def test_effects_inside_the_clusters_are_integrated_out(users, on_demand):
    """The small arm's users vary more, which one sd for all of them cannot say."""
    rng, user = np.random.default_rng(0), np.repeat(np.arange(users), 6)
    treated = np.arange(users) % 4 == 0
    y = rng.normal(0, np.where(treated, 3, 0.5))[user] + rng.normal(size=len(user))
    t = pd.DataFrame({"user": user, "arm": np.where(treated, "B", "A")[user], "y": y})
    fit = sf.fit("y ~ arm + (1 | user)", t, cluster="user", method="integrated", seed=1)
    means = t.groupby(["arm", "user"])["y"].mean().groupby("arm")
    assert bool(fit.on_demand) == on_demand and not fit.problems
    assert_allclose(fit.contrast("arm")["sd"]["B"], np.linalg.norm(means.sem()), rtol=ROUGH)


@pytest.mark.parametrize("cluster", [None, "user"])
def test_a_right_model_with_thin_levels_is_left_nearly_alone(cluster):
    rng = np.random.default_rng(0)
    user, x = rng.integers(3_000, size=12_000), rng.integers(3, size=12_000)
    y = rng.binomial(1, expit(rng.normal(-1, 1.3, 3_000)[user] + 0.3 * x + 0.2 * (user % 2)))
    t = {"user": user, "arm": user % 2, "x": x, "y": y}
    model = sf.formula("y ~ arm + x + (1 | user)", "bernoulli")
    fit = sf.fit(model, t, robust=True, cluster=cluster, seed=1)
    assert_allclose([fit.widening[x] for x in ("Intercept", "arm", "x")], 1, atol=0.05)
    assert not fit.problems


def test_every_answer_inherits_it_and_loo_does_not(tmp_path):
    t, model = table(), sf.formula("poisson ~ g", "poisson")
    plain, fit = (sf.fit(model, t, cluster=cluster, seed=1) for cluster in (None, "user"))
    assert "robust=True" in plain.problems[0] and not fit.problems
    assert "widened" in repr(fit) and "1,500 clusters by user" in repr(fit)
    assert json.dumps(fit.to_dict()["widening"]) and "widened" not in repr(plain)
    assert 'cluster="user"' in " ".join(plain.check(cluster="user").problems)
    assert "too narrow" not in " ".join(fit.check(cluster="user").problems)
    fit.save(tmp_path / "fit.nc")
    for again in sf.Fit.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)), fit:
        assert_array_equal(again.unadjusted.run.values, plain.run.values)
        assert again.loo(t).elpd == plain.loo().elpd and repr(again) == repr(fit)
        assert (again.predict(t[:9])["sd"] > 2 * plain.predict(t[:9])["sd"]).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cluster": "usr"}, 'no column "usr" for cluster=.*user'),
        ({"cluster": ["user", "day", "g"]}, "one column or two"),
        ({"cluster": np.arange(3)}, "the name of a column"),
        ({"robust": "HC3"}, "True or False"),
        ({"robust": False, "cluster": "user"}, "Leave robust=False out"),
        ({"robust": True, "prior_only": True}, "no likelihood"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(sf.SufficeError, match=words):
        sf.fit("gaussian ~ x", table(), **options)
