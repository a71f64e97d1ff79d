import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from analysis.catalogue import QUICK, Draws, col, expit, fitted, law_of, table
from numpy.testing import assert_allclose

import suffice as sf
from suffice.analysis.plotting import plots


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def marks(figure):
    return [
        line.get_xydata()[0]
        for axes in figure.axes
        for line in axes.lines
        if line.get_label() == "truth"
    ]


def test_known_values_are_marked_at_their_labels():
    fit, truth = fitted("gaussian"), {"g": [0.3, 0.6], "sigma": 1.1}
    assert_allclose(marks(fit.plot.posterior(truth=truth)), [[0.3, 0], [0.6, -1], [1.1, 0]])
    figure = fit.plot.forest(["g", "x"], truth={"g[c]": 0.6})
    heights = {text.get_text(): text.get_position()[1] for text in figure.axes[0].get_yticklabels()}
    assert list(heights) == ["g[b]", "g[c]", "x"]
    assert_allclose(marks(figure), [[0.6, heights["g[c]"]]])


def test_the_data_are_drawn_by_group():
    t, (axes,) = table(), fitted("zero_inflated_poisson").plot.data("other").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "other = north",
        "other = south",
    ]
    heights, edges, _ = axes.patches[0].get_data()
    counts = np.histogram(t["sparse"][t["other"] == "north"], edges)[0]
    assert_allclose(heights / heights.max(), counts / counts.max())


def test_a_rootogram_hangs_the_counts_from_their_expectation():
    (axes,) = fitted("poisson").plot.rootogram().axes
    law, y = law_of("poisson"), col(table(), "count")
    assert_allclose([bar.get_height() ** 2 for bar in axes.patches[:5]], np.bincount(y)[:5])
    expected = [np.exp(law.log_density(0 * y + k)).sum(axis=1).mean() for k in range(5)]
    assert_allclose(axes.lines[0].get_ydata()[:5] ** 2, expected, rtol=0.05)


def test_an_effect_is_the_average_with_the_predictor_set():
    t, (axes,) = table(), fitted("bernoulli").plot.effect("x").axes
    x, y = axes.lines[0].get_data()
    means = np.array([expit(Draws(fitted("bernoulli")).eta(t.assign(x=v))).mean(axis=1) for v in x])
    assert_allclose(y, means.mean(axis=1))
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(
        [band.min(), band.max()],
        [np.quantile(means, 0.025, axis=1).min(), np.quantile(means, 0.975, axis=1).max()],
    )
    by_category = fitted("cumulative").plot.effect("g", by="other").axes
    assert [len(axes.lines) for axes in by_category] == [2, 2, 2]


def test_an_effect_can_be_at_stated_values_for_two_columns_and_a_rate():
    t, fit = (
        table(),
        sf.fit("count ~ g * x + other + offset(log(e))", table(), family="poisson", **QUICK),
    )
    p, figure = Draws(fit), fit.plot.effect(["g", "x"], at={"other": "south"}, per="e")
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [
        "g = a",
        "g = b",
        "g = c",
    ]
    assert (figure.get_supxlabel(), axes.get_ylabel()) == ("At other = south.", "count per e")
    x, y = axes.lines[2].get_data()
    eta = p["Intercept"] + p["g[c]"] + p["other[south]"] + (p["x"] + p["g:x[c]"]) * x
    assert_allclose(y, np.exp(eta).mean(axis=0))
    (line,) = fit.plot.effect("g", at={"e": 2, "x": 0}, per="e").axes[0].lines
    rates = np.exp(p["Intercept"] + p.at("other", t["other"]))
    assert_allclose(line.get_ydata()[0], rates.mean())


def test_a_surface_has_its_mean_between_the_ends_of_its_interval(monkeypatch):
    t, drawn, contourf = table(), [], plt.Axes.contourf
    monkeypatch.setattr(
        plt.Axes, "contourf", lambda *args: drawn.append(args[1:4]) or contourf(*args)
    )
    fit = sf.fit("count ~ g + te(x, e, k = 3)", t, family="poisson", **QUICK)
    fit.plot.effect(["x", "e"], prob=0.8)
    (x, e, lower), (*_, mean), (*_, upper) = drawn
    means = fit.predict(t.assign(x=x[2], e=e[9]), draws=True).mean()
    assert_allclose(
        [z[9, 2] for z in (lower, mean, upper)],
        [means.quantile(0.1), means.mean(), means.quantile(0.9)],
    )


def test_a_series_is_drawn_at_every_date():
    days = pd.date_range("2024-01-01", periods=60)
    t = table().assign(day=np.tile(days.delete([7, 8]), 5)[:240])
    fit = sf.fit("real ~ g + (1 | rw1(day))", t, **QUICK)
    (axes,) = fit.plot.effect("day").axes
    x, y = axes.lines[0].get_data()
    p = Draws(fit)
    assert list(x) == list(days) and len(axes.collections) == 1
    assert_allclose(y, p.eta(t).mean() + p.at("1|rw1(day)", days.strftime("%F")).mean(axis=0))


def test_a_binary_response_gets_its_calibration():
    fit, t = fitted("bernoulli"), table()[:100]
    for figure in fit.plot.rootogram(), fit.plot.density(), fit.plot.calibration():
        x, y = figure.axes[0].lines[0].get_data()
        assert len(x) == 10
        assert_allclose(
            [x.mean(), y.mean()], [law_of("bernoulli").means.mean(), np.mean(table()["yes"] == "y")]
        )
    result = fit.validate(t)
    for bins, curve in fit.plot.lift(t).axes, fit.plot.lift(result).axes:
        assert_allclose(bins.lines[0].get_ydata(), result.calibration["observed"])
        assert_allclose(curve.lines[0].get_xydata()[[0, -1]], [[0, 0], [1, 1]])


def test_a_density_lies_over_its_replicates_without_the_zeros():
    figure, y = fitted("hurdle_gamma").plot.density(), col(table(), "spend")
    *replicates, seen = figure.axes[0].lines
    assert len(replicates) == 40 and f"{np.mean(y == 0):.1%} of the rows" in figure.get_supxlabel()
    x, heights = seen.get_data()
    x = np.log(x) if figure.axes[0].get_xscale() == "log" else x
    # The plot leaves out the most extreme rows, and half a bin at each end.
    assert_allclose(np.trapezoid(heights, x), np.mean(y > 0), rtol=0.03)


def test_a_prior_is_drawn_beside_the_posterior():
    fit = sf.fit("real ~ x + (1 | site)", table(), priors={"x": "normal(0.2, 0.1)"}, **QUICK)
    x, heights = fit.plot.prior("x").axes[0].lines[0].get_data()
    assert_allclose(heights, np.exp(-50 * (x - 0.2) ** 2), rtol=1e-3)  # Its peak is between points.
    titles = [axes.get_title() for axes in fit.plot.prior().axes]
    assert set(titles) == {"Intercept, centred", "x", "sigma", "1|site_sigma"}
    with pytest.raises(sf.ModelError, match="prior_only=True"):
        fit.plot.prior("1|site")


def test_a_plot_names_what_it_leaves_out():
    fit = sf.fit("real ~ factor(site) + (1 | g)", table(), **QUICK)
    for figure, words in [
        (fit.plot.trace(), "factor(site) (3 of 7) and 1|g (all 3)"),
        (fit.plot.posterior(), "factor(site) (1 of 7) and 1|g (all 3)"),
        (fit.plot.forest(), "Not drawn: 1|g (all 3)"),
        (fit.plot.data(["site", "n"]), "smaller groups of site:n"),
    ]:
        assert words in figure.get_supxlabel()
    assert not fit.plot.forest("sigma").get_supxlabel()


def test_traces_and_losses_belong_to_their_methods():
    nuts, svi = fitted("gaussian"), sf.fit("real ~ x", table(), method="svi", seed=1)
    assert_allclose(
        nuts.plot.trace("x").axes[0].lines[0].get_ydata(), nuts.idata["posterior"]["x"][0]
    )
    assert_allclose(svi.plot.losses().axes[0].lines[0].get_ydata(), svi.losses)
    for refused in nuts.plot.losses, svi.plot.trace, lambda: nuts.plot.forest("y"):
        with pytest.raises(sf.ModelError):
            refused()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(plots, "find_spec", lambda name: None)
    with pytest.raises(sf.SufficeError, match="plot extra"):
        fitted("gaussian").plot.forest()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words, self.links = set(), "", []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.words += data


def test_a_report_keeps_awkward_names_as_text(tmp_path):
    name, level = '<script>"$\\frac{$', "_東京 </td> & \x07"
    t = table().rename(columns={"x": name})
    t["g"] = t["g"].replace("b", level)
    fit = sf.fit('count ~ g + `<script>"$\\\\frac{$`', t, family="poisson", **QUICK)
    fit.report(tmp_path / "fit.html")
    page = Page((tmp_path / "fit.html").read_text())
    assert "script" not in page.tags and name in page.words and "_東京 </td> & \\x07" in page.words
    assert "try negbinomial" in page.words and re.search(r"elpd -\d+", page.words)
    assert len(page.links) == 7 and all(
        link.startswith("data:image/svg+xml") for link in page.links
    )
    drawn = [ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in page.links]
    assert any(name in "".join(svg.itertext()) for svg in drawn)
    assert not plt.get_fignums()
    assert (
        page.words.index("try negbinomial")
        < page.words.index("Effects")
        < page.words.index("R-hat")
    )


@pytest.mark.parametrize("name, figures", [("categorical", 6), ("censored", 5), ("zip program", 6)])
def test_a_report_of_other_models(name, figures, tmp_path):
    fitted(name).report(tmp_path / "fit.html")
    assert len(Page((tmp_path / "fit.html").read_text()).links) >= figures
