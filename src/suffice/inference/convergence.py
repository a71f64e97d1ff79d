"""R-hat, effective sample sizes and Monte Carlo errors, after Vehtari et al. (2021).

ArviZ gives the same numbers, but takes them one parameter at a time, which for most of our models
is longer than sampling. Arrays here are parameters × chains × draws.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

from suffice.expr.arrays import Array

COLUMNS = ("mcse_mean", "ess_bulk", "ess_tail", "r_hat")
MOST_CHECKED = 2_000
_FEW_LAGS = 12
TOLERATED_DIVERGENCES = 0.001
_WATCHED_LEVELS, _STRETCHES = 50, 10
_R_HAT, _ESS, _SHARE = 1.009, 450, 0.25  # A margin inside what the diagnostics ask.


@cache
def _normal_scores(count: int) -> Array:
    """For each whole and half rank, with Blom's offset."""
    shares = (np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))


def _ranked(x: Array) -> Array:
    flat = x.reshape(len(x), -1)
    order = np.argsort(flat, axis=1)
    order += flat.shape[1] * np.arange(len(x))[:, None]  # Flat indices are several times faster.
    ordered, scores = flat.take(order), np.empty(x.size)
    starts = np.flatnonzero(np.c_[np.ones(len(x), dtype=bool), ordered[:, 1:] != ordered[:, :-1]])
    ties, table = np.diff(starts, append=x.size), _normal_scores(flat.shape[1])
    firsts = np.tile(np.arange(flat.shape[1]), len(x)).take(starts)
    scores[order.ravel()] = table.take(2 * firsts + ties - 1).repeat(ties)
    return scores.reshape(x.shape)


def _r_hat(x: Array) -> Array:
    n, within = x.shape[2], x.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt((n - 1) / n + x.mean(axis=2).var(axis=1, ddof=1) / within))


def _ess(x: Array, lags: int = _FEW_LAGS) -> Array:
    """By Geyer's (1992) initial monotone sequence, which for most parameters ends in a few lags."""
    _, chains, n = x.shape
    means, length = x.mean(axis=2), 1 << (n + min(lags, n) - 1).bit_length()
    spectrum, lags = np.fft.rfft(x - means[:, :, None], length), min(length - n, n)
    power = np.einsum("pcf,pcf->pf", parts := spectrum.view(float), parts)
    covariance = np.fft.irfft(power[:, ::2] + power[:, 1::2], length)[:, :lags] / (n * chains)
    within = covariance[:, :1] * n / (n - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1)[:, None])
    rho[:, 0] = 1
    count = max((lags - 1) // 2, 1)
    even = rho[:, : 2 * count : 2]
    pairs = even + rho[:, 1 : 2 * count : 2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    unended, kept[:, -1] = kept[:, -1] & (lags < n), False
    following = np.take_along_axis(even, kept.sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = (
        2 * np.sum(np.minimum.accumulate(pairs, axis=1) * kept, axis=1)
        - 1
        + np.maximum(following, 0)
    )
    found = np.asarray(chains * n / np.maximum(time, 1 / np.log10(chains * n)))
    if unended.any():
        found[unended] = _ess(x[unended], n)
    return found


def quantiles(x: Array, shares: Sequence[float]) -> Array:
    """Of each row, as `np.quantile` gives them. NumPy sorts faster than it selects several."""
    ordered, places = np.sort(x, axis=1).T, np.multiply(shares, x.shape[1] - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return np.asarray(below + (above - below) * (places % 1)[:, None])


def diagnose(x: Array) -> Array:
    """parameters × COLUMNS"""
    half = x.shape[2] // 2
    if half < 4:
        return np.full((len(x), len(COLUMNS)), np.nan)
    low, middle, high = quantiles(x.reshape(len(x), -1), [0.05, 0.5, 0.95])[:, :, None, None]
    split = np.concatenate([x[:, :, :half], x[:, :, -half:]], axis=1)
    with np.errstate(all="ignore"):
        ranked = _ranked(split)
        r_hat = np.maximum(_r_hat(ranked), _r_hat(_ranked(np.abs(split - middle))))
        tail = np.minimum(_ess(1.0 * (split <= low)), _ess(1.0 * (split <= high)))
        error = x.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(split))
        return np.stack([error, _ess(ranked), tail, r_hat], axis=1)


def to_check(per_level: Array) -> Array:
    """Everything shared, and as many levels as there is room for, evenly spaced."""
    levels, room = np.flatnonzero(per_level), max(MOST_CHECKED - int((~per_level).sum()), 200)
    if len(levels) > room:
        levels = levels[np.linspace(0, len(levels) - 1, room).astype(int)]
    return np.union1d(np.flatnonzero(~per_level), levels)


def _slowest(values: Array, levels: Array) -> Array:
    """By how much the means of stretches of a chain differ, in the effects and in their squares."""
    length = values.shape[1] // _STRETCHES or 1
    own = (
        values[:, : length * min(_STRETCHES, values.shape[1])]
        .take(levels, axis=2)
        .astype(np.float32)
    )
    own -= own.mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        slowness = [
            x.reshape(-1, length, len(levels)).mean(axis=1).var(axis=0) / x.var(axis=(0, 1))
            for x in (own, own * own)
        ]
    return np.asarray(levels[np.argsort(-np.maximum(*slowness))[:_WATCHED_LEVELS]])


def is_short(values: Array, per_level: Array) -> bool:
    """Of chains × draws × parameters. Those who ask for few draws need fewer effective ones."""
    checked = to_check(per_level)
    shared, levels = checked[~per_level[checked]], checked[per_level[checked]]
    watched = np.r_[shared, _slowest(values, levels)] if len(levels) else shared
    table = diagnose(np.ascontiguousarray(values[:, :, watched].transpose(2, 0, 1)))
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
