"""Reads the logs of the Open Bandit Dataset (Saito et al., arXiv 2008.07146)."""

import dataclasses
import warnings

import numpy as np

from bwcro_jax.data.features.contexts import check_context_size
from bwcro_jax.data.features.encoder import encode_table, fit_pca
from bwcro_jax.data.files import Locations, find_files
from bwcro_jax.data.logs.table_log import TableLog, keep_probabilities, no_contexts
from bwcro_jax.data.tables.columns import ParsedColumn
from bwcro_jax.data.tables.loading import TableInput
from bwcro_jax.data.tables.parsing import ParsedTable, Role, as_arms, read_table
from bwcro_jax.data.tables.raw import Dialect
from bwcro_jax.errors import InputError

# The number of user features, and of item features. A context holds their 25 products.
_DEFAULT_COMPONENTS = 5

_ITEM_FILES = ("item_context.csv", "item_context.csv.gz")
_DIALECT = Dialect(header=True)
_LOG_COLUMNS = ("item_id", "position", "click", "propensity_score")


def read_obd(
    path: Locations,
    dialect: Dialect = _DIALECT,
    *,
    position: int | None = None,
    components: int | None = None,
    max_events: int | None = None,
    min_propensity: float | None = None,
) -> TableLog:
    """Read one campaign: its folder, or its log with `item_context.csv` beside it.

    Each row is one item in one slot, with its probability of being there. By default the slots
    are pooled, and an arm's reward is its click rate averaged over them.
    """
    logs = [file for file in find_files(path) if file.name not in _ITEM_FILES]
    if not logs:
        raise InputError("path names only item_context.csv: give the campaign's folder or its log")
    if len({file.parent.resolve() for file in logs}) > 1:
        raise InputError("path names several folders, and campaigns share no items: give one")
    roles = {name: Role(name, numeric=True) for name in _LOG_COLUMNS}
    table = read_table(TableInput(logs, dialect=dialect), roles, max_events, "user_feature")
    clicks = table.roles["click"].values
    if not np.isin(clicks, (0, 1)).all():
        raise InputError(f"column 'click' holds {np.setdiff1d(clicks, (0, 1))[0]:g}, not 0 or 1")
    missing, digests = table.report["missing"], table.report["sha256"]
    if catalogues := [file for name in _ITEM_FILES if (file := logs[0].with_name(name)).is_file()]:
        given = TableInput(catalogues[0], dialect=dataclasses.replace(dialect, skip_rows=0))
        items = read_table(given, {"item_id": roles["item_id"]}, prefix="item_feature")
        actions, names = _index_items(table.roles["item_id"], items)
        components = components or _DEFAULT_COMPONENTS
        rows, codes = encode_table(table, components)[0], _item_codes(items, components)
        check_context_size(len(names), codes.shape[1], rows.shape[1])
        missing, digests = missing | items.report["missing"], digests | items.report["sha256"]
    else:
        actions, names = as_arms(table.roles["item_id"], "item_id")
        rows, codes = no_contexts(len(actions), len(names))
    chosen = _position_mask(table.roles["position"].values, position)
    skipped, propensities = int(np.sum(~chosen)), table.roles["propensity_score"]
    if skipped:
        rows, actions, clicks = rows[chosen], actions[chosen], clicks[chosen]
        propensities = propensities._replace(values=propensities.values[chosen])
    kept, thinning = keep_probabilities(propensities, actions, names, min_propensity)
    # A short uniform log misses some of the catalogue by chance.
    if len(unseen := np.setdiff1d(np.arange(len(names)), actions)):
        warnings.warn(
            f"the log never shows {len(unseen):,} of its {len(names):,} items, such as "
            f"{names[unseen[0]]}: a policy that picks one gets no step for it",
            stacklevel=3,
        )
    report = {
        "events": len(actions),
        "actions": list(names),
        "skipped": {"other position": skipped} if skipped else {},
        "missing": missing,
        "sha256": digests,
    }
    return TableLog(rows, codes, actions, clicks.astype(np.uint8), report | thinning, kept)


def _index_items(shown: ParsedColumn, items: ParsedTable) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each event's arm, and the arms' names: the catalogue's items by id, shown or not."""
    ids, counts = np.unique(items.roles["item_id"].values, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"item_context.csv lists item {ids[counts.argmax()]:g} twice")
    missing = np.setdiff1d(shown.values, ids)
    if missing.size:
        raise InputError(f"the log shows item {missing[0]:g}, which item_context.csv lacks")
    if len(ids) < 2:
        raise InputError("item_context.csv lists one item, and a bandit needs two arms or more")
    actions = np.searchsorted(ids, shown.values).astype(np.int16)
    return actions, tuple(f"{item:.0f}" for item in ids)


def _item_codes(items: ParsedTable, components: int) -> np.ndarray:
    scores, _ = fit_pca(items, components, components)
    scores = scores[np.argsort(items.roles["item_id"].values)]
    return scores / np.linalg.norm(scores, axis=1).max() if scores.size else scores


def _position_mask(positions: np.ndarray, position: int | None) -> np.ndarray:
    kept = np.full(len(positions), True) if position is None else positions == position
    if not kept.any():
        known = ", ".join(f"{one:g}" for one in np.unique(positions)[:10])
        raise InputError(f"position: the log has no position {position}; choose from {known}")
    return kept
