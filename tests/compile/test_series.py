"""Sums of as many terms as it takes, in NumPy and in a kernel, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from compile.test_kernel import PROCESSORS
from numpy.testing import assert_allclose

from suffice.compile.kernel import Function, Kernel
from suffice.compile.series import summed_natively
from suffice.expr import functions as f
from suffice.expr.arrays import Bindings
from suffice.expr.derivatives import differentiable, gradient
from suffice.expr.nodes import Param, Sum, const
from suffice.families.tweedie import Tweedie


def over_counts(y, mu, phi, power, amounts):
    """log Σ Poisson(j) × amounts(shape, y / scale), over every j that could matter."""
    count, shape = mu ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
    x, peak = y / (phi * (power - 1) * mu ** (power - 1)), y ** (2 - power) / (phi * (2 - power))
    low, high = (peak, peak) if amounts is gamma_density else sorted([peak, count])
    js = range(max(int(low - 11 * low**0.5), 1), int(high + 11 * high**0.5) + 30)
    terms = (mp.exp(j * mp.log(count) - count - mp.loggamma(j + 1)) * amounts(j * shape, x) for j in js)  # fmt: skip
    return mp.fsum(terms), count


def gamma_density(a, x):
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a))


def tweedie_density(y, *rest):
    return mp.log(over_counts(y, *rest, gamma_density)[0] / y)


def tweedie_below(*point):
    some, count = over_counts(*point, lambda a, x: mp.gammainc(a, 0, x, regularized=True))
    return mp.log(some + mp.exp(-count))


def tweedie_above(*point):
    return mp.log(over_counts(*point, lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True))[0])


def skew_normal_cdf(z, alpha):
    unit = 1 / (1 + abs(z) * (1 + max(alpha, 0) ** 2)) if z < 0 else 1
    top = mp.npdf(z) * mp.ncdf(alpha * z)
    ends = sorted({0, 1, 5, 40, 300, *([z] if z > 0 else [])})
    ratio = mp.quad(lambda u: mp.npdf(z - u * unit) * mp.ncdf(alpha * (z - u * unit)) / top, ends)
    return mp.log(2 * top * ratio * unit)


# y, mu, phi and power: rare claims, many, both ends of the power, and either side of a wider step.
DENSITY = [
    *((900, 150, 300, 1.5), (1e-9, 2, 1, 1.8), (3, 2, 1, 1.3), (40, 2, 0.5, 1.6)),
    *((5.02, 4, 1, 1.01), (5.5, 4, 1, 1.01), (0.7, 1, 2, 1.99), (0.7, 1, 1.7, 1.99)),
    *((1, 1.1, 0.067, 1.5), (1, 1.1, 0.066, 1.5), (1e6, 1.01e6, 0.3, 1.5), (2e3, 2e3, 1, 1.02)),
]
TAILS = [(900, 150, 300, 1.5), (3, 2, 1, 1.3), (0.01, 5, 0.2, 1.8), (90, 2, 0.5, 1.6), (70, 75, 1, 1.05), (1, 1.1, 0.02, 1.5)]  # fmt: skip
SKEWED = [(0.3, 2), (-1, -3), (-0.5, 5), (-0.8, 5), (-4, 3), (-3, 1), (-45, 0.01), (-45, -2), (-0.01, 400), (2, 50)]  # fmt: skip
CASES = {
    "density": (lambda y, *rest: Tweedie(*rest).log_density(y), tweedie_density, DENSITY),
    "below": (lambda y, *rest: Tweedie(*rest).log_tail(y, False), tweedie_below, TAILS),
    "above": (lambda y, *rest: Tweedie(*rest).log_tail(y, True), tweedie_above, TAILS),
    "skewed": (lambda *point: f.call("log_skew_normal_cdf", *point), skew_normal_cdf, SKEWED),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes(name):
    ours, oracle, points = CASES[name]
    params = [Param(letter, None) for letter in "abcd"[: len(points[0])]]
    kernel = Kernel(value := ours(*params), params, [], Bindings())
    for point in np.array(points, dtype=float):
        direction = point * [0.3, -0.5, 0.7, 0.01][: len(point)]
        with mp.workdps(25):
            exact, step = np.array([mp.mpf(x) for x in point]), mp.mpf(1e-8) * direction
            ahead, behind = oracle(*exact + step), oracle(*exact - step)
        got, slopes = kernel(point[None])
        given = dict(zip(params, point[:, None], strict=True))
        ways = Bindings(), Bindings(summing=summed_natively)
        in_numpy = [bindings.evaluate(value, given).item() for bindings in ways]
        found = [got.item(), *in_numpy]
        assert_allclose(found, float((ahead + behind) / 2), 1e-11, 1e-11, err_msg=str(point))
        # A tail's slopes in its shape are differences, good to about 1e-9.
        slope = float((ahead - behind) / 2e-8)
        assert_allclose(slopes[0] @ direction, slope, 2e-7, 1e-8, err_msg=str(point))


def test_second_derivatives():
    phi, power = params = [Param("phi", None), Param("power", None)]
    (value,) = differentiable([Tweedie(const(2), phi, power).log_density(const(3))])
    seconds = [x for own in differentiable(gradient(value, params)) for x in gradient(own, params)]
    orders = (2, 0), (1, 1), (1, 1), (0, 2)
    expected = [mp.diff(lambda a, b: tweedie_density(3, 2, a, b), (0.8, 1.3), own) for own in orders]  # fmt: skip
    found = Function(params, [(x, None) for x in seconds], Bindings())(np.array([0.8, 1.3]))
    assert_allclose(found, np.array(expected, dtype=float), 1e-10)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("size", [1, 7, 203])
def test_rows_that_need_a_sum_lie_anywhere_among_those_that_do_not(processor, size, rng):
    y, bindings, phi = rng.choice([0, 0, 0.2, 3, 400], size), Bindings(), Param("phi", None)
    plate = bindings.plate("rows", size)
    total = Sum(Tweedie(const(2), phi, const(1.5)).log_density(bindings.data(y, plate)), plate)
    kernel = Kernel(total, [phi], [], bindings, PROCESSORS[processor])
    each = {x: float(tweedie_density(mp.mpf(x), 2, 0.5, 1.5)) if x else -(32**0.5) for x in set(y)}
    assert kernel(np.array([0.5]))[0] == pytest.approx(sum(map(each.get, y)), rel=1e-12)
    assert kernel(np.array([np.nan]))[0] == -np.inf
    assert not kernel._callbacks
