"""R-hat, effective sample sizes and Monte Carlo errors, after Vehtari et al. (2021).

ArviZ gives the same numbers, but takes them one parameter at a time, which for most of our models
is longer than sampling. Arrays here are parameters × chains × draws.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from suffice.expr.arrays import Array
from suffice.threads import in_parallel

COLUMNS = ("mcse_mean", "ess_bulk", "ess_tail", "r_hat")
MOST_CHECKED = 2_000
_FEW_LAGS = 20
_AT_ONCE = 2**17  # Draws, few enough to stay in the cache.
TOLERATED_DIVERGENCES = 0.001
_WATCHED_LEVELS, _STRETCHES = 50, 10
_R_HAT, _ESS, _SHARE = 1.009, 450, 0.25  # A margin inside what the diagnostics ask.


@cache
def _normal_scores(count: int) -> Array:
    """For each whole and half rank, with Blom's offset."""
    shares = (np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))


def _scores(x: Array) -> tuple[Array, Array]:
    """Each value's normal score among those of its parameter, and the values in order."""
    flat = x.reshape(len(x), -1)
    order = np.argsort(flat, axis=1)
    order += flat.shape[1] * np.arange(len(x))[:, None]  # Flat indices are several times faster.
    ordered, table = flat.take(order), _normal_scores(flat.shape[1])
    ranked, scores = np.tile(table[::2], len(x)), np.empty(x.size)
    is_tied = np.zeros(flat.shape, dtype=bool)  # With the next.
    np.equal(ordered[:, :-1], ordered[:, 1:], out=is_tied[:, :-1])
    if len(tied := np.flatnonzero(is_tied)):  # They share the score of their mean rank.
        breaks = np.flatnonzero(np.diff(tied) > 1)
        first, last = tied[np.r_[0, breaks + 1]], tied[np.r_[breaks, -1]] + 1
        ranked[last] = shared = table[(first + last) % (2 * flat.shape[1])]
        ranked[tied] = shared.repeat(last - first)
    scores[order.ravel()] = ranked
    return scores.reshape(x.shape), ordered


def _r_hat(scores: Array) -> Array:
    n, means = scores.shape[2], scores.mean(axis=2)
    within = np.mean(np.vecdot(scores, scores) - n * means**2, axis=1) / (n - 1)
    return np.asarray(np.sqrt((n - 1) / n + means.var(axis=1, ddof=1) / within))


def _lagged_products(x: Array, means: Array, lags: int) -> Array:
    """parameters × lags, summed over the chains. A few are quicker without Fourier's transform."""
    count, chains, n = x.shape
    padded = np.zeros((count, chains, n + lags))
    np.subtract(x, means[:, :, None], out=padded[:, :, :n])
    if lags > _FEW_LAGS:
        power = np.sum(np.abs(np.fft.rfft(padded)) ** 2, axis=1)
        return np.fft.irfft(power, n + lags)[:, :lags]
    shifted = sliding_window_view(padded.reshape(count, -1), chains * (n + lags) - lags + 1, axis=1)
    return np.asarray(np.vecdot(shifted, shifted[:, :1]))


def _ess(x: Array, lags: int = _FEW_LAGS) -> Array:
    """By Geyer's (1992) initial monotone sequence, which for most parameters ends in a few lags."""
    _, chains, n = x.shape
    means, lags = x.mean(axis=2), min(lags, n)
    covariance = _lagged_products(x, means, lags) / (n * chains)
    within = covariance[:, :1] * n / (n - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1)[:, None])
    rho[:, 0] = 1
    count = max((lags - 1) // 2, 1)
    even = rho[:, : 2 * count : 2]
    pairs = even + rho[:, 1 : 2 * count : 2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    unended = kept[:, -1] & (lags < n)
    kept[:, -1] = False
    following = np.take_along_axis(even, kept.sum(axis=1, keepdims=True), axis=1)[:, 0]
    summed = np.sum(np.minimum.accumulate(pairs, axis=1) * kept, axis=1)
    time = 2 * summed - 1 + np.maximum(following, 0)
    found = np.asarray(chains * n / np.maximum(time, 1 / np.log10(chains * n)))
    if unended.any():
        found[unended] = _ess(x[unended], n)
    return found


def _of_ordered(ordered: Array, shares: Sequence[float]) -> Array:
    places = np.multiply(shares, ordered.shape[1] - 1)
    below, above = (ordered.T[rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (places % 1)[:, None])


def quantiles(x: Array, shares: Sequence[float]) -> Array:
    """Of each row, as `np.quantile` gives them. NumPy sorts faster than it selects several."""
    return _of_ordered(np.sort(x, axis=1), shares)


def _diagnose(x: Array) -> Array:
    count, chains, draws = x.shape
    if (half := draws // 2) < 4:
        return np.full((count, len(COLUMNS)), np.nan)
    split = (np.delete(x, half, axis=2) if draws % 2 else x).reshape(count, 2 * chains, half)
    ranked, ordered = _scores(split)
    if draws % 2:
        ordered = np.sort(x.reshape(count, -1), axis=1)
    low, middle, high = _of_ordered(ordered, [0.05, 0.5, 0.95])[:, :, None, None]
    r_hat = np.maximum(_r_hat(ranked), _r_hat(_scores(np.abs(split - middle))[0]))
    tail = np.minimum(_ess(1.0 * (split <= low)), _ess(1.0 * (split <= high)))
    error = ordered.std(axis=1, ddof=1) / np.sqrt(_ess(split))
    return np.stack([error, _ess(ranked), tail, r_hat], axis=1)


def diagnose(values: Array, chosen: Array) -> Array:
    """From chains × draws × parameters, some of the parameters × COLUMNS."""
    step = max(_AT_ONCE // (values.shape[0] * values.shape[1]), 1)

    def of(start: int) -> Array:
        own = values.take(chosen[start : start + step], axis=2)
        return _diagnose(np.ascontiguousarray(own.transpose(2, 0, 1)))

    return np.concatenate(list(in_parallel(of, range(0, len(chosen), step))))


def to_check(per_level: Array) -> Array:
    """Everything shared, and as many levels as there is room for, evenly spaced."""
    levels, room = np.flatnonzero(per_level), max(MOST_CHECKED - int((~per_level).sum()), 200)
    if len(levels) > room:
        levels = levels[np.linspace(0, len(levels) - 1, room).astype(int)]
    return np.union1d(np.flatnonzero(~per_level), levels)


def _slowest(values: Array, levels: Array) -> Array:
    """By how much the means of stretches of a chain differ, in the effects and in their squares."""
    length = values.shape[1] // _STRETCHES or 1
    centre = values[:, ::_STRETCHES].take(levels, axis=2).mean(axis=(0, 1))

    def moments(stretch: Array) -> list[Array]:
        own = stretch.take(levels, axis=1)
        own -= centre
        first = own.sum(axis=0)
        own *= own
        return [first, own.sum(axis=0), np.einsum("dl,dl->l", own, own)]

    starts = range(0, values.shape[1] - length + 1, length)
    stretches = (chain[start : start + length] for chain in values for start in starts)
    first, second, fourth = np.stack(list(in_parallel(moments, stretches)), axis=1) / length
    with np.errstate(all="ignore"):
        slowness = [
            x.var(axis=0) / (squares.mean(axis=0) - x.mean(axis=0) ** 2)
            for x, squares in ((first, second), (second, fourth))
        ]
    return np.asarray(levels[np.argsort(-np.maximum(*slowness))[:_WATCHED_LEVELS]])


def is_short(values: Array, per_level: Array) -> bool:
    """Of chains × draws × parameters. Those who ask for few draws need fewer effective ones."""
    checked = to_check(per_level)
    shared, levels = checked[~per_level[checked]], checked[per_level[checked]]
    watched = np.r_[shared, _slowest(values, levels)] if len(levels) else shared
    table = diagnose(values, watched)
    wanted = min(_ESS, _SHARE * values.shape[0] * values.shape[1])
    most = 1 + (_R_HAT - 1) * _ESS / wanted * (1.5 if len(checked) > 100 else 1)
    return bool((table[:, 1:3] < wanted).any() or (table[:, 3] > most).any())


def thin_out(arrays: Iterable[Array]) -> int:
    """Move every other draw of each chain to its front, and give their number."""
    for held in arrays:
        kept, draws = held.shape[1] // 2, held.shape[1]
        for number in range(kept):
            held[:, number] = held[:, draws - 2 * (kept - number) + 1]
    return int(kept)
