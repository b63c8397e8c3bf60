"""Measures a cheap judge against the truth, on the ratings that both have given."""

import numpy as np
from scipy import special

from bwcro_jax.errors import InputError

_CONFIDENCE = 0.8  # too small a bias misleads, where too large a one only wastes the judge


def measured_bias(truth: np.ndarray, judge: np.ndarray) -> float:
    """An upper confidence bound on `bias_sd`, from `[items, arms]` ratings with NaN for a gap.

    It is how far the judge's mean error differs between arms, net of what chance explains. An error
    that all arms share, overall or on one item, changes no comparison.
    """
    errors = judge - truth
    errors = errors[np.sum(~np.isnan(errors), axis=1) > 1]
    if np.sum(~np.isnan(errors), axis=0).min(initial=2 * bool(len(errors))) < 2:
        raise InputError("to measure it, every candidate needs two shared items that both rated")
    errors -= np.nanmean(errors, axis=1, keepdims=True)
    arms, counts = errors.shape[1], np.sum(~np.isnan(errors), axis=0)
    chance = np.mean(np.nanvar(errors, axis=0, ddof=1) / counts) * arms / (arms - 1)
    squares = np.nanmean(errors, axis=0).var() * arms
    bound = squares / special.chdtri(arms - 1, _CONFIDENCE)
    return float(np.sqrt(max(bound - chance, chance)))  # a pilot cannot show less than its noise
