"""What brms and Bambi have and we do not, with the nearest thing that we offer."""

import re
from collections.abc import Collection, Iterable

from suffice.errors import ModelError, suggestion
from suffice.language.syntax import Node

TERMS = ("factor", "as.factor", "C", "relevel", "cut", "poly", "bs", "ns", "offset", "cs")
ADDITIONS = ("trials", "weights", "se", "cens", "trunc", "rate", "precision", "bhaz")
OTHERS = ("c", "seq", "cbind", "gr", "mm", "list")

_SERIES = "Rows must be independent to collapse. Use a lagged column, or (1 | ar1(time))."
_CUSTOM = "Write the model as a QVR program, or edit the Stan code that to_stan() exports."
_NEAREST = {
    "hsgp": "It is called gp().",
    **dict.fromkeys(("ar", "ma", "arma", "cosy", "unstr", "autocor", "acformula"), _SERIES),
    **dict.fromkeys(("sar", "fcor"), "Use car(W, gr = region), or independent effects."),
    **dict.fromkeys(("mvbind", "mvbf"), "Write mvbind(u, v) left of the tilde, or use joint()."),
    **dict.fromkeys(("bf", "brmsformula", "lf"), 'Give further formulas as sigma="~ x" and so on.'),
    "nlf": "Pass nl=True, and write the whole expression in the main formula.",
    "mi": "Rows with missing values are dropped. To keep them, use is.na(x) + coalesce(x, 0).",
    "me": "Predictors are taken as exact. For a response with a known error, use se().",
    "mmc": "A slope in mm() multiplies one column for all the memberships.",
    "thres": "The thresholds follow the categories that the data hold.",
    "subset": "Choose the rows with where=.",
    "Surv": "Write time | cens(1 - event), and any start as + trunc(lb = start).",
    "strata": "Write it on the left, as in time | cens(c) + bhaz(gr = g).",
    "frailty": "Write (1 | g).",
    "tt": "For an effect that changes with time, write tve(x).",
    **dict.fromkeys(("p", "prop", "proportion"), "Write successes | trials(n)."),
    "censored": "Write y | cens(c).",
    "truncated": "Write y | trunc(lb = 0).",
    "weighted": "Write y | weights(w).",
    "S": "Sum contrasts are C(x, sum), which leaves out the last level.",
    "T": "Choose the reference level with relevel().",
    **dict.fromkeys(("B", "binary"), "Write the comparison, inside I()."),
    "standardize": "It is called scale().",
    "as.character": "Use factor(x).",
    "quantile": "Write the values out, as in cut(x, c(0, 18, 65, Inf)).",
    "interaction": "Write a:b.",
    "ordered": "Use factor(x, levels = c(...)).",
    "center": "Use scale(x, scale = FALSE).",
    **dict.fromkeys(("min", "max"), "For the value in each row, use pmin() or pmax()."),
    **dict.fromkeys(("mean", "sd"), "To centre or scale a column, use scale(x)."),
    **dict.fromkeys(("vreal", "vint", "dec"), _CUSTOM),
}
FAMILIES = {
    "geometric": 'Write family="negbinomial", shape=1.',
    "laplace": 'Write family="asym_laplace", quantile=0.5.',
    "cauchy": 'Use "student", which estimates its degrees of freedom.',
    "exgaussian": 'Use "skew_normal" or "lognormal".',
    "shifted_lognormal": 'Use "lognormal", of the response less a known shift.',
    **dict.fromkeys(("quasipoisson", "com_poisson", "discrete_weibull"), 'Use "negbinomial".'),
    "quasibinomial": 'Use "beta_binomial", or "binomial" with robust=True.',
    **dict.fromkeys(
        ("dirichlet", "logistic_normal"),
        'If the shares come from counts, use "multinomial". Otherwise fit each share by "beta".',
    ),
    "dirichlet_multinomial": 'Use "multinomial" with robust=True, or with a group effect.',
    "hurdle_cumulative": 'Use "sratio" with cs(), and put the hurdle\'s category first.',
    "zero_inflated_beta_binomial": 'Use "zero_inflated_binomial" or "beta_binomial".',
    **dict.fromkeys(("xbeta", "ordbeta"), 'Use "zero_one_inflated_beta".'),
    "gen_extreme_value": 'Use "frechet", or a QVR program with Gumbel.',
    **dict.fromkeys(
        ("von_mises", "vonmises"), 'For angles, fit mvbind(sin(y), cos(y)) by "gaussian".'
    ),
    "wiener": 'Fit the times by "inverse.gaussian", and the choices by "bernoulli".',
    "mixture": "Write a mixture as a QVR program, with marginalize.",
    **dict.fromkeys(("custom", "custom_family"), _CUSTOM),
}
RENAMED_FAMILIES = {  # By their letters alone.
    **dict.fromkeys(("normal", "linear"), "gaussian"),
    **dict.fromkeys(("logistic", "logit"), "bernoulli"),
    **dict.fromkeys(("t", "studentt", "scat"), "student"),
    **dict.fromkeys(("asymmetriclaplace", "quantile"), "asym_laplace"),
    **dict.fromkeys(("ordinal", "orderedlogistic", "ocat"), "cumulative"),
    **dict.fromkeys(("nb", "nbinom"), "negbinomial"),
    "stoppingratio": "sratio",
    "wald": "inverse.gaussian",
    "coxph": "cox",
}
# Bambi's names for parameters, each with those of ours that it may be.
_PARAMETERS = {"alpha": ("shape",), "lam": ("shape",), "kappa": ("phi",), "psi": ("zi", "hu")}
OPTIONS = {
    "iter": "Give warmup= and draws=, each for one chain.",
    "tune": "It is called warmup.",
    "random_seed": "It is called seed.",
    "adapt_delta": "It is called target_accept.",
    "max_treedepth": "It is called max_tree_depth.",
    "control": "Give target_accept= or max_tree_depth= directly.",
    "inference_method": "It is called method.",
    "algorithm": "It is called method.",
    "subset": "Choose the rows with where=.",
    "weights": "Write y | weights(w) for copies of a row, or y | precision(w) as in lm and glm.",
    "offset": "Write it as a term, such as offset(log(t)).",
    **dict.fromkeys(("stanvars", "stan_funs"), _CUSTOM),
    "autocor": _SERIES,
    "sample_prior": "To sample the priors alone, pass prior_only=True.",
    "thin": "Every draw is kept. Lower draws= instead.",
    **dict.fromkeys(("cores", "threads"), "Chains run on threads unasked. Leave it out."),
    **dict.fromkeys(("dropna", "na_action"), "Rows with missing values are always dropped."),
}


def _renamed(name: str, ours: Collection[str]) -> str | None:
    return next((own for own in _PARAMETERS.get(name, ()) if own in ours), None)


def renamed_option(key: str, value: object, parameters: Collection[str]) -> str | None:
    """How to give a parameter that came under Bambi's name."""
    name = key.removeprefix("link_")
    if (ours := _renamed(name, parameters)) is None:
        return None
    flipped = name == "psi" and key == name
    if isinstance(value, int | float):
        written = f"{1 - value if flipped else value:g}"
    else:
        written = '"' + re.sub(rf"^\s*{name}\s*~", "~", str(value)) + '"'
    note = f" It is 1 - {name}, so any coefficients change their signs." if flipped else ""
    return f"Write {key.removesuffix(name)}{ours}={written}.{note}"


def renamed_key(key: str, known: Collection[str]) -> str | None:
    """The same for a prior's key, which may start with such a name."""
    name, bar, rest = key.partition("_")
    ours = _renamed(name, [own.removesuffix(bar + rest) for own in known])
    note = f" It is 1 - {name}, so mirror the prior." if name == "psi" else ""
    return ours and f'Write "{ours}{bar}{rest}".{note}'


def unknown_function(call: Node, functions: Iterable[str]) -> ModelError:
    name = call.value
    if name in _NEAREST:
        return call.error(f"{name}() is not supported. {_NEAREST[name]}")
    if name in TERMS:
        return call.error(f"{name}() must be a term of its own, outside any expression.")
    if name in (*ADDITIONS, *OTHERS):
        return call.error(f"{name}() cannot stand here.")
    hint = suggestion(name, [*functions, *TERMS, *ADDITIONS], "functions")
    return call.error(f"there is no function {name}(). {hint}")
