"""Paired differences between policies, their tests, and corrections for multiple testing."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy  # its `stats` takes a second to load, and does so on first use
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats import selection
from bwcro_jax.stats.intervals import difference_interval, is_proportion, mean_interval
from bwcro_jax.stats.rows import Rows
from bwcro_jax.stats.selection import Better, Selection, check_choice, policies_of, select

Test = Literal["t", "wilcoxon"]
Correction = Literal["holm", "bonferroni", "bh", "by", "none"]
Family = Literal["table", "cell"]

_TEST_NAMES = {"t": "paired t-tests", "wilcoxon": "Wilcoxon signed-rank tests"}
_CORRECTION_NAMES = {
    "holm": "Holm's",
    "bonferroni": "Bonferroni's",
    "bh": "Benjamini and Hochberg's",
    "by": "Benjamini and Yekutieli's",
    "none": "no",
}
_CHUNK = 2**19  # differences held at once, since pairs can far outnumber the rows of a result


def _signed_rank_test(differences: np.ndarray) -> tuple[float, float]:
    differences = differences[abs(differences) > 0]
    if not differences.size:
        return 1.0, 0.0
    direction = np.sign(differences) @ scipy.stats.rankdata(abs(differences))
    return float(scipy.stats.wilcoxon(differences).pvalue), direction


def _test_rows(first: xr.DataArray, second: xr.DataArray, test: Test, level: float) -> pd.DataFrame:
    """Each row's difference, its two-sided `p`, and `lead`, positive if `first` is the larger."""
    interval = difference_interval(first, second, level)
    trials, mean, se, *_ = (part.values for part in interval.values())
    differences, lead = np.subtract(first.values, second.values, dtype=float), mean
    if test == "wilcoxon" and not is_proportion(first):
        p, lead = np.vectorize(_signed_rank_test, signature="(n)->(),()")(differences)
    else:
        # The sign test is McNemar's on 0/1 values, and constant differences have no t statistic.
        signs = is_proportion(first) | ~(se > 1e-12 * abs(mean))
        p = 2 * scipy.special.stdtr(trials - 1, -abs(mean) / np.where(signs, np.nan, se))
        wins, losses = (differences[signs] > 0).sum(axis=1), (differences[signs] < 0).sum(axis=1)
        p[signs] = 2 * scipy.special.bdtr(np.minimum(wins, losses), wins + losses, 0.5)
    table = pd.DataFrame(interval).rename(columns={"mean": "difference"})
    return table.assign(p=np.where(trials > 1, np.minimum(p, 1), np.nan), lead=lead)


def adjust_p_values(p: np.ndarray, correction: Correction) -> np.ndarray:
    """Adjust one family's p-values for multiple testing. A NaN does not count as a test."""
    adjusted, tested = p.copy(), np.flatnonzero(~np.isnan(p))
    order = tested[np.argsort(p[tested])]
    if correction == "holm":
        adjusted[order] = np.maximum.accumulate(p[order] * np.arange(order.size, 0, -1))
    elif correction == "bonferroni":
        adjusted *= order.size
    elif correction != "none" and order.size:
        adjusted[order] = scipy.stats.false_discovery_control(p[order], method=correction)
    return np.minimum(adjusted, 1)


def _test_pairs(
    samples: xr.DataArray,
    pairs: np.ndarray,
    confidence: float,
    test: Test = "t",
    correction: Correction = "holm",
    family: Family = "table",
) -> tuple[pd.DataFrame, str]:
    """Test `pairs`, each two rows of `samples` and a cell. Also returns the method in words.

    `lead` is 0 where the corrected test does not decide.
    """
    check_choice("test", test, Test)
    check_choice("correction", correction, Correction)
    check_choice("family", family, Family)
    # A test that is repeated within a family counts once.
    pairs, repeats = np.unique(pairs * [1, 1, family == "cell"], axis=0, return_inverse=True)
    size = 1 + _CHUNK // samples.sizes["trial"]
    chunks = (pairs[start : start + size].T for start in range(0, len(pairs), size))
    table = pd.concat(_test_rows(samples[a], samples[b], test, confidence) for a, b, _ in chunks)
    families = table["p"].groupby(pairs[:, 2])
    table["p_adjusted"] = families.transform(lambda p: adjust_p_values(p.to_numpy(), correction))
    table["lead"] *= table["p_adjusted"] <= 1 - confidence
    return table.iloc[repeats.ravel()], (
        f"{'exact McNemar tests' if is_proportion(samples) else _TEST_NAMES[test]} at the "
        f"{100 * (1 - confidence):g}% level, with {_CORRECTION_NAMES[correction]} correction "
        f"{'over the table' if family == 'table' else 'within each cell'}"
    )


def best_and_ties(
    samples: xr.DataArray, sign: int, rows: np.ndarray, cells: np.ndarray, level: float, **how: Any
) -> tuple[np.ndarray, str]:
    """Mark each of `rows` as its cell's "best", a "tie" that no test finds worse, or ""."""
    means = sign * pd.Series(mean_interval(samples[rows], level)["mean"])
    best, beaten = np.array(means == means.groupby(cells).transform("min")), np.array(means.isna())
    # Every pair is tested, because the best is itself chosen from these trials.
    members = pd.DataFrame({"cell": cells, "row": range(len(rows))})
    cell, a, b = members.merge(members, on="cell").query("row_x < row_y").to_numpy().T
    tests, method = _test_pairs(samples, np.c_[rows[a], rows[b], cell], level, **how)
    lead = sign * tests["lead"].to_numpy()
    beaten[a[best[b] & (lead > 0)]] = beaten[b[best[a] & (lead < 0)]] = True
    return np.select([best, ~beaten], ["best", "tie"], ""), method


def _test_policies(
    results: xr.Dataset,
    variable: str,
    per_step: bool,
    names: list[tuple[str, str]],
    distinct: bool,
    *testing: Any,
) -> tuple[pd.DataFrame, str]:
    """`_test_pairs` for each two policies in `names`, at each setting of the axes of either."""
    run, rows = Rows(results, variable), Rows(results, variable, distinct=distinct)
    policies, sample_of = policies_of(results), run.of_entry[rows.places.index]
    by_policy = dict(zip(policies, rows.of_entry.reshape(len(policies), -1), strict=True))
    sides = pd.DataFrame(np.vstack([np.c_[by_policy[x], by_policy[y]] for x, y in names]))
    a, b = sides.drop_duplicates().to_numpy().T
    first, second = (rows.places.take(side).reset_index(drop=True) for side in (a, b))
    places = first.mask(first < 0, second)
    places.insert(1, "versus", second["policy"])
    samples = run.take(selection.trial_values(results, variable, per_step))
    table, method = _test_pairs(
        samples, np.c_[sample_of[a], sample_of[b], rows.cells(places)], *testing
    )
    return table.set_axis(rows.index(places)), method


def _better_policy(lead: pd.Series, variable: str, better: Better | None) -> np.ndarray:
    """The better of each row's `policy` and `versus`, or "" where their `lead` is 0 or NaN."""
    try:
        loss = selection.loss_sign(variable, better) * lead
    except InputError as error:
        if better is not None:
            raise
        warnings.warn(str(error), stacklevel=3)  # the other columns do not need the direction
        return np.where(abs(lead) > 0, "?", "")
    sides = [lead.index.get_level_values(side).to_numpy(object) for side in ("policy", "versus")]
    return np.select([loss < 0, loss > 0], sides, "")


def paired(
    results: xr.Dataset,
    a: str | Sequence[str],
    b: str,
    /,
    variable: str | None = None,
    *,
    better: Better | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    distinct: bool = False,
    **at: Selection,
) -> pd.DataFrame:
    """Policy `a` minus policy `b`, trial by trial, indexed by `a` and by the grid's axes.

    The columns are `versus`, `trials`, `difference`, `se`, `low`, `high` and `better`, which is the
    better policy's name, or "" if the interval does not decide. `a` may be a list, and `variable`
    is by default regret, or reward under replay. `better` is as in `compare`, and the other
    arguments are those of `summary`. Only `compare` corrects for multiple comparisons.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.stats.paired(results, "wiw", "ucb").better.tolist()
    ['wiw', 'wiw']
    """
    results = select(results, at)
    variable = selection.resolve_variable(results, variable)
    _, b = selection.split_policies(results, b, variable)
    if (b, b) in (pairs := [(name, b) for name in policies_of(select(results, {"policy": a}))]):
        raise InputError(f"{b!r} is on both sides; compare two different policies")
    table, _ = _test_policies(results, variable, per_step, pairs, distinct, confidence)
    decided = table["difference"].where((table["low"] > 0) | (table["high"] < 0))
    table["better"] = _better_policy(decided, variable, better)
    what = f"Each policy's {variable}{' per step' if per_step else ''} minus that of {b!r}"
    table.attrs["note"] = f"{what}, trial by trial, with a {100 * confidence:g}% interval."
    return table.drop(columns=["p", "lead", "p_adjusted"]).reset_index("versus")


def compare(
    results: xr.Dataset,
    /,
    versus: str | None = None,
    variable: str | None = None,
    *,
    test: Test = "t",
    correction: Correction = "holm",
    family: Family = "table",
    better: Better | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    distinct: bool = False,
    **at: Selection,
) -> pd.DataFrame:
    """Paired tests of every two policies in every cell, or of each against the one `versus`.

    The index is `policy`, `versus` and the axes. The columns are `trials`, `difference` (policy
    minus versus), its own `se`, `low` and `high`, then `p`, `p_adjusted` and `better`, which names
    a policy where `p_adjusted` is at most 1 − `confidence`.

    Args:
        test: "t" for the mean difference, or "wilcoxon" for signed ranks. A proportion gets
            McNemar's exact test.
        correction: "holm" or "bonferroni", which bound the family-wise error rate; "bh" or "by",
            which bound the false discovery rate; or "none".
        family: correct over the whole "table", or within each "cell".
        better: whether "less" or "more" of the variable is better. By default less regret, labels
            and spending, and more reward and `ended_on_best`. Without it, any other variable gets
            a warning, and "?" in place of a policy's name.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> table = bw.stats.compare(results)
    >>> table.better.tolist(), bool(table.p_adjusted.max() < 0.001)
    (['wiw', 'wiw'], True)
    """
    results = select(results, at)
    variable = selection.resolve_variable(results, variable)
    names = policies_of(selection.drop_unreported(results, variable))
    pairs = list(itertools.combinations(names, 2))
    if versus is not None:
        others, versus = selection.split_policies(results, versus, variable)
        pairs = [(name, versus) for name in others if name in names]
    if not pairs:
        raise InputError(f"a comparison needs a second policy; only {names[0]!r} has {variable}")
    testing = confidence, test, correction, family
    table, method = _test_policies(results, variable, per_step, pairs, distinct, *testing)
    table["better"] = _better_policy(table.pop("lead"), variable, better)
    note = f"Differences in {variable}{' per step' if per_step else ''}: {method}."
    table.attrs = {"method": method, "note": note}
    return table
