"""Several responses, against SciPy's multivariate normal and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_matches, assert_recovers

import suffice as sf

CORRELATIONS = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]])
RESCOR = {"rescor[u, v]": 0.6, "rescor[u, w]": -0.3, "rescor[v, w]": 0.1}


def rows(rng, n):
    table = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "f": rng.integers(2, size=n),
            "k": rng.integers(1, 4, n),
        }
    )
    noise = rng.multivariate_normal(np.zeros(3), CORRELATIONS, n)
    return table.assign(u=table.x + noise[:, 0], v=2 - table.z + 2 * noise[:, 1], w=noise[:, 2])


@pytest.mark.parametrize("strategy", ["exact", "rows"])
def test_correlated_responses_with_formulas_of_their_own(rng, strategy):
    table = rows(rng, 300)
    model = sf.joint(
        "u | precision(k) ~ x",
        sf.formula("v | precision(k) ~ z + factor(f)", sigma="~ f"),
        "w | precision(k) ~ 1",
        rescor=True,
    )
    values = RESCOR | {
        "u_Intercept": 0.1, "u_x": 0.9, "u_sigma": 1.1, "v_Intercept": 2, "v_z": -1,
        "v_factor(f)[1]": 0.2, "v_sigma_Intercept": 0.7, "v_sigma_f": -0.2, "w_Intercept": 0,
        "w_sigma": 0.8,
    }  # fmt: skip
    means = np.c_[0.1 + 0.9 * table.x, 2 - table.z + 0.2 * table.f, 0 * table.x]
    sds = np.c_[np.full(300, 1.1), np.exp(0.7 - 0.2 * table.f), np.full(300, 0.8)] / np.sqrt(
        table[["k"]].to_numpy()
    )
    standard = (table[["u", "v", "w"]].to_numpy() - means) / sds
    expected = (
        stats.multivariate_normal(cov=CORRELATIONS).logpdf(standard).sum() - np.log(sds).sum()
    )
    cells = sf.collapse(model, table[:100], strategy=strategy) + sf.collapse(
        model, table[100:], strategy=strategy
    )
    assert len(cells) == (2 if strategy == "exact" else 300)
    assert sf.log_likelihood(model, cells, values) == pytest.approx(expected, abs=1e-8)


def test_a_response_that_its_terms_nearly_fix_keeps_its_digits(rng):
    x, noise = rng.normal(0, 1e3, 2000), rng.normal(size=(2, 2000))
    table = {"x": x, "u": x + 1e-6 * noise[0], "v": noise[1]}
    values = {"u_Intercept": 0, "u_x": 1, "u_sigma": 1e-6, "v_Intercept": 0, "v_x": 0, "v_sigma": 1}
    expected = stats.norm.logpdf(table["u"], x, 1e-6).sum() + stats.norm.logpdf(noise[1]).sum()
    got = sf.log_likelihood("mvbind(u, v) ~ x", table, values, rescor=False)
    assert got == pytest.approx(expected, abs=1e-3)


def test_many_terms_stay_in_one_cell(rng):
    table = pd.DataFrame(rng.normal(size=(500, 72))).add_prefix("x")
    assert len(sf.collapse("mvbind(x0, x1) ~ .", table)) == 1


def test_one_response_may_explain_another(rng):
    table = rows(rng, 5000)
    fit = sf.fit(sf.joint("u ~ x", "v ~ u + z"), table, seed=1)
    design = np.c_[np.ones(5000), table.u, table.z]
    best, (squares,), *_ = np.linalg.lstsq(design, table.v)
    sds = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * squares / 5000)
    assert len(fit.cells) == 1
    assert_matches(
        fit, dict(zip(["v_Intercept", "v_u", "v_z"], zip(best, sds, strict=True), strict=True))
    )


def test_predictions_are_marginal_and_their_draws_correlated(rng, tmp_path):
    table = rows(rng, 5000)
    fit = sf.fit("mvbind(u, v, w) ~ x + z", table, seed=1)
    assert_recovers(fit, RESCOR | {"u_x": 1, "v_z": -1, "v_sigma": 2})
    assert not fit.problems
    fit.save(tmp_path / "fit.nc")
    fit, new = sf.Fit.load(tmp_path / "fit.nc"), {"x": [1.0], "z": [0.0]}
    drawn = [fit.predict(new, "predictive", response=y, draws=True).iloc[0] for y in "uvw"]
    np.testing.assert_allclose(np.corrcoef(drawn), CORRELATIONS, atol=0.06)
    np.testing.assert_allclose(np.std(drawn, axis=1), [1, 2, 1], rtol=0.06)
    with pytest.raises(sf.ModelError, match="response="):
        fit.predict(new)


def test_families_differ_and_groups_are_shared(rng):
    g, x = rng.integers(300, size=20_000), rng.normal(size=20_000)
    own = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 0.25]], 300)
    table = {"g": g, "x": x, "u": rng.normal(x + own[g, 0]), "n": rng.poisson(np.exp(own[g, 1]))}
    counts = sf.formula("n ~ 1 + (1 |p| g)", "poisson", priors={"sd": "exponential(2)"})
    fit = sf.fit(sf.joint("u ~ x + (1 |p| g)", counts, priors={"b": "normal(0, 3)"}), table, seed=1)
    assert_recovers(fit, {"u_x": 1, "n_1|g_sigma": 0.5, "g_cor[u_Intercept, n_Intercept]": 0.6})
    assert (fit.priors["n_1|g_sigma"], fit.priors["u_x"]) == ("exponential(2)", "normal(0, 3)")
    assert fit.priors["u_1|g_sigma"].startswith("student_t")


def test_simulated_responses_are_correlated(rng):
    values = {
        "log(u)_Intercept": 0, "log(u)_x": 1, "log(u)_sigma": 1, "v_Intercept": 2, "v_f[b]": 1,
        "v_sigma": 2, "rescor[log(u), v]": 0.6,
    }  # fmt: skip
    table = pd.DataFrame({"x": rng.normal(size=20_000), "f": rng.choice(["a", "b"], 20_000)})
    table = sf.simulate(sf.joint("log(u) ~ x", "v ~ f", rescor=True), table, values, seed=1)
    residuals = np.log(table.u) - table.x, table.v - 2 - (table.f == "b")
    np.testing.assert_allclose(np.cov(residuals), [[1, 1.2], [1.2, 4]], rtol=0.05)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: sf.joint("u ~ x"), "two or more"),
        (lambda: sf.formula("mvbind(u, u) ~ x"), "response of two formulas"),
        (lambda: sf.formula("u ~ x", rescor=True), "several responses"),
        (lambda: sf.formula("mvbind(u, v) ~ x", "student", rescor=True), "only among gaussian"),
        (lambda: sf.formula("mvbind(u, v) | cens(f) ~ x"), "rescor=False"),
        (lambda: sf.joint("u | weights(k) ~ x", "v ~ x"), "give every response the same"),
        (lambda: sf.formula("mvbind(u, v) ~ x", priors={"w_x": "normal(0, 1)"}), '"w_x"'),
    ],
)
def test_a_slip_is_named(rng, model, words):
    with pytest.raises(sf.ModelError, match=words):
        sf.fit(model(), rows(rng, 50))


def test_each_analysis_takes_a_response(rng):
    table = rows(rng, 600)
    fit = sf.fit("mvbind(u, v) ~ z", table, rescor=False, seed=1)
    alone = sf.fit("v ~ z", table, seed=1)
    assert fit.loo(response="v").elpd == pytest.approx(alone.loo().elpd, abs=0.5)
    assert list(fit.effects(response="v").index.unique("term")) == ["v_Intercept", "v_z"]
    assert len(fit.effects()) == 4
    assert fit.slopes("z", response="v")["mean"].item() == pytest.approx(
        alone.summary()["mean"]["z"], abs=0.01
    )
    drawn = [fit.predict(table[:1], "predictive", response=y, draws=True).iloc[0] for y in "uv"]
    assert abs(np.corrcoef(drawn)[0, 1]) < 0.06
