"""A table of ratings as a bandit: the arms are candidates, and a label is one paid rating."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import InputError, Problem, Pull, Round, static
from bwcro_jax.data.tables.loading import FileFormat
from bwcro_jax.data.tables.scores import ScoreTable, read_scores
from bwcro_jax.envs.from_data import DataEnv, Facts, LoadedEnv, reward_kind
from bwcro_jax.envs.shuffle import permutation_seed, permuted_index
from bwcro_jax.envs.synthetic import FixedMeans
from bwcro_jax.limits import MIN_POSITIVE


class Scores(DataEnv):
    """Candidates, such as models or prompts, rated on items. A higher rating is better.

    Give a file as `path` or a DataFrame as `table`. A wide table has a row for each item and a
    column for each candidate. A long one has a row for each rating, in `item_column`,
    `candidate_column` and `score_column`. A candidate's mean is that of its ratings, and in each
    trial every candidate meets the items in the same shuffled order. `grades` gives a number for
    each grade, such as {"C": 1, "I": 0}, and `average_repeats` allows several ratings of one item.
    `score_column` may name a column for each source of labels, of which the first is the truth.

    >>> table = {"item": ["q1", "q2", "q3"], "small": [0, 1, None], "large": [1, 1, 0.4]}
    >>> Scores(table=table).load().report()["means"]
    {'small': 0.5, 'large': 0.8}
    """

    item_column: str | int | None = static(None)
    candidate_column: str | int | None = static(None)
    score_column: str | int | Mapping[str, str | int] | None = static(None)
    format: FileFormat | None = static(None)
    grades: Mapping[str, float] | None = static(None)
    average_repeats: bool = static(False)

    def load(self) -> "RatedItems":
        if self.components is not None or self.coding != "contrast":
            raise InputError("components and coding are for contexts, and ratings have none")
        table = score_table(self)
        values, names, report = table.values, table.candidates, table.report
        # Rounded, so that means which differ only by the order of a sum are ties.
        means = np.array([float(f"{mean:.13g}") for mean in np.nanmean(values, axis=0)])
        kind = reward_kind(values[~np.isnan(values)])
        variance = float(np.nanvar(values, axis=0).mean())
        told = Problem(
            arms=len(names),
            items=len(values),
            rewards=kind,
            noise_var=max(variance, MIN_POSITIVE) if kind == "real" else 0.25,
            baseline=float(means.mean()),
        )
        # Each candidate's ratings are packed to the front, to sample from for a missing one.
        rated = ~np.isnan(columns := np.array([*table.by_source.values()] or [values]))
        packed = np.take_along_axis(columns, np.argsort(~rated, axis=1, kind="stable"), axis=1)
        return RatedItems(
            ratings=np.nan_to_num(packed),
            places=None if rated.all() else np.where(rated, rated.cumsum(1, np.int32) - 1, -1),
            rated=rated.sum(axis=1, dtype=np.int32),
            means=means,
            sources=tuple(table.by_source),
            told=told,
            facts=Facts(report | {"means": dict(zip(names, means.tolist(), strict=True))}),
        )


def score_table(env: Scores) -> ScoreTable:
    keys, score = (env.item_column, env.candidate_column), env.score_column
    scores = score.values() if isinstance(score, Mapping) else [score]
    given = env.table_input(*keys, *scores, format=env.format)
    return read_scores(given, *keys, score, env.grades, env.average_repeats)


class RatedItems(FixedMeans, LoadedEnv):
    """A loaded `Scores`. A trial's instance is the seed of its permutation of the items.

    Attributes:
        ratings: `[raters, items, arms]`, in the table's order, without the missing ones.
        places: in that shape, an item's row in `ratings`, or −1 if missing; None if none is.
        rated: `[raters, arms]`, how many ratings each has.
        means: `[arms]`.
    """

    ratings: np.ndarray
    places: np.ndarray | None
    rated: np.ndarray
    means: np.ndarray
    sources: tuple[str, ...] = static(())

    @property
    def raters(self) -> Sequence[str]:
        return self.sources

    @property
    def arm_names(self) -> Sequence[str]:
        return self.report()["candidates"]

    def stated_means(self) -> Sequence[float]:
        return self.means.tolist()

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return permutation_seed(key)

    def round(self, instance: Array, t: Array, noise: Array) -> Round:
        return Round(jnp.asarray(self.means, float))

    def pay(self, instance: Array, pull: Pull) -> Array:
        assert pull.item is not None
        row = permuted_index(instance, pull.item, self.told.items)
        arm, rater = pull.action.astype(jnp.uint32), pull.rater
        if self.places is not None:
            place, rated = (
                jnp.asarray(self.places)[rater, row, arm],
                jnp.asarray(self.rated)[rater, arm],
            )
            drawn = (pull.noise * rated.astype(float)).astype(jnp.int32)
            substitute = jnp.minimum(drawn, rated - 1)
            row = jnp.where(place < 0, substitute, place).astype(jnp.uint32)
        return jnp.asarray(self.ratings, float)[rater, row, arm]
