"""A random sample of an agent's decisions: their error rate, and alarms when it has risen."""

import bisect
import hashlib
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln, expit, xlogy

from bwcro_jax.agent.setup import Options, Setup

_ALPHA, _TRUSTED = 0.05, 30  # the labels from which a variance is trusted
_SHARES = expit(np.arange(-4.5, 3.1, 0.5))  # each bet is that the odds of such a rank have doubled
_STAKES = (1 - _SHARES) / np.sum(1 - _SHARES)  # most error rates are small


def is_audited(options: Options, step: int) -> bool:
    digest = hashlib.blake2b(b"%d %d %d" % (options.seed, options.trial, step), digest_size=8)
    return int.from_bytes(digest.digest()) < options.audit * 2**64


def is_plausible(mean: Any, total: Any, count: Any) -> np.ndarray:
    """Robbins's (1970) beta-binomial confidence sequence, for `count` values within [0, 1]."""
    fit = xlogy(total, mean) + xlogy(count - total, 1 - mean)
    return fit - betaln(total + 1, count - total + 1) > np.log(_ALPHA)


def alarms(scores: np.ndarray, threshold: float, random: np.random.Generator) -> list[int]:
    """The positions at which scores have fallen from their level since the last alarm."""
    # Until then a score's rank among those before it is uniform, so bets on low ranks are fair.
    # Their Shiryaev-Roberts sum needs n scores or more, on average, to reach n (Vovk 2021).
    found, earlier, wealth = [], list[float](), np.zeros(len(_SHARES))
    for at, (score, tie) in enumerate(zip(scores, random.random(len(scores)), strict=True)):
        bisect.insort(earlier, score)
        below, up_to = bisect.bisect_left(earlier, score), bisect.bisect_right(earlier, score)
        rank = (below + tie * (up_to - below)) / len(earlier)
        wealth = (wealth + _STAKES) * (1 + (rank < _SHARES)) / (1 + _SHARES)
        if wealth.sum() >= threshold:
            found.append(at)
            earlier, wealth = [], np.zeros(len(_SHARES))
    return found


def audit_report(setup: Setup, audits: dict[Any, Any], threshold: float) -> pd.Series:
    problem, options, count = setup.problem, setup.options, len(audits)
    # Labels that came together go by ticket, so that a list sorted by class raises no alarm.
    arrivals, _, actions, scores = np.reshape([k + audits[k] for k in sorted(audits)], (-1, 4)).T
    noise = problem.label_model.resolved[setup.audit_source() - 1].noise
    moments, by_class = noise.moments(), problem.reveals == "class"
    if by_class:  # a wrong class may still be one for which the action is right
        payoffs = np.asarray(problem.payoffs)
        moments = noise.moments(len(payoffs), (payoffs == payoffs.max(1, keepdims=True)).mean(0))
    offsets = moments.offset + np.zeros(problem.arms)
    scores = moments._replace(offset=offsets[actions.astype(int)]).debias(scores)
    estimate, low, high = scores.mean() if count else np.nan, -np.inf, np.inf
    if by_class or setup.has_bounded_labels():
        least, span = -offsets.max() / moments.slope, (1 + np.ptp(offsets)) / moments.slope
        means, total = np.linspace(0, 1, 100_001), np.clip((scores - least) / span, 0, 1).sum()
        low, high = np.clip(least + span * means[is_plausible(means, total, count)][[0, -1]], 0, 1)
    elif count >= _TRUSTED:  # his normal mixture, which is asymptotic (Waudby-Smith et al. 2024)
        margin = scores.std(ddof=1) * np.sqrt((count + 1) * np.log((count + 1) / _ALPHA**2)) / count
        low, high = estimate - margin, estimate + margin
    name = "mean reward"
    if by_class or (problem.payoffs is not None and problem.rewards == "binary"):
        name, estimate, low, high = "error rate", 1 - estimate, 1 - high, 1 - low
    ties = np.random.default_rng([options.seed, options.trial, *b"audit"])  # not a user's stream
    found = estimate, low, high, count, [int(arrivals[i]) for i in alarms(scores, threshold, ties)]
    return pd.Series(found, ["estimate", "low", "high", "labels", "alarms"], name=name)
