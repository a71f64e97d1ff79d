"""Priors in Stan's spelling, such as "normal(0, 1) T[0, ]"."""

import inspect
import math
import re
from dataclasses import dataclass

from suffice.errors import ModelError, listing, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import Const, const
from suffice.families.distribution import Distribution
from suffice.families.domains import Domain
from suffice.families.registry import PRIORS
from suffice.language.syntax import parse
from suffice.language.values import Scope
from suffice.model.model import checks_from

LKJ, DIRICHLET, CONSTANT = "lkj", "dirichlet", "constant"
_OTHERS = {LKJ: ["eta"], DIRICHLET: ["concentrations"], CONSTANT: ["a value"]}
HORSESHOE = "horseshoe"
SHRINKING: dict[str, dict[str, float]] = {  # Their arguments and defaults, as in brms.
    HORSESHOE: {"df": 1, "scale_global": 1, "df_global": 1, "scale_slab": 2, "df_slab": 4},
    "R2D2": {"mean_R2": 0.5, "prec_R2": 2, "cons_D2": 0.5},
}
_TRUNCATION = re.compile(r"(.*)\bT\s*\[([^,]*),([^,]*)\]\s*", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Prior:
    name: str
    arguments: tuple[float, ...] = ()
    low: float = -math.inf
    high: float = math.inf

    @property
    def distribution(self) -> Distribution:
        return PRIORS[self.name](*map(const, self.arguments))

    @property
    def spread(self) -> float:
        """Roughly, the size of the values that it allows about its centre."""
        size = abs(self.arguments[0]) if self.name == CONSTANT else 1.0
        if self.name in PRIORS:
            law = self.distribution
            sizes = f.sqrt(law.variance() or const(math.inf)), law.roughly()[1]
            size = next((x.value for x in sizes if isinstance(x, Const) and x.value < math.inf), 1)
        return min(size, self.high - self.low) or 1.0

    def support(self, label: str, domain: Domain) -> tuple[float, float]:
        """A prior's support bounds its parameter, within what the parameter can be."""
        if self.name in SHRINKING:
            raise ModelError(f'{label} cannot take {self.name}, which is for whole terms or "b".')
        low, high = (end.value for end in self.distribution.bounds() if isinstance(end, Const))
        low, high = max(low, self.low, domain.low), min(high, self.high, domain.high)
        if not low < high:
            raise ModelError(
                f"{label} takes {domain.words}, to which the prior {self} gives no mass."
            )
        return low, high

    def __str__(self) -> str:
        numbers = ", ".join(f"{x:.10g}" for x in self.arguments)
        text = f"{self.name}({numbers})" if numbers else self.name
        low, high = (f"{x:.10g}" if math.isfinite(x) else "" for x in (self.low, self.high))
        return f"{text} T[{low}, {high}]" if low or high else text


def parse_prior(text: str, key: str) -> Prior:
    what, low, high = f'the prior for "{key}"', -math.inf, math.inf
    if cut := isinstance(text, str) and _TRUNCATION.fullmatch(text):
        text = cut[1]
        low, high = (
            float(Scope({}).constant(parse(end, f"a bound of {what}"))) if end.strip() else default
            for end, default in ((cut[2], low), (cut[3], high))
        )
    node = parse(text, what)
    name = LKJ if node.value in ("lkj_corr", "lkj_corr_cholesky") else node.value
    if name in SHRINKING and node.kind in ("call", "name") and not cut:
        given = {
            k: Scope({}).constant(x)
            for k, x in node.arguments(*SHRINKING[name], required=0).items()
        }
        if not all(0 < x < (1 if k == "mean_R2" else math.inf) for k, x in given.items()):
            raise node.error(f"{name} needs positive numbers, and any mean_R2 below 1.")
        return Prior(name, tuple(map(float, (SHRINKING[name] | given).values())))
    if node.kind not in ("call", "name") or name not in (*PRIORS, *_OTHERS):
        hint = suggestion(name, [*PRIORS, *_OTHERS, *SHRINKING], "priors")
        raise node.error(f"{what} is not one that we know. {hint}")
    wanted = _OTHERS.get(name) or list(inspect.signature(PRIORS[name]).parameters)
    count = max(len(node.children), 1) if name == DIRICHLET else len(wanted)
    if len(node.children) != count or node.keywords:
        raise node.error(
            f"{name} takes {listing(wanted) or 'no numbers'}, in order, with no names."
        )
    if cut and (name in _OTHERS or not low < high):
        why = f"{name} takes no bounds" if name in _OTHERS else "the lower must be below the upper"
        raise node.error(f"{what} cannot have T[{cut[2]},{cut[3]}]: {why}.")
    prior = Prior(name, tuple(float(Scope({}).constant(c)) for c in node.children), low, high)
    if name in PRIORS:
        checks_from(f'the prior {prior} for "{key}"', prior.distribution.argument_requirements())
    elif name != CONSTANT and not all(0 < x < math.inf for x in prior.arguments):
        raise node.error(f"{name} needs a positive number.")
    return prior
