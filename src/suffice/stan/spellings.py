"""Stan's names for our operations, and for the larger expressions that have one."""

import math

from suffice.expr import functions as f
from suffice.expr.nodes import ONE, ZERO, Call, Const, Expr, const
from suffice.families.in_stan import Named

_SAME = """
    sqrt abs exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh erf erfc digamma lgamma floor ceil trunc fmod pow
"""
_RENAMED = {name: name for name in _SAME.split()} | {
    "sigmoid": "inv_logit",
    "softplus": "log1p_exp",
    "logaddexp": "log_sum_exp",
    "ndtr": "Phi",
    "log_ndtr": "std_normal_lcdf",
    "min": "fmin",
    "max": "fmax",
    "log1p_unit": "log1p",
    "missing": "is_nan",
    "ndtri": "inv_Phi",
}


def _idiom(node: Expr) -> Named | Expr | None:
    """A pattern only suggests the arguments. Building the function of them again decides."""
    match node:
        case Call("add", (x, Call("sub", (a, b)))) if a is b:
            return x
        case Call("logaddexp", (x, Call("add", (_, Const(least))))) if least == -math.inf:
            return x
        case Call("mul", (a, b)) if a is b:
            return Named("square", (a,))
        case Call("neg", (Call("softplus", (Call("neg", (x,)),)),)):
            return Named("log_inv_logit", (x,))
        case Call("neg", (Call("softplus", (x,)),)):
            return Named("log1m_inv_logit", (x,))
        case Call("where", (Call("lt", (_, x)), _, _)) if node is f.log1mexp(x):
            return Named("log1m_exp", (x,))
        case Call("add", (_, Call("where", (Call("lt", (x, _)), _, _)))) if node is f.stirling(x):
            return Named("lgamma_remainder", (x,))
        case Call("sub", (Call("add", (_, upper)), lower)):
            match _idiom(upper), _idiom(lower):
                case Named(_, (Call("add", (_, k)),)), Named(_, (Expr() as x,)) if (
                    node is f.log_rising(x, k)
                ):
                    return Named("log_rising_ratio", (x, k))
    return None


def spelling(node: Call) -> Named | Expr | None:
    """A call, or an equal expression that has a spelling. Operators have neither."""
    if (found := _idiom(node)) is not None:
        return found
    match node:
        case Call(op, args) if op in _RENAMED:
            return Named(_RENAMED[op], args)
        case Call("finite", (x,)):
            return f.absolute(x) < const(math.inf)
        case Call("erfinv", (x,)):
            return Named("inv_erfc", (1 - x,))
        case Call("xlogy", (a, b)):
            return a * f.log(b) if isinstance(a, Const) else f.times(a, f.log(b))
        case Call("log_gamma_cdf", (a, x)):
            return Named("gamma_lcdf", (x, a, ONE))
        case Call("log_gamma_survival", (a, x)):
            return Named("gamma_lccdf", (x, a, ONE))
        case Call("log_beta_cdf", (a, b, logit)):
            return Named("beta_lcdf", (f.sigmoid(logit), a, b))
        case Call("log_skew_normal_cdf", (z, alpha)):
            return Named("skew_normal_lcdf", (z, ZERO, ONE, alpha))
        case Call("log_tweedie_series", args):
            return Named("log_tweedie_series", args)
        case Call("log_beta_binomial_cdf", (a, b, n, y)):
            return Named("beta_binomial_tail", (y, n, a, b))
    return None
