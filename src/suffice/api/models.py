"""Making a model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from suffice.errors import ModelError
from suffice.formulas.formula import Formula
from suffice.formulas.joint import Joint, split_responses
from suffice.model.model import PriorOnly, Spec
from suffice.qvr.program import Program


def formula(
    text: str,
    family: str = "gaussian",
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    center: bool = True,
    data2: Mapping[str, Any] | None = None,
    **options: Any,
) -> Formula | Joint:
    """A regression in brms's notation.

    Args:
        text: Such as ``"y | trials(n) ~ x + (1 | g)"``.
        family: By its name in brms.
        link: For the mean. The default is brms's, except that gamma's is log.
        priors: In Stan's spelling, by label, term or class: ``{"b": "normal(0, 1)"}``.
        center: Whether the intercept's prior applies with the predictors at their means.
        data2: Matrices that the formula names, each a DataFrame labelled by level, or an array or a
            sparse matrix whose levels count from 0.
        **options: For the family's other parameters, a formula (``sigma="~ group"``), a fixed
            number (``shape=2``) or a link (``link_sigma="identity"``). With ``nl=True`` the
            right side is an expression, and each parameter in it takes a formula likewise. With
            ``mvbind(u, v)`` on the left, ``rescor=False`` makes gaussian residuals independent.
    """
    if not (texts := split_responses(text)):
        return Formula(text, family, link, priors, center, data2, **options)
    rescor = options.pop("rescor", None)
    parts = [Formula(own, family, link, None, center, data2, **options) for own in texts]
    return Joint(parts, parts[0].family.name == "gaussian" if rescor is None else rescor, priors)


def joint(
    *models: Formula | Joint | str, rescor: bool = False, priors: Mapping[str, str] | None = None
) -> Joint:
    """One model of several responses, each with its own formula and family.

    Each label starts with its response's name. Terms such as ``(1 |p| g)`` that share an id are
    correlated across the responses.

    Args:
        models: Results of `formula`, or the text of gaussian ones.
        rescor: Whether the residuals are correlated. Every response must then be gaussian.
        priors: Beside each formula's own: for ``"rescor"``, by a full label, or for every response.
    """
    parts = [formula(model) if isinstance(model, str) else model for model in models]
    if len(parts) < 2 or not all(isinstance(part, Formula) for part in parts):
        raise ModelError(
            'joint takes two or more formulas of one response each, as in joint("u ~ x", '
            'formula("n ~ x", "poisson")).'
        )
    return Joint([part for part in parts if isinstance(part, Formula)], rescor, priors)


def program(text: str, /, **constants: float) -> Program:
    """A model written in QVR. `constants` are those that its header takes."""
    return Program(text, constants)


def load(path: str | os.PathLike[str], /, **constants: float) -> Program:
    """The QVR program in a file."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f'cannot read the program "{path}" as UTF-8 text: {error}') from None
    return Program(text, constants)


def is_program_path(text: str) -> bool:
    return text.lower().endswith(".qvr") and "~" not in text[1:]


def from_recipe(recipe: Mapping[str, Any]) -> Spec:
    def own(recipe: Mapping[str, Any]) -> Formula:
        return Formula(recipe["formula"], **recipe["options"])

    spec: Spec
    if "joint" in recipe:
        spec = Joint(list(map(own, recipe["joint"])), recipe["rescor"], recipe["priors"])
    elif "program" in recipe:
        spec = Program(recipe["program"], recipe["constants"])
    else:
        spec = own(recipe)
    return PriorOnly(spec) if recipe.get("prior_only") else spec


def as_model(model: Spec | str, options: Mapping[str, Any], prior_only: bool = False) -> Spec:
    if prior_only:
        spec = as_model(model, options)
        return spec if isinstance(spec, PriorOnly) else PriorOnly(spec)
    if isinstance(model, os.PathLike) or (isinstance(model, str) and is_program_path(model)):
        return load(model, **options)
    if isinstance(model, str):
        return formula(model, **options)
    if not isinstance(model, Spec):
        raise ModelError(
            f"the model comes first, and cannot be a {type(model).__name__}. "
            "Pass a formula's text, or the result of formula(), program() or load()."
        )
    if options:
        raise ModelError(
            f'"{next(iter(options))}" is not an option here. Those of a formula go to formula(), '
            "or beside the formula's text."
        )
    return model
