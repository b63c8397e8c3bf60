"""What a k-armed agent's labels say about each arm's mean, whichever policy bought them."""

import warnings
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax, stdtrit

from bwcro_jax.agent.setup import Setup
from bwcro_jax.agent.tickets import AgentProgress
from bwcro_jax.core import InputError
from bwcro_jax.core.labels import ResolvedSource

_MAX_ARMS, _DRAWS = 2_000, 10_000
_POOLED_WEIGHT = 10  # in labels, of all arms' variance in each one's
_SHIFT = 10  # the doubt about a biased source's common shift, in deviations of one label
_SPREADS = np.geomspace(1e-4, 1e3, 71)  # between the arms' means, in the same unit
_RULED_OUT = 20  # the likelihood ratio that rules out a small spread


def _tables(setup: Setup, progress: AgentProgress) -> np.ndarray:
    """Count, mean and scatter, each `[sources, items + 1, arms]`. The last item is the pilot."""
    problem, policy = setup.problem, cast(Any, setup.policy)
    tables = np.zeros((3, len(progress.paid), max(problem.items, 1) + 1, problem.arms))
    for (source, item, arm), tally in progress.tallies.items():
        tables[:, source - 1, item, arm] = tally
    while hasattr(policy, "base"):  # a wrapper, perhaps a user's
        policy = policy.base
    if getattr(policy, "pilot_labels", None) is not None:
        count = np.asarray(policy.pilot_labels, float)
        mean = np.asarray(policy.pilot_rewards) / np.where(count > 0, count, 1)
        stated = getattr(policy, "noise_var", None) or problem.noise_var  # it kept only totals
        variance = stated if problem.rewards == "real" else np.abs(mean * (1 - mean))
        tables[:, 0, -1] = count, mean, count * variance
    return tables


def _likelihood(setup: Setup, source: ResolvedSource, table: np.ndarray) -> list[Any]:
    """One source's `[arms, arms]` precision, that times its estimates, and a label's variance."""
    (count, values, scatter), noise, bias = table.copy(), source.noise.moments(), source.bias_sd
    if (problem := setup.problem).items:  # a second rating of an item is not a new item
        count[:-1], scatter[:-1] = count[:-1] > 0, 0
    size = count.sum(0)
    mean = (count * values).sum(0) / np.where(size > 0, size, 1)
    scatter, freedom = (scatter + count * (values - mean) ** 2).sum(0), (size - 1).clip(0)
    if not setup.has_bounded_labels() or bias is not None:
        # Tails are heavy, so arms share their variance, and Student's t has less freedom.
        pooled = (scatter.sum() + problem.noise_var + noise.added) / (freedom.sum() + 1)
        variance = (scatter + _POOLED_WEIGHT * pooled) / (freedom + _POOLED_WEIGHT)
        variance *= (stdtrit(2 + freedom / 4, 0.975) / ndtri(0.975)) ** 2
    else:  # as if there were one more label of 0 and one of 1 (Agresti and Caffo 2000)
        variance = (scatter + mean**2 + (1 - mean) ** 2) / (freedom + 2)
    # Ratings of one item have the correlation rho, so they are fitted by generalised least squares.
    raters, rho = count.sum(1), np.zeros(len(count))
    if problem.items:
        residual = (count * (values - mean) / np.sqrt(variance))[:-1]
        products = np.sum(residual.sum(1) ** 2) - np.sum(residual**2)
        rho[:-1] = np.clip(products / max(raters[:-1] @ (raters[:-1] - 1), 1), 0, 0.95)
    own, common = 1 / (1 - rho), rho / ((1 - rho) * (1 - rho + raters * rho))
    weight = noise.slope / np.sqrt(variance)
    scaled = count * noise.debias(values) * weight
    precision = (np.diag(own @ count) - (count.T * common) @ count) * np.outer(weight, weight)
    evidence = (own @ scaled - (common * scaled.sum(1)) @ count) * weight
    if bias is not None:
        doubt = (bias**2 * np.eye(len(size)) + _SHIFT**2 * variance.mean()) / noise.slope**2
        damping = np.linalg.inv(np.eye(len(size)) + precision @ doubt)
        precision, evidence = damping @ precision, damping @ evidence
    return [precision, evidence, variance.mean() / noise.slope**2]


def _posterior(precision: np.ndarray, evidence: np.ndarray, unit: float) -> list[np.ndarray]:
    """Each arm's estimate, low and high, and `[draws, arms]` of the posterior."""
    # Means are normal about an unknown level, with a half-Cauchy spread (Gelman 2006). Given the
    # level and one of a grid of spreads, the posterior is diagonal in the precision's eigenbasis.
    centre = evidence.sum() / precision.sum()
    eigenvalues, basis = np.linalg.eigh(precision)
    ones, data = basis.sum(0), (evidence - centre * precision.sum(1)) @ basis
    between, eigenvalues = np.square(unit * _SPREADS)[:, None], eigenvalues.clip(0)
    kept = 1 / (1 + between * eigenvalues)
    level_sd = (kept @ (ones**2 * eigenvalues)) ** -0.5
    level_z = kept @ (ones * data) * level_sd
    fit = (np.sum(np.log(kept) + between * kept * data**2, 1) + level_z**2) / 2 + np.log(level_sd)
    weights = softmax(fit + np.log(_SPREADS / (0.25**2 + _SPREADS**2)))
    shift = (level_sd[:, None] * kept * ones) @ basis.T  # by one deviation of the level
    means = centre + level_z[:, None] * shift + (between * kept * data) @ basis.T
    margins = ndtri(0.975) * np.sqrt(shift**2 + (between * kept) @ basis.T**2)
    # Small spreads undo a winner's luck, and large ones let one arm stand out from the rest.
    spanned = np.maximum.accumulate(fit) > fit.max() - np.log(_RULED_OUT)
    low, high = (means - margins)[spanned].min(0), (means + margins)[spanned].max(0)
    random = np.random.default_rng(0)  # the same labels give the same report
    at, normal = random.choice(len(fit), _DRAWS, p=weights), random.normal(size=(_DRAWS, len(ones)))
    draws = means[at] + shift[at] * random.normal(size=(_DRAWS, 1))
    return [weights @ means, low, high, draws + (normal * np.sqrt(between * kept)[at]) @ basis.T]


def report(setup: Setup, progress: AgentProgress) -> pd.DataFrame:
    if (problem := setup.problem).dim or not problem.fixed_arms or problem.reveals == "class":
        raise InputError(
            "with contexts an arm has no one mean to report: use audit=0.05 and `audit_report`"
        )
    if problem.arms > _MAX_ARMS:
        raise InputError(f"{problem.arms:,} arms are past a report's limit of {_MAX_ARMS:,}")
    tables = _tables(setup, progress)
    if (missing := progress.labels + progress.taught - tables[0, :, :-1].sum()) > 0:
        warnings.warn(f"left out: {missing:,.0f} labels that an older file lacks", stacklevel=3)
    if not (labels := tables[0].sum((0, 1))).any():
        raise InputError("the agent has no record of a label yet, so there is nothing to report")
    sources = zip(problem.label_model.resolved, tables.swapaxes(0, 1), strict=True)
    parts = [_likelihood(setup, source, table) for source, table in sources if table[0].any()]
    precision, evidence, variance = map(np.array, zip(*parts, strict=True))
    unit = np.sqrt(max(variance.min(), tables[1][tables[0] > 0].var()))  # arms may differ by more
    estimate, low, high, draws = _posterior(precision.sum(0), evidence.sum(0), unit)
    if problem.holdout is not None:
        estimate[1] = low[1] = high[1] = draws[:, 1] = problem.holdout
    names = pd.Index(setup.table.values or setup.table.answers or range(problem.arms), name="arm")
    frame = pd.DataFrame({"estimate": estimate, "low": low, "high": high}, names)
    return (frame if problem.rewards == "real" else frame.clip(0, 1)).assign(
        p_best=np.bincount(draws.argmax(1), minlength=problem.arms) / _DRAWS,
        labels=labels.round().astype(int),
        spent=[setup.spent(progress.paid * own) for own in np.eye(problem.arms)],
    )
