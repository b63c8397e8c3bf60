"""What a saved agent holds, as JSON and plain arrays, and how formats 1 and 2 are read back."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bwcro_jax import __version__
from bwcro_jax.agent import files
from bwcro_jax.agent.runner import Runner
from bwcro_jax.agent.setup import Options, Setup, TableInfo, checked_setup
from bwcro_jax.agent.tickets import AgentProgress, Purchase
from bwcro_jax.archive import Json
from bwcro_jax.atomic import commit
from bwcro_jax.core import InputError, Policy, Problem
from bwcro_jax.core.delivery import Orders
from bwcro_jax.core.policy import is_solved_per_cell
from bwcro_jax.data.features.encoder import Encoder
from bwcro_jax.spec.components import PolicyLike, build
from bwcro_jax.spec.identity import describe, flatten_description

Named = Mapping[str, np.ndarray]
AgentParts = tuple[Setup, Runner, AgentProgress, list[str]]

_COUNTS = ("steps", "labels", "taught", "orders_sent")
# `Plan.policy` may be this class. It is the package's own, though no spec names it as a kind.
_PLANNERS_BATCH = "bwcro_jax.planning.batch:Batch"


def _tree(setup: Setup, runner: Runner) -> dict[str, object]:
    # A state may point into a solved table, which another machine could solve in another order.
    solved = runner.config.policy if is_solved_per_cell(setup.policy) else None
    return {"state": runner.state, "solved": solved}


def _under(prefix: str, named: Named) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}


def packed(setup: Setup, runner: Runner, progress: AgentProgress, columns: list[str]) -> bytes:
    """All that an agent is. `columns` are those of its frames of contexts."""
    (answers, classes, encoder, codes, values), labels = setup.table, setup.problem.labels
    told = {key: x for key, x in vars(setup.problem).items() if key not in ("labels", "key")}
    fitted, encoder_arrays = encoder.to_parts() if encoder else (None, {})
    counts = {key: getattr(progress, key) for key in _COUNTS}
    header = {
        "version": __version__,
        "policy": describe(setup.policy),
        "problem": {key: np.asarray(x).tolist() for key, x in told.items() if not np.ndim(x)},
        "labels": labels and describe(labels),
        "options": dataclasses.asdict(setup.options),
        "table": {"answers": list(answers), "classes": list(classes), "encoder": fitted},
        "answer_values": list(values),  # outside "table", where earlier readers refuse a new key
        "columns": columns,
        "progress": counts | {"order_size": progress.orders.size},
    }
    named = {f"problem.{key}": np.asarray(x) for key, x in told.items() if np.ndim(x)}
    named |= {f"encoder.{name}": array for name, array in encoder_arrays.items()}
    named |= {} if codes is None else {"codes": codes}
    return files.packed(header, _tree(setup, runner), named | _progress_arrays(progress))


def _progress_arrays(progress: AgentProgress) -> dict[str, np.ndarray]:
    rows = [(ticket, *purchase[:-1]) for ticket, purchase in progress.tickets.items()]
    contexts = [one.context for one in progress.tickets.values() if one.context is not None]
    arrays = {"tickets": np.array(rows, np.int64), "contexts": np.array(contexts)}
    return arrays | {"paid": progress.paid, "rated": progress.rated}


def _read_progress(counts: Json, named: Named, progress: AgentProgress) -> AgentProgress:
    if "pending" in counts:  # format 1 has at most one ticket, and no record of skipped ones
        progress.steps, progress.labels, arm = counts["steps"], counts["labels"], counts["pending"]
        progress.paid[0, 0] = progress.labels + (arm is not None)
        if arm is not None:
            commit(progress.open(progress.steps, Purchase(arm, 1, 1, 0, None)))
        return progress
    progress.steps, progress.labels = int(counts["steps"]), int(counts["labels"])
    progress.taught = int(counts.get("taught", 0))  # the first files of format 2 have none
    left = progress.orders.left - int(counts["orders_sent"])
    progress.orders = Orders(left, int(counts["order_size"]))
    progress.paid[...], progress.rated[...] = named["paid"], named["rated"]
    rows = named["tickets"].tolist()
    contexts = named["contexts"] if len(named["contexts"]) else [None] * len(rows)
    for (ticket, action, source, order, item), context in zip(rows, contexts, strict=True):
        commit(progress.open(ticket, Purchase(action, source, order, item, context)))
    return progress


def restored(contents: files.SavedAgent, policy: PolicyLike | None) -> AgentParts:
    header, leaves, named, _ = contents
    try:
        described, options = header["policy"], Options.of(header["options"])
        problem = Problem(**header["problem"], **_under("problem.", named))  # type: ignore[arg-type]
        table = TableInfo(**header.get("table", {}), values=header.get("answer_values", ()))
        if fitted := header.get("table", {}).get("encoder"):
            encoder = Encoder.from_parts(fitted, _under("encoder.", named))
            table = table._replace(encoder=encoder, codes=named["codes"])
    except (KeyError, TypeError) as error:
        raise InputError(f"its header is damaged: {error}") from None
    setup = checked_setup(saved_policy(described, policy), problem, header.get("labels"), options)
    try:
        progress = _read_progress(header["progress"], named, AgentProgress.empty(setup.problem))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"its tickets are damaged: {error}") from None
    runner = setup.runner()
    tree = files.restore(_tree(setup, runner), header["layout"], leaves)
    if tree["solved"] is not None:
        config = runner.config._replace(policy=tree["solved"])  # type: ignore[arg-type]
        runner = Runner(config, options.precision, options.engine)
    runner.working_state = tree["state"]
    runner.commit([])
    return setup._replace(table=table), runner, progress, header.get("columns", [])


def _identity(description: object, like: object) -> dict[str, object]:
    """Class names and parameters. A class may move to another module, and its code may change."""
    found = flatten_description(description, like, ("policy",))
    return {".".join(place): v for place, v in found if not {"code", "code_uses"} & set(place)}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def saved_policy(description: Any, passed: PolicyLike | None) -> PolicyLike:
    """The policy that a file describes, importing nothing. One that is `passed` must match it."""
    if passed is None:
        # Built-in kinds and their modes are all plain words, and an import path never is.
        for value in _strings(description):
            if not value.isidentifier() and value != _PLANNERS_BATCH:
                raise InputError(
                    f"its policy uses {value!r}, which is not built in; "
                    "pass the policy as Agent.load(path, policy=...)"
                )
        return description
    built = build(passed, Policy)
    saved, given = _identity(description, built), _identity(describe(built), built)
    for place in saved | given:
        if saved.get(place) != given.get(place):
            raise InputError(
                f"it was saved with {place} = {saved.get(place)!r}, not {given.get(place)!r}"
            )
    return passed
