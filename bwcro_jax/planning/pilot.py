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

    `origin` tells the user which column of a long table the ratings are.
    """

    source: ResolvedSource
    values: np.ndarray
    names: tuple[str, ...]
    origin: str = ""

    @property
    def counts(self) -> Counts:
        rated = np.sum(~np.isnan(self.values), axis=0)
        return Counts(self.source, np.nansum(self.values, axis=0), rated.astype(float))

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.values[~np.isnan(self.values)], (0, 1)).all())

    def _variance_among(self, arms: np.ndarray) -> float:
        values = self.values[:, arms]
        squares = np.nansum((values - np.nanmean(values, axis=0)) ** 2)
        return float(squares / max(np.sum(self.counts.labels[arms] - 1), 1))

    @property
    def variance(self) -> float:
        """Of a rating about its arm's mean, pooled over the arms that could still be the best."""
        _, totals, labels = self.counts
        means, overall = totals / labels, self._variance_among(np.arange(len(labels)))
        errors = np.sqrt(overall * (1 / labels + 1 / labels[means.argmax()]))
        contenders = (means >= means.max() - 3 * errors) | (means >= np.sort(means)[-2])
        return self._variance_among(np.flatnonzero(contenders)) or overall

    @property
    def mean_and_spread(self) -> tuple[float, float]:
        """Of the arms' means. Arms that tie by chance are not thereby known to be equal."""
        _, totals, labels = self.counts
        means = totals / labels
        noise = self.variance * np.mean(1 / labels)
        return float(means.mean()), float(np.sqrt(max(means.var(ddof=1), noise)))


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
        source = _find_source(given_by, sources)
        if isinstance(table, str | os.PathLike):
            table = Scores(path=str(Path(table).expanduser()))
        elif not isinstance(table, Scores):
            table = Scores(table=table)
        values, names, report, _ = score_table(table)
        if len(names) > MAX_ARMS:
            raise InputError(f"{len(names):,} candidates are past the limit of {MAX_ARMS}")
    return PilotTable(source, values, names, _origin(report["score_column"], report["ignored"]))


def _origin(column: str | int | None, ignored: Sequence[str | int]) -> str:
    if column is None:
        return ""
    others = ", ".join(map(repr, ignored[:_MAX_IGNORED])) + ", ..." * (len(ignored) > _MAX_IGNORED)
    unused = f" Not used: {others}. To use another, set score_column." if ignored else ""
    return f"The pilot's ratings are those of column {column!r}.{unused}"
