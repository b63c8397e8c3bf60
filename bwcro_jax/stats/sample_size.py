"""Sample size: how many trials an interval of a given width needs, estimated from those run."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bwcro_jax.errors import InputError
from bwcro_jax.stats.comparisons import paired
from bwcro_jax.stats.intervals import upper_tail
from bwcro_jax.stats.selection import Selection, resolve_variable, select, split_policies
from bwcro_jax.stats.tables import summary

# Student's t needs about z²/2 more trials than the normal distribution does, and z stays below 9.
_MAX_EXTRA_TRIALS = 50
_MAX_TRIALS = 1e15


def _min_trials(ratio: np.ndarray, tail: float) -> np.ndarray:
    """The least n ≥ 2 with t(n − 1)·ratio ≤ √n, or NaN above `_MAX_TRIALS`."""
    normal = np.maximum(2, np.floor(np.square(special.ndtri(tail) * ratio)))
    counts = np.where(normal < _MAX_TRIALS, normal, np.nan)[:, None] + np.arange(_MAX_EXTRA_TRIALS)
    enough = special.stdtrit(counts - 1, tail) * ratio[:, None] <= np.sqrt(counts)
    return counts[:, 0] + enough.argmax(axis=1)


def trials_needed(
    results: xr.Dataset,
    half_width: float,
    /,
    variable: str | None = None,
    *,
    versus: str | None = None,
    relative: bool = False,
    per_step: bool = False,
    confidence: float = 0.95,
    distinct: bool = False,
    **at: Selection,
) -> pd.DataFrame:
    """The number of trials that makes each mean's interval ± `half_width`, at the same variance.

    The columns are the current `trials`, `estimate` and `half_width`, and the total `needed`.
    The index and the other arguments are those of `summary`.

    Args:
        versus: size the paired difference from this policy, in place of each policy's own mean.
        relative: take `half_width` as a share of the estimate, such as 0.05.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> table = bw.stats.trials_needed(results, 0.01, relative=True, policy="wiw")
    >>> bool(table.needed.max() > 50)
    True
    """
    if not isinstance(half_width, Real) or not 0 < half_width < math.inf:
        raise InputError(f"half_width = {half_width!r}: should be a number above 0")
    results, tail = select(results, at), upper_tail(confidence)
    variable = resolve_variable(results, variable)
    options: dict[str, Any] = {"per_step": per_step, "confidence": confidence, "distinct": distinct}
    if versus is None:
        pilot = summary(results, variable, **options)
        estimate, low, high = (pilot[variable + suffix] for suffix in ("", "_low", "_high"))
    else:
        others, versus = split_policies(results, versus, variable)
        # Only the width is read, so either direction will do.
        pilot = paired(results, others, versus, variable, better="less", **options)
        estimate, low, high = pilot["difference"], pilot["low"], pilot["high"]
    trials, margin = pilot["trials"], (high - low) / 2
    # The standard deviation that the interval implies, which is never zero for a proportion.
    std = margin * trials**0.5 / special.stdtrit(trials.to_numpy() - 1, tail)
    wanted = half_width * estimate.abs() if relative else half_width
    needed = _min_trials((std / wanted).mask(std == 0, 0).to_numpy(), tail)
    table = pd.DataFrame({"trials": trials, "estimate": estimate, "half_width": margin})
    table["needed"] = pd.array(needed, dtype="Int64")
    width = f"{100 * half_width:g}%" if relative else f"{half_width:g}"
    what = variable + " per step" * per_step + f" minus that of {versus!r}" * (versus is not None)
    table.attrs["note"] = f"Trials for a {100 * confidence:g}% interval of ± {width} on {what}."
    return table
