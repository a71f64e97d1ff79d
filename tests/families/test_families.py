"""Each family of programs has SciPy's density, gradient and draws, and collapses as it should."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from families.oracles import CALLS, ORACLES, log_density
from support import native_likelihood, numeric_gradient, program

import suffice as sf
from suffice.families.registry import FAMILIES, PROGRAM_FAMILIES


@pytest.fixture(params=CALLS, ids=lambda call: f"{call.text} at {call.values}")
def case(request):
    call, arguments, oracle, sufficient = request.param
    values = dict(zip("abc", map(float, arguments), strict=False))
    steps = [f"sample {name} <- Normal(loc=0, scale=1)" for name in values]
    y = oracle(*arguments).rvs(size=60, random_state=3)

    def by_row(at):
        return math.fsum(log_density(oracle(*at.values()), y))

    return SimpleNamespace(
        model=sf.program(program(*steps, f"observe y : Row <- {call}")),
        table={"y": y},
        values=values,
        by_row=by_row,
        frozen=oracle(*arguments),
        sufficient=sufficient,
    )


def test_the_table_covers_every_family():
    """SciPy has no Cox model, so R's survival tests that."""
    assert set(PROGRAM_FAMILIES) <= {call.text.split("(")[0] for call in CALLS}
    assert set(FAMILIES) - {"cox"} == {name for name, oracle in ORACLES.items() if oracle.response}


@pytest.mark.parametrize("strategy", ["exact", "counts", "rows"])
def test_density_gradient_and_collapse(case, strategy):
    cells = sf.collapse(case.model, case.table, strategy=strategy)
    distinct = len(np.unique(case.table["y"]))
    fewest = range(1, 3) if case.sufficient else [distinct]
    assert len(cells) in {"exact": fewest, "counts": [distinct], "rows": [60]}[strategy]
    expected = case.by_row(case.values)
    # The algebra is exact, so only rounding may separate the two.
    assert sf.log_likelihood(case.model, cells, case.values) == pytest.approx(expected, rel=1e-11)
    value, gradient = native_likelihood(case.model, cells, case.values)
    assert value == pytest.approx(expected, rel=1e-11)
    assert gradient == pytest.approx(numeric_gradient(case.by_row, case.values), rel=1e-6, abs=1e-6)


def test_draws(case):
    y = np.sort(sf.simulate(case.model, {"id": np.arange(20_000)}, case.values, seed=4)["y"])
    empirical = np.searchsorted(y, y, side="right") / len(y)
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, chance exceeds this once in 50,000 times.
    assert np.abs(empirical - case.frozen.cdf(y)).max() < 0.017
