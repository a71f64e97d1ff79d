"""What brms has and we do not, with the nearest thing that we offer."""

from collections.abc import Iterable

from suffice.errors import ModelError, suggestion
from suffice.language.syntax import Node

TERMS = ("factor", "as.factor", "C", "relevel", "cut", "poly", "bs", "ns", "offset", "cs")
ADDITIONS = ("trials", "weights", "se", "cens", "trunc", "rate", "precision", "bhaz")
OTHERS = ("c", "seq", "cbind", "gr", "mm", "list")

_SERIES = "Rows must be independent to collapse. Use a lagged column, or (1 | ar1(time))."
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
    "as.character": "Use factor(x).",
    "quantile": "Write the values out, as in cut(x, c(0, 18, 65, Inf)).",
    "interaction": "Write a:b.",
    "ordered": "Use factor(x, levels = c(...)).",
    "center": "Use scale(x, scale = FALSE).",
    **dict.fromkeys(("min", "max"), "For the value in each row, use pmin() or pmax()."),
    **dict.fromkeys(("mean", "sd"), "To centre or scale a column, use scale(x)."),
    **dict.fromkeys(("vreal", "vint", "dec"), "Write a custom family as a QVR program."),
}
FAMILIES = {
    "geometric": 'Use "negbinomial" with shape=1.',
    "exgaussian": 'Use "lognormal".',
    "shifted_lognormal": 'Use "lognormal".',
    "coxph": 'It is called "cox".',
    **dict.fromkeys(("quasipoisson", "com_poisson"), 'Use "negbinomial".'),
    "quasibinomial": 'Use "beta_binomial".',
    "mixture": "Write a mixture as a QVR program, with marginalize.",
    **dict.fromkeys(("normal", "linear"), 'It is called "gaussian".'),
    **dict.fromkeys(("logistic", "logit"), 'It is called "bernoulli".'),
    "t": 'It is called "student".',
    "negativebinomial": 'It is called "negbinomial".',
    "wald": 'Use "gamma" or "lognormal".',
}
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
    "thin": "Every draw is kept. Lower draws= instead.",
    **dict.fromkeys(("cores", "threads"), "Chains run on threads unasked. Leave it out."),
    **dict.fromkeys(("dropna", "na_action"), "Rows with missing values are always dropped."),
}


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
