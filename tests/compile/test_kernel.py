"""The native kernel against NumPy, which evaluates the same expressions, and against mpmath."""

import platform
from dataclasses import replace
from itertools import count

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from suffice.compile import jit, runs
from suffice.compile.addressing import Form
from suffice.compile.emission import emit
from suffice.compile.kernel import Function, Kernel
from suffice.expr import functions as f
from suffice.expr.arrays import Bindings
from suffice.expr.curvature import Curvature
from suffice.expr.nodes import Dot, Gather, Param, Scatter, Sum
from suffice.expr.operations import OPERATIONS
from suffice.inference import nuts

HOST = jit.host()
PROCESSORS = {"host": HOST}
if platform.machine() == "x86_64":
    PROCESSORS["sse2"] = jit.Processor(HOST.triple, "x86-64", "")


def in_numpy(density, curvature, x):
    return curvature.bindings.evaluate(density, curvature.values(x))[0]


def natively(function, x, processor):
    """function(x), read off as the gradient of Σ w function(x) in w."""
    bindings = Bindings()
    plate = bindings.plate("points", len(x))
    point, weight = Param("x", plate), Param("w", plate)
    kernel = Kernel(Sum(weight * function(point), plate), [], [weight, point], bindings, processor)
    return kernel(np.r_[np.ones(len(x)), x])[1][0, : len(x)]


RNG = np.random.default_rng(0)
SIGNED = np.r_[
    RNG.uniform(-700, 700, 150), RNG.choice([-1, 1], 150) * 10 ** RNG.uniform(-20, 1, 150)
]
POSITIVE = np.r_[
    10 ** RNG.uniform(-300, 300, 100), RNG.uniform(0.5, 2, 100), 1 + SIGNED[150:] / 11, 5e-324
]


@pytest.mark.parametrize("processor", PROCESSORS.values(), ids=PROCESSORS)
@pytest.mark.parametrize(
    ("function", "oracle", "x", "ulps"),
    [
        (f.exp, mpmath.exp, SIGNED, 2),
        (f.expm1, mpmath.expm1, SIGNED, 3),
        (f.log, mpmath.log, POSITIVE, 2),
        (f.log1p, mpmath.log1p, np.r_[POSITIVE, SIGNED[150:] / 11], 3),
        (f.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), SIGNED, 4),
        (f.sigmoid, lambda x: 1 / (1 + mpmath.exp(-x)), SIGNED, 4),
        (
            lambda p: f.call("ndtri", p),
            lambda p: mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1),
            RNG.uniform(0, 0.4, 40),
            4,
        ),
        (f.lgamma, mpmath.loggamma, 10 ** RNG.uniform(1, 200, 100), 4),
        (
            lambda x: f.log(f.ndtr(x)),
            lambda x: mpmath.log(mpmath.ncdf(x)),
            -(10 ** RNG.uniform(-3, 4, 100)),
            8,
        ),
    ],
)
def test_inlined_functions_are_accurate_to_the_last_places(function, oracle, x, ulps, processor):
    with mpmath.workdps(40):
        expected = [float(oracle(mpmath.mpf(point))) for point in x]
    np.testing.assert_allclose(natively(function, x, processor), expected, rtol=ulps * 2.3e-16)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_inlined_functions_at_the_edges(name):
    x = np.resize([0, -1, -2, np.inf, -np.inf, np.nan, 1e300, -1e300, 800, -800], 40)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            natively(getattr(f, name), x, HOST), getattr(np, name)(x), rtol=1e-15
        )


def random_density(draw):
    """A random expression over three plates, with every kind of node."""
    rng, bindings = np.random.default_rng(draw(st.integers(0, 2**32))), Bindings()
    plates = [
        bindings.plate("plate", draw(st.sampled_from([1, 3, 24, 25, 32, 47]))) for _ in range(3)
    ]
    params = [Param(f"p{i}", plate) for i, plate in enumerate([None, *plates, None])]
    pool = [*params, *(bindings.data(rng.normal(size=bindings.sizes[p]), p) for p in plates)]

    def index(on, into):
        return bindings.data(rng.integers(0, bindings.sizes[into] + 1, bindings.sizes[on]), on)

    for _ in range(draw(st.integers(4, 25))):
        a, target = (
            draw(st.sampled_from([x for x in pool if x.varies])),
            draw(st.sampled_from(plates)),
        )
        b = draw(
            st.sampled_from([x for x in pool if a.plate is None or x.plate in (None, a.plate)])
        )
        moves = [lambda a=a, b=b: a * b, lambda a=a, b=b: a - b, lambda a=a: f.softplus(a), lambda a=a, b=b: f.logaddexp(a, b),
                 lambda a=a, b=b: f.where(b > 0.123, f.log(b), a), lambda a=a, t=target: Scatter(a, index(a.plate, t), t)]  # fmt: skip
        if a.plate:
            matrix = bindings.data(
                rng.normal(size=(bindings.sizes[target], bindings.sizes[a.plate])) / 5
            )
            moves += [lambda a=a: Sum(a, a.plate) / 9, lambda a=a, t=target: Gather(a, index(t, a.plate)),
                      lambda a=a: Gather(a, index(None, a.plate)), lambda a=a, t=target, m=matrix: Dot(m, a, a.plate, t, False)]  # fmt: skip
        pool.append(f.call("sin", draw(st.sampled_from(moves))()))
    density = f.add_all(Sum(x, x.plate) if x.plate else x for x in pool[-6:] if x.varies)
    return density, params, bindings, rng


@settings(max_examples=60)
@given(st.data())
def test_any_expression_has_the_value_and_derivatives_of_numpy(data):
    density, params, bindings, rng = random_density(data.draw)
    dense, curvature = data.draw(st.integers(0, len(params))), Curvature(density, params, bindings)
    kernel = Kernel(
        density,
        params[:dense],
        params[dense:],
        bindings,
        data.draw(st.sampled_from(list(PROCESSORS.values()))),
    )
    mixing = np.eye(kernel.dim)
    mixing[: kernel.dense, : kernel.dense] = rng.normal(size=(kernel.dense, kernel.dense)) / 5
    centre = np.r_[rng.normal(size=kernel.dense), np.zeros(kernel.dim - kernel.dense)]
    kernel.whiten(centre[: kernel.dense], mixing[: kernel.dense, : kernel.dense])
    z, direction = rng.normal(size=(2, kernel.dim))
    x, step = centre + mixing @ z, 1e-6 * direction
    (value,), (gradient,) = kernel(z)
    expected, hessian = curvature(x)
    assert value == pytest.approx(in_numpy(density, curvature, x), rel=1e-10, abs=1e-10)
    assert gradient == pytest.approx(expected @ mixing, rel=1e-9, abs=1e-9)
    assert expected @ step == pytest.approx(
        (in_numpy(density, curvature, x + step) - in_numpy(density, curvature, x - step)) / 2,
        rel=1e-5,
        abs=1e-11,
    )
    assert hessian @ step == pytest.approx(
        (curvature(x + step)[0] - curvature(x - step)[0]) / 2, rel=1e-4, abs=1e-10
    )


@pytest.mark.parametrize(
    ("processor", "vector"),
    [
        (jit.Processor("aarch64-unknown-linux-gnu", "generic", "+neon"), ".2d"),
        (jit.Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), "zmm"),
    ],
)
def test_the_kernel_compiles_to_vector_code_for_other_processors(processor, vector):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    x = Param("a name from the user", "cells")
    module = emit(
        Sum(f.softplus(x), "cells"), (x,), (), Form(((None, 1), ("cells", processor.width)))
    )
    assert "user" not in module.text
    try:
        machine = processor.machine()
    except RuntimeError:
        pytest.xfail("this build of LLVM has no such target")
    assert vector in machine.emit_assembly(llvm.parse_assembly(module.text))


def test_an_error_in_a_callback_reaches_whoever_samples(monkeypatch):
    calls, real = count(), OPERATIONS["ndtri"]

    def failing(p):
        if next(calls) > 50:
            raise OverflowError("in the callback")
        return real.evaluate(p)

    monkeypatch.setitem(OPERATIONS, "ndtri", replace(real, evaluate=failing))
    x = Param("x", None)
    kernel = Kernel(-0.5 * f.call("ndtri", f.ndtr(x)) ** 2, [x], [], Bindings())
    options = {"chains": 1, "draws": 30, "warmup": 30, "seed": 1, "target_accept": 0.8, "max_tree_depth": 5}  # fmt: skip
    with pytest.raises(OverflowError, match="in the callback"):
        nuts.sample(kernel, [lambda seed: np.zeros(1)], **options)


@settings(max_examples=25)
@given(st.data())
def test_a_vector_of_points_gives_what_numpy_gives_at_each(data):
    density, params, bindings, rng = random_density(data.draw)
    curvature = Curvature(density, params, bindings)
    processor = data.draw(st.sampled_from(list(PROCESSORS.values())))
    kernel = Kernel(density, params[:2], params[2:], bindings, processor, use="many points")
    points = rng.normal(size=(data.draw(st.sampled_from([1, 16, 21])), kernel.dim))
    for x, value, gradient in zip(points, *kernel(points), strict=True):
        assert value == pytest.approx(in_numpy(density, curvature, x), rel=1e-10, abs=1e-10)
        assert gradient == pytest.approx(curvature(x)[0], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("processor", PROCESSORS.values(), ids=PROCESSORS)
@pytest.mark.parametrize(("cells", "levels"), [(20_000, 7), (20_003, 70_000)])
def test_a_long_plate_loses_nothing_to_narrow_types(cells, levels, processor):
    bindings = Bindings()
    plate, among = bindings.plate("cells", cells), bindings.plate("levels", levels)
    index, small = RNG.integers(levels + 1, size=cells), RNG.integers(-128, 128, cells)
    # Each looks narrower in its first rows than it is.
    columns = [small, np.r_[small[1:], 128], np.r_[small[1:], 0.1], np.r_[small[1:], 2**24 + 1]]
    slopes, effects = [Param(f"b{k}", None) for k in range(4)], Param("u", among)
    eta = Gather(effects, bindings.data(index, plate))
    eta += f.add_all(b * bindings.data(x, plate) for b, x in zip(slopes, columns, strict=True))
    kernel = Kernel(Sum(f.softplus(eta), plate), [], [*slopes, effects], bindings, processor)
    b, u = RNG.normal(size=4) / 100, RNG.normal(size=levels)
    (value,), (gradient,) = kernel(np.r_[b, u])
    eta = b @ columns + np.r_[u, 0][index]
    by_level = np.bincount(index, special.expit(eta), levels + 1)[:-1]
    assert value == pytest.approx(np.logaddexp(0, eta).sum(), rel=1e-12)
    assert gradient == pytest.approx(np.r_[columns @ special.expit(eta), by_level], rel=1e-9)


@pytest.mark.parametrize("processor", PROCESSORS.values(), ids=PROCESSORS)
def test_runs_sum_each_level_at_any_vector_width(processor, monkeypatch):
    monkeypatch.setattr(jit, "host", lambda: processor)
    counts, bindings = RNG.integers(0, 120, 37), Bindings()
    levels, x = np.repeat(np.arange(37), counts), RNG.normal(size=counts.sum())
    plate, among = bindings.plate("cells", len(x)), bindings.plate("levels", 37)
    index, effects = bindings.data(levels, plate), Param("u", among)
    places, _ = runs.lay_out(index, counts, bindings)
    total = Scatter(f.exp(Gather(effects, index) * bindings.data(x[places], plate)), index, among)
    found = Function([effects], [(total, None)], bindings)(u := RNG.normal(size=37))
    assert found == pytest.approx(np.bincount(levels, np.exp(u[levels] * x), 37), rel=1e-12)


@pytest.mark.parametrize("use", ["once", "many points"])
@pytest.mark.parametrize("kind", [np.float32, float])
@pytest.mark.parametrize("shape", [np.triu, np.tril, np.zeros_like, np.asarray])
def test_a_large_product_is_exact_whatever_it_passes_over(shape, kind, use):
    matrix, bindings = shape(RNG.normal(size=(144, 131))).astype(kind), Bindings()
    over, into = bindings.plate("columns", 131), bindings.plate("rows", 144)
    product = Dot(bindings.data(matrix), x := Param("x", over), over, into, False)
    points = RNG.normal(size=(3, 131))
    found = Function([x], [(product, None)], bindings, use)(points)
    np.testing.assert_allclose(found, points @ matrix.T, atol=1e-13)
