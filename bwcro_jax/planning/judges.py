"""Measures a cheap judge against the truth, on the ratings that both have given."""

import dataclasses

import numpy as np
from scipy import special

from bwcro_jax.core import Labels
from bwcro_jax.core.component import with_fields
from bwcro_jax.errors import InputError, naming
from bwcro_jax.planning.pilot import PilotTable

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


def with_measured_judges(labels: Labels, table: PilotTable) -> Labels:
    """Each source that has a column gets the `bias_sd` and the `noise_var` that are not stated."""
    sources = dict(labels.sources or {})
    for name, ratings in table.judges.items():
        with naming(f"pilot_table: {name}"):
            measured = {"bias_sd": measured_bias(table.values, ratings)}
        if not table.is_binary:
            own, truth = (np.nanvar(x, axis=0).mean() for x in (ratings, table.values))
            measured["noise_var"] = float(max(own - truth, 0))
        unstated = {key: x for key, x in measured.items() if getattr(sources[name], key) is None}
        sources[name] = with_fields(sources[name], **unstated)
    return dataclasses.replace(labels, sources=sources)
