"""A family by its name, or an error that says how to write what was meant."""

import re
from contextlib import suppress

from suffice.errors import ModelError, suggestion
from suffice.families.registry import FAMILIES, Family
from suffice.language import vocabulary
from suffice.language.syntax import Node, parse

# As a program observes one class, whose `level` is its linear predictor.
_COMPONENTS = {
    "gaussian": "Normal(loc=level[z], scale=spread[z])",
    "student": "StudentT(df=4.0, loc=level[z], scale=spread[z])",
    "lognormal": "LogNormal(loc=level[z], scale=spread[z])",
    "gamma": "Gamma(concentration=spread[z], rate=spread[z] * exp(-level[z]))",
    "exponential": "Exponential(rate=exp(-level[z]))",
    "poisson": "Poisson(rate=exp(level[z]))",
}


def _mixture(call: Node, formula: object) -> str:
    """The program for a mixture of like classes, less any terms."""
    names = [x.value.lower() for x in call.unnamed]
    given = {name: x.value for name, x in call.keywords.items()}
    count = len(names) * (int(given["nmix"]) if given.get("nmix", "").isdigit() else 1)
    response = re.match(r"\s*([A-Za-z_]\w*)\s*~", str(formula))
    if len(set(names)) != 1 or names[0] not in _COMPONENTS or not 2 <= count <= 100:
        return vocabulary.FAMILIES["mixture"]
    law = _COMPONENTS[names[0]]
    steps = [
        f"sample share <- Dirichlet(concentration=[{', '.join(['1.0'] * count)}])",
        "sample level : Class <- Normal(loc=0.0, scale=10.0)",
        *(["sample spread : Class <- HalfNormal(scale=5.0)"] if "spread" in law else []),
        "marginalize z : Row <- Categorical(probs=share)",
        f"    observe {response[1] if response else 'y'} : Row <- {law}",
        "return level",
    ]
    return (
        "Pass this to sf.program(), with priors in your units and any terms added to level[z]:\n"
        f"object Row : FinSet 1\nobject Class : FinSet {count}\nprogram mixture : Row -> Real 1\n"
        + "\n".join(f"    {step}" for step in steps)
    )


def _as_called(text: str, formula: object) -> str:
    """For R's way of giving a family, as in poisson("sqrt")."""
    with suppress(ModelError):
        call = parse(text, "")
        if call.value == "mixture":
            return _mixture(call, formula)
        if (name := call.value.lower()) not in FAMILIES:
            return _hint(name)
        links = dict(zip(["link"], call.unnamed, strict=False)) | call.keywords
        pairs = ({"family": name} | {key: x.value for key, x in links.items()}).items()
        return "Write " + ", ".join(f'{key}="{value}"' for key, value in pairs) + "."
    return 'Give its name alone, and any link apart: family="poisson", link="sqrt".'


def _hint(key: str) -> str:
    plain = {re.sub("[^a-z]", "", name): name for name in FAMILIES}
    letters = re.sub("[^a-z]", "", key).replace("negativebinomial", "negbinomial")
    if name := plain.get(letters) or vocabulary.RENAMED_FAMILIES.get(letters):
        return f'Write family="{name}".'
    return vocabulary.FAMILIES.get(key) or suggestion(key, FAMILIES, "families")


def family_named(name: object, formula: object) -> Family:
    text = str(name).strip()
    if text.lower() not in FAMILIES:
        hint = _as_called(text, formula) if "(" in text else _hint(text.lower())
        raise ModelError(f'there is no family "{name}". {hint}')
    return FAMILIES[text.lower()]
