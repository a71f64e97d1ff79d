"""The part of a likelihood that only a shape enters is interpolated between draws."""

import numpy as np
import pytest
from scipy import special, stats

import suffice as sf
from suffice.inference.binding import bind
from suffice.scanning.reduction import collapse
from suffice.surrogate.kinks import held_cells
from suffice.surrogate.shapes import interpolated

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "varied", "most"),
    [
        (lambda x: 1e5 * special.gammaln(2 + x[:, 0]), 1, 16),
        (lambda x: 1e5 * special.betaln(2 + x[:, 0], 3 + x[:, 1]), 2, 64),
        (lambda x: 1e5 * np.abs(x[:, 0]), 1, 516),  # No polynomial will do.
        (lambda x: np.where(x[:, 0] < 0.02, x[:, 0], -np.inf), 1, 516),
        (lambda x: np.exp(x.sum(axis=1)), 3, 500),
    ],
)
def test_interpolation_is_exact_or_not_used(function, varied, most):
    points, asked = 0.01 * RNG.normal(size=(500, 3)) * (np.arange(3) < varied), []
    found = interpolated(lambda x: asked.append(len(x)) or function(x), points)
    np.testing.assert_allclose(found, function(points), rtol=0, atol=1e-6)
    assert sum(asked) == most


def test_a_negative_binomial_at_many_draws_is_scipys():
    x, y = RNG.normal(size=3_000), RNG.negative_binomial(2, 0.3, 3_000)
    model = sf.formula("y ~ x", family="negbinomial")
    layout = collapse(model, {"x": x, "y": y}, None, "rows").layout
    method = held_cells(layout, bind(layout, scored=False).natural)
    mean, shape = sorted(method.slots, key=lambda slot: -slot.matrix.width)
    draws = 1 + 0.03 * RNG.normal(size=(300, 3))
    mu, size = (
        np.exp(draws[:, mean.span] @ [x**0, x - x.mean()]),
        1 / np.expm1(draws[:, shape.span]),
    )
    expected = stats.nbinom.logpmf(y, size, size / (size + mu)).sum(axis=1)
    assert np.ptp(method.values({method.node: draws}, "") - expected) < 1e-6
