"""Several responses, each with a formula of its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from suffice.errors import ModelError, listing
from suffice.expr.separation import split_product
from suffice.families.multi_normal import Margin, in_turn
from suffice.families.normal import Normal
from suffice.formulas.builder import Builder
from suffice.formulas.formula import Formula, free_columns, parse_priors
from suffice.formulas.priors.defaults import Defaults
from suffice.formulas.priors.lowering import Lowering
from suffice.formulas.priors.spelling import Prior
from suffice.formulas.priors.stated import is_known
from suffice.formulas.regression import Equation, regression
from suffice.language.syntax import parse
from suffice.language.values import Scope
from suffice.model.fields import correlation_root
from suffice.model.model import Model
from suffice.model.predictors import Parameter
from suffice.model.schema import Learnt, Schema

MAX_CORRELATED = 20
_RESCOR = "rescor"


def split_responses(text: str) -> list[str]:
    """A formula for each response in mvbind(), or none if it has no mvbind()."""
    if "mvbind" not in str(text):  # Any syntax error is then explained with its rewrite.
        return []
    left = parse(text, "the formula")
    while left.kind == "binary" and left.value in ("~", "|"):
        left = left.children[0]
    if not left.calls("mvbind"):
        return []
    if len(left.children) < 2 or left.keywords:
        raise left.error("mvbind() takes two or more responses, without names.")
    return [text[: left.start] + text[x.start : x.end] + text[left.end :] for x in left.children]


@dataclass(frozen=True, eq=False)
class _Correlations:
    rows: Sequence[Sequence[Parameter]]

    def declare(self, lowering: Lowering) -> None:
        lowering.variables += [lowering.levels.variable(x) for row in self.rows for x in row]

    def complete(self, lowering: Lowering, defaults: Defaults) -> None:
        lowering.correlate(_RESCOR, tuple(tuple(x.node for x in row) for row in self.rows), _RESCOR)


def _correlated(builder: Builder, equations: Sequence[Equation]) -> list[Equation]:
    laws = [law for e in equations if type(law := e.observation.distribution) is Normal]
    known = {split_product(law.scale)[0] for law in laws if law.scale.varies}
    errors = any(own.has_errors for e in equations if (own := e.observation.scaling))
    if len(laws) < len(equations) or len(known) > 1 or errors:
        raise ModelError(
            "residuals can be correlated only among gaussian responses with no cens(), trunc() or "
            "se(), and with one precision(). Pass rescor=False, and link them by (1 |p| g)."
        )
    names = [equation.response for equation in equations]
    rows = [
        [builder.parameter(_RESCOR, after=[a, b]) for a in names[:k]] for k, b in enumerate(names)
    ]
    root = correlation_root(tuple(tuple(x.node for x in row) for row in rows))
    given = in_turn(laws, [equation.observation.y for equation in equations], root)
    made = [
        replace(
            e,
            observation=replace(
                e.observation, distribution=own, marginal=Margin(law.loc, law.scale, tuple(row))
            ),
        )
        for e, law, own, row in zip(equations, laws, given, root, strict=True)
    ]
    return [*made[:-1], replace(made[-1], terms=[*made[-1].terms, _Correlations(rows)])]


class Joint:
    """Formulas for several responses of the same rows. Make one with `suffice.joint`."""

    def __init__(
        self, parts: Sequence[Formula], rescor: bool, priors: Mapping[str, str] | None = None
    ) -> None:
        self.parts, self.rescor, self._priors = list(parts), bool(rescor), parse_priors(priors)
        self._stated = dict(priors or {})
        names = [part.response for part in parts]
        if twice := [name for name in dict.fromkeys(names) if names.count(name) > 1]:
            raise ModelError(f"{listing(twice)} is the response of two formulas. Keep one.")
        if rescor and len(parts) > MAX_CORRELATED:
            raise ModelError(
                f"at most {MAX_CORRELATED} responses can have correlated residuals, and there are "
                f"{len(parts)}. Pass rescor=False."
            )

    def recipe(self) -> dict[str, Any]:
        parts = [part.recipe() for part in self.parts]
        return {"joint": parts, "rescor": self.rescor, "priors": self._stated}

    def __reduce__(self) -> tuple[Any, ...]:
        return Joint, (self.parts, self.rescor, self._stated)

    def responses(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.responses()))

    def names(self) -> set[str] | None:
        each = [names for part in self.parts if (names := part.names()) is not None]
        return set().union(*each) if len(each) == len(self.parts) else None

    def describe(self) -> str:
        lines = [part.describe() for part in self.parts]
        return "\n".join([*lines, "The residuals are correlated."] if self.rescor else lines)

    def __repr__(self) -> str:
        return f"Joint: {self.describe()}"

    def _all_priors(self, known: Sequence[str]) -> dict[str, Prior]:
        """A key that names no response serves each. A formula's own keys serve it alone."""

        def serving(part: Formula, priors: Mapping[str, Prior]) -> dict[str, Prior]:
            wide = {  # Such as sd, which also covers the formula of sigma.
                name: prior
                for key, prior in priors.items()
                for name in (known if key in known else ())
                if re.fullmatch(rf"{re.escape(part.response)}_\w+_{re.escape(key)}", name)
            }
            own = {f"{part.response}_{key}": prior for key, prior in priors.items()}
            return wide | {key: prior for key, prior in own.items() if is_known(key, known)}

        def unserved(parts: Sequence[Formula], priors: Mapping[str, Prior]) -> dict[str, Prior]:
            return {k: p for k, p in priors.items() if not any(serving(x, {k: p}) for x in parts)}

        general = {key: prior for key, prior in self._priors.items() if not is_known(key, known)}
        found = unserved(self.parts, general)
        for part in self.parts:
            found |= serving(part, general) | serving(part, part.priors)
            found |= unserved([part], part.priors)
        return found | {key: prior for key, prior in self._priors.items() if key not in general}

    def resolve(self, schema: Schema, learnt: Learnt) -> Model:
        builder = Builder(Scope(schema, learnt), free_columns(schema, self.parts), True)
        equations = [part.equation(builder, part.response) for part in self.parts]
        if len({(equation.weight, equation.rescaled) for equation in equations}) > 1:
            raise ModelError("weights() count whole rows, so give every response the same.")
        if self.rescor:
            equations = _correlated(builder, equations)
        return regression(builder, equations, self._all_priors(builder.known_keys))
