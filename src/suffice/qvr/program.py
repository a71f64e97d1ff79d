"""A QVR program, with the constants that it takes."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from lark import Token

from suffice.errors import ModelError, Place, listing, suggestion
from suffice.expr import functions as f
from suffice.expr.nodes import Call, columns_of, const, walk
from suffice.expr.separation import is_row_data
from suffice.model.model import Model, Observation, RowCheck
from suffice.model.plates import Plate
from suffice.model.predictors import Parameter
from suffice.model.schema import Learnt, Schema
from suffice.qvr.draws import read_options
from suffice.qvr.expressions import ProgramScope, Syntax
from suffice.qvr.priors import Declared
from suffice.qvr.steps import Steps
from suffice.qvr.syntax import parse
from suffice.qvr.values import Set


class Program:
    """A model of one table in QVR. Make one with `suffice.program` or `suffice.load`."""

    def __init__(self, text: str, constants: Mapping[str, Any]) -> None:
        self.text, self._tree, self._constants = text, parse(text), dict(constants)
        self._outline = self._resolve(None)  # So that faults in the text are reported now.

    def recipe(self) -> dict[str, Any]:
        constants = {name: float(value) for name, value in self._constants.items()}
        return {"program": self.text, "constants": constants}

    def responses(self) -> list[str]:
        return list(dict.fromkeys(o.name for o in self._outline.every_observation()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.text, self._constants)

    def names(self) -> frozenset[str]:
        return self._outline.columns

    def describe(self) -> str:
        name = self._chosen(ProgramScope(self.text, None)).children[0]
        given = ", ".join(f"{key} = {value:g}" for key, value in self._constants.items())
        observed = dict.fromkeys(
            f"{o.name} ~ {o.family}" for o in self._outline.every_observation()
        )
        return f"Program {name}{(f'({given})' if given else '')}: {listing(observed)}"

    def __repr__(self) -> str:
        return self.describe()

    def resolve(self, schema: Schema, learnt: Learnt) -> Model:
        return self._resolve(schema)

    def _declared(self, kind: str) -> list[Syntax]:
        return [node for node in self._tree.children if node.data == kind]

    def _chosen(self, scope: ProgramScope) -> Syntax:
        programs: dict[str, Syntax] = {}
        for program in self._declared("program"):
            if programs.setdefault(program.children[0], program) is not program:
                raise scope.error(program.children[0], "a program of this name comes earlier.")
        scope.programs = frozenset(programs)
        exports = [node.children[0] for node in self._declared("export")]
        for name in exports:
            if name not in programs:
                raise scope.error(
                    name, f'no program is called "{name}". {suggestion(name, programs, "programs")}'
                )
        if len(set(exports)) > 1:
            raise scope.error(exports[-1], "export only the one program that is to be fitted.")
        if not programs:
            raise Place(self.text, 0, True).error(
                "there is no program here. Start one with the word program."
            )
        if not exports and len(programs) > 1:
            raise scope.error(
                list(programs)[1], "there are several programs. Choose one with export."
            )
        return programs[exports[0] if exports else next(iter(programs))]

    def _objects(self, scope: ProgramScope) -> None:
        for node in self._declared("composition"):
            if node.children[0] != "log_prob":
                way_round = "Only log_prob is a probability model."
                raise scope.outside(node.children[0], f"composition {node.children[0]}", way_round)
            read_options(scope, node.children[1], "level")
        for *names, space in (node.children for node in self._declared("object")):
            for name in names:
                if name in scope.sets:
                    raise scope.error(name, f'the object "{name}" is already declared.')
                match space.data:
                    case "real":
                        scope.sets[str(name)] = None
                    case "names":
                        scope.sets[str(name)] = Set(str(name), len(space.children))
                    case "finite_set":
                        scope.sets[str(name)] = Set(str(name), scope.set(space).size)
                    case _:  # Another name for the same object.
                        (other,) = space.children
                        scope.sets[str(name)] = (
                            scope.sets[other] if other in scope.sets else scope.set(space)
                        )

    def _bind_constants(self, scope: ProgramScope, declared: Syntax) -> None:
        wanted = [tuple(node.children) for node in declared.children] if declared else []
        for name, kind in wanted:
            if kind not in ("Real", "Nat"):
                construct = f"a program parameter of kind {kind}"
                raise scope.outside(kind, construct, "Only Real and Nat are read.")
            given = self._constants.get(name)
            value = float(given) if isinstance(given, Real) else math.nan
            if not (math.isfinite(value) if kind == "Real" else value >= 0 and value.is_integer()):
                words = "a finite number" if kind == "Real" else "a whole number from 0"
                if name in self._constants:
                    words += f", not {given!r}"
                raise scope.error(name, f"the program takes {name}: pass it by name, as {words}.")
            scope.bind(name, const(value))
        for name in self._constants:
            if name not in (names := [str(own) for own, _ in wanted]):
                hint = suggestion(name, names, "constants")
                raise ModelError(f'the program takes no constant "{name}". {hint}')

    def _resolve(self, schema: Schema | None) -> Model:
        scope = ProgramScope(self.text, schema)
        name, constants, _, _, options, body, returned = self._chosen(scope).children
        self._objects(scope)
        read_options(scope, options, "effects")
        self._bind_constants(scope, constants)
        scope.bound_later = frozenset(
            str(step.children[0] if step.data in ("let", "score") else step.children[0].children[0])
            for step in body.iter_subtrees()
            if step.data in ("sample", "marginalize", "let", "score")
        )
        steps = Steps(scope)
        steps.find_rows(body)
        steps.run(body)
        mixed = [o for mixture in steps.mixtures for own in mixture.classes for o in own]
        if not (observations := [*steps.observations, *mixed]):
            raise scope.outside(name, "a program with no observe", "It needs data to be fitted to.")
        for item in returned.children:
            read = item if isinstance(item, Token) else item.children[1]
            if read not in scope.names and read not in {o.name for o in observations}:
                raise scope.error(
                    read, f'"{read}" is not bound. {suggestion(read, scope.names, "bound names")}'
                )
        # A column that only an unused let reads has no say in which rows are kept.
        read = columns_of(
            *(e for o in observations for e in (o.distribution.log_density(o.y), o.y, o.via or o.y))
        )
        finite = [RowCheck(f.finite(c), c, "every column must be finite") for c in read]
        checks = [check for check in scope.checks if set(columns_of(check.holds)) <= set(read)]
        return Model(
            parameters=tuple(Parameter(node, node.name) for node in steps.priors),
            latent=Declared(steps.priors),
            observations=tuple(steps.observations),
            plates={key: Plate(key, size=plate.size) for key, plate in steps.plates.items()},
            missing={column.name: f.missing(column) for column in read},
            checks=(*checks, *finite, *_defined_terms(observations)),
            columns=frozenset(scope.columns),
            mixtures=tuple(steps.mixtures),
            score=steps.score,
        )


def _defined_terms(observations: list[Observation]) -> list[RowCheck]:
    """Whatever a program computes from its columns alone must be finite, as in a formula."""
    arguments = [argument for o in observations for argument in o.distribution.arguments()]
    terms = [n for n in walk(arguments, is_row_data) if is_row_data(n) and isinstance(n, Call)]
    return [RowCheck(f.finite(term), term, "every term must be finite") for term in terms]
