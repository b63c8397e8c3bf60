"""The labels that the user already has: counts for each arm, or a table of ratings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Len

from bwcro_jax.core import InputError
from bwcro_jax.core.labels import ResolvedSource
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.data.tables.frames import InMemory
from bwcro_jax.envs.scores import Scores, score_table
from bwcro_jax.errors import naming, unknown

MAX_ARMS = 200
_MAX_IGNORED = 10
_MAX_GAPS = 0.25  # of a table whose items count as shared
_SWEEPS = 20

Pairs = Sequence[Sequence[float]]
PilotLike = Pairs | Mapping[str, Pairs]
Sources = Mapping[str, ResolvedSource]  # one that has no name is under ""
TableLike = str | os.PathLike[str] | InMemory | Scores
_Pairs = Annotated[list[Annotated[list[float], Len(2, 2)]], Len(0, MAX_ARMS)]


class Counts(NamedTuple):
    """What one source has reported: `[arms]` totals and numbers of labels."""

    source: ResolvedSource
    totals: np.ndarray
    labels: np.ndarray


class PilotTable(NamedTuple):
    """A pilot table. `values` is `[items, arms]`, with NaN for a gap.

    `origin` tells the user which column of a long table the ratings are. `judges` has the
    ratings of each source that has a further column.
    """

    source: ResolvedSource
    values: np.ndarray
    names: tuple[str, ...]
    origin: str = ""
    judges: Mapping[str, np.ndarray] = {}

    @property
    def counts(self) -> Counts:
        rated = np.sum(~np.isnan(self.values), axis=0)
        return Counts(self.source, np.nansum(self.values, axis=0), rated.astype(float))

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.values[~np.isnan(self.values)], (0, 1)).all())

    @property
    def is_shared(self) -> bool:
        """Whether most candidates were rated on most items."""
        return bool(np.isnan(self.values).mean() <= _MAX_GAPS)

    def fit(self, by_item: bool) -> tuple[Counts, float, float, float]:
        """Counts net of the items' effects; a rating's variance about its arm's mean; the share of
        it that items do not explain; and the degrees of freedom of that part.

        Variances are pooled over the arms that could still be the best.
        """
        values, labels = np.ma.masked_invalid(self.values), self.counts.labels
        means, overall = _additive_fit(values, by_item)[0], _additive_fit(values, False)[1].sum()
        if not overall:
            raise InputError(
                "pilot_table: no candidate's ratings vary, so it does not show how far a rating "
                "can be trusted; rate more items, or give the counts as pilot"
            )
        overall /= np.sum(labels - 1)
        errors = np.sqrt(overall * (1 / labels + 1 / labels[means.argmax()]))
        best = values[:, (means >= means.max() - 3 * errors) | (means >= np.sort(means)[-2])]
        freedom = max(best.count() - best.shape[1], 1)
        total = _additive_fit(best, False)[1].sum() / freedom or overall
        squares = _additive_fit(best, by_item)[1]
        # One more degree, with the whole variance, keeps agreement on a few items from being proof.
        freedom = max(freedom - by_item * (len(squares) - 1), 0) + 1
        share = min((squares.sum() / total + 1) / freedom, 1)
        if squares.var():  # under heavy tails a few items make the variance, so it is less sure
            freedom = min(freedom, 2 * len(squares) * squares.mean() ** 2 / squares.var())
        return Counts(self.source, means * labels, labels), float(total), float(share), freedom


def _additive_fit(values: np.ma.MaskedArray, by_item: bool) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, by alternating means: each arm's mean, and each item's squared residuals."""
    net = values
    for _ in range(_SWEEPS * by_item):
        net = values - (values - net.mean(axis=0)).mean(axis=1, keepdims=True)
    return net.mean(axis=0).data, np.ma.sum(net.anom(axis=0) ** 2, axis=1).compressed()


def _find_source(name: str | None, sources: Sources) -> ResolvedSource:
    if name is None and len(sources) > 1:
        raise InputError(f"say who gave these labels: set pilot_source to one of {list(sources)}")
    if name is not None and (not isinstance(name, str) or name not in sources):
        raise InputError(unknown("source", name, filter(None, sources)))
    return next(iter(sources.values())) if name is None else sources[name]


def _counts(pairs: object, source: ResolvedSource, binary: bool) -> Counts:
    counts = checked_scalar("pilot", pairs, _Pairs)
    if len(counts) < 2:
        raise InputError("pilot: give counts for each arm, of at least two")
    for arm, (total, labels) in enumerate(counts):
        if labels < 0 or (binary and total < 0):
            raise InputError(f"pilot: arm {arm} has a negative count, in {total:g} of {labels:g}")
        if binary and total > labels:
            raise InputError(
                f"pilot: arm {arm} has {total:g} successes in {labels:g} labels; "
                "successes come first"
            )
        if total and not labels:
            raise InputError(f"pilot: arm {arm} has a total of {total:g} from no labels")
    return Counts(source, *np.array(counts, float).T)


def read_counts(
    pilot: PilotLike | None, given_by: str | None, sources: Sources, binary: bool
) -> list[Counts]:
    """The source `given_by` gave the counts, unless they come by source."""
    if pilot is None:
        return []
    found = []
    for name, pairs in pilot.items() if isinstance(pilot, Mapping) else [(given_by, pilot)]:
        with naming("pilot"):
            source = _find_source(name, sources)
        found.append(_counts(pairs, source, binary))
    return found


def read_ratings(table: TableLike, given_by: str | None, sources: Sources) -> PilotTable:
    with naming("pilot_table"):
        if isinstance(table, str | os.PathLike):
            table = Scores(path=str(Path(table).expanduser()))
        elif not isinstance(table, Scores):
            table = Scores(table=table)
        values, names, report, by_source = score_table(table)
        for name in by_source:
            if name not in sources:
                raise InputError(f"{name!r} has a column, so give its price in labels' sources")
        source, judges = _find_source(next(iter(by_source), given_by), sources), [*by_source][1:]
        if source.bias_sd is not None:
            raise InputError("its source has a bias_sd, which hides how far the candidates differ")
        if len(names) > MAX_ARMS:
            raise InputError(f"{len(names):,} candidates are past the limit of {MAX_ARMS}")
    origin = _origin(report["score_column"], report["ignored"])
    return PilotTable(source, values, names, origin, {name: by_source[name] for name in judges})


def _origin(column: str | int | None, ignored: Sequence[str | int]) -> str:
    if column is None:
        return ""
    others = ", ".join(map(repr, ignored[:_MAX_IGNORED])) + ", ..." * (len(ignored) > _MAX_IGNORED)
    unused = f" Not used: {others}. To use another, set score_column." if ignored else ""
    return f"The pilot's ratings are those of column {column!r}.{unused}"
