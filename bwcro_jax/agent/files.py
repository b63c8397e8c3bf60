"""A saved agent: JSON and plain arrays in the package's checksummed archive, of format 1 or 2."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from bwcro_jax import __version__
from bwcro_jax.agent.runner import Runner
from bwcro_jax.agent.setup import Options, Setup, TableInfo, checked_setup
from bwcro_jax.agent.tickets import AgentProgress, Purchase
from bwcro_jax.archive import Archive, Json
from bwcro_jax.atomic import call_with_lock, write_atomically
from bwcro_jax.compiler.rewriting import as_words, with_keys
from bwcro_jax.core import InputError, Policy, Problem
from bwcro_jax.core.component import Tree
from bwcro_jax.core.delivery import Orders
from bwcro_jax.core.policy import is_solved_per_cell
from bwcro_jax.data.features.encoder import Encoder
from bwcro_jax.spec.components import PolicyLike, build
from bwcro_jax.spec.identity import describe, flatten_description

_ARCHIVE = Archive("agent", version=2, compressed=True)

# For each file that an agent loaded or saved, the digests of its own states that may be there.
Versions = dict[Path, tuple[bytes | None, ...]]
Named = Mapping[str, np.ndarray]
AgentParts = tuple[Setup, Runner, AgentProgress, list[str]]

_COUNTS = ("steps", "labels", "taught", "orders_sent")
# `Plan.policy` may be of these classes. They are the package's own, though not kinds in a spec.
_PLANNERS_POLICIES = ("bwcro_jax.planning.batch:Batch", "bwcro_jax.planning.batch:PilotedVoI")


class SavedAgent(NamedTuple):
    """The `leaves` of the tree that the header's "layout" lists, and other arrays by name."""

    header: Json
    leaves: list[np.ndarray]
    named: dict[str, np.ndarray]
    versions: Versions


def _layout(arrays: object) -> list[str]:
    """Each array's place, type and shape, which is what gives its bytes a meaning."""
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='.')}: {leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(arrays)
    ]


def packed(header: Json, tree: object, named: Mapping[str, np.ndarray]) -> bytes:
    arrays = [*map(np.asarray, jax.tree.leaves(as_words(tree))), *named.values()]
    return _ARCHIVE.pack(header | {"layout": _layout(tree), "named": list(named)}, arrays)


def _place(path: Path) -> Path:
    """The entry that a save replaces, which may be a link."""
    return path.parent.resolve() / path.name


def _saved_digest(path: Path) -> bytes | None:
    """None if there is no file, or an empty one. Anything but a saved agent is refused."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    if not path.is_file() or not _ARCHIVE.has_magic(path):
        raise InputError(f"{path} is not a saved agent; pass overwrite=True to replace it")
    with path.open("rb") as file:
        return _ARCHIVE.digest(file)


def write(path: Path, content: bytes, versions: Versions, overwrite: bool) -> None:
    """Replace the file, unless it has changed since `versions` saw it, and add to them."""
    place, digest = _place(path), _ARCHIVE.digest(io.BytesIO(content))

    def update() -> None:
        found = None if overwrite else _saved_digest(path)
        if found not in (None, digest) and not any(found in own for own in versions.values()):
            if place in versions:
                raise InputError(
                    f"{path} has changed since this agent loaded or saved it. Load it again and "
                    "go on from there, save to another path, or pass overwrite=True to discard it"
                )
            warnings.warn(
                f"replacing the agent in {path}, which this one was not loaded from. Use "
                "Agent.load to go on from a saved agent, or overwrite=True to start afresh",
                stacklevel=5,
            )
        # Noted first, since after an interrupt the file may be the old one or the new.
        versions[place] = (*versions.get(place, ()), found, digest)
        write_atomically(path, content)
        versions[place] = (digest,)

    try:
        call_with_lock(place, update)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def read(path: Path) -> SavedAgent:
    try:
        with path.open("rb") as file:
            (header, arrays), digest = _ARCHIVE.unpack(file), _ARCHIVE.digest(file)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if isinstance(header, dict) and "named" not in header:
        header |= {"layout": list(map(_without_lane, header.get("layout", ()))), "named": []}
    if not isinstance(header, dict) or len([*header["layout"], *header["named"]]) != len(arrays):
        raise InputError("it is damaged: its header does not list its arrays")
    count = len(header["layout"])
    named = dict(zip(header["named"], arrays[count:], strict=True))
    versions: Versions = dict.fromkeys([_place(path), path.resolve()], (digest,))
    return SavedAgent(header, arrays[:count], named, versions)


def _without_lane(entry: str) -> str:
    """Format 1 gave the state's arrays, and a solved policy's numbers, a last axis of 1."""
    if entry.startswith("state"):
        return re.sub(r"(, )?1\]$", "]", entry)
    return re.sub(r"\.array(: \w+)\[1\]$", r"\1[]", entry)


def _restore(like: Tree, layout: list[str], leaves: list[np.ndarray]) -> Tree:
    """The saved arrays in the tree of `like`, which must have the same layout.

    A solved policy may have gained a numeric field since it was saved, and keeps that one's value.
    """
    expected = _layout(like)
    if layout != expected:
        today = zip(expected, jax.tree.leaves(as_words(like)), strict=True)
        found = {entry: leaf for entry, leaf in today if re.fullmatch(r"solved\..*\[\]", entry)}
        found.update(zip(layout, leaves, strict=True))
        if found.keys() != set(expected):
            saved, needed = (
                ", ".join(entry for entry in ours if entry not in theirs) or "nothing else"
                for ours, theirs in ((found, expected), (expected, found))
            )
            raise InputError(f"its state does not fit the policy: it holds {saved}, for {needed}")
        leaves = [found[entry] for entry in expected]

    def typed(model: np.ndarray, leaf: np.ndarray) -> np.ndarray:
        # NumPy stores a type that it does not know, such as bfloat16, as raw bytes.
        known = leaf.view(model.dtype) if leaf.dtype.kind == "V" else leaf.astype(model.dtype)
        return known.reshape(model.shape)

    saved_tree = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return with_keys(jax.tree.map(typed, as_words(like), saved_tree), like)


def _tree(setup: Setup, runner: Runner) -> dict[str, object]:
    # A state may point into a solved table, which another machine could solve in another order.
    solved = runner.config.policy if is_solved_per_cell(setup.policy) else None
    return {"state": runner.state, "solved": solved}


def _under(prefix: str, named: Named) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}


def pack_agent(setup: Setup, runner: Runner, progress: AgentProgress, columns: list[str]) -> bytes:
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
        # Earlier readers refuse the key "audit", as they should only if there is one.
        "options": {key: x for key, x in vars(setup.options).items() if x or key != "audit"},
        "table": {"answers": list(answers), "classes": list(classes), "encoder": fitted},
        "answer_values": list(values),  # outside "table", where earlier readers refuse a new key
        "columns": columns,
        "progress": counts | {"order_size": progress.orders.size},
    }
    named = {f"problem.{key}": np.asarray(x) for key, x in told.items() if np.ndim(x)}
    named |= {f"encoder.{name}": array for name, array in encoder_arrays.items()}
    named |= {} if codes is None else {"codes": codes}
    return packed(header, _tree(setup, runner), named | _progress_arrays(progress))


def _progress_arrays(progress: AgentProgress) -> dict[str, np.ndarray]:
    rows = [(ticket, *purchase[:-1]) for ticket, purchase in progress.tickets.items()]
    contexts = [one.context for one in progress.tickets.values() if one.context is not None]
    arrays = {"tickets": np.array(rows, np.int64), "contexts": np.array(contexts)}
    for name in ("tallies", "audits"):
        arrays[name] = np.array([key + values for key, values in getattr(progress, name).items()])
    return arrays | {"paid": progress.paid, "rated": progress.rated}


def _read_progress(counts: Json, named: Named, progress: AgentProgress) -> AgentProgress:
    if "pending" in counts:  # format 1 has at most one ticket, and no record of skipped ones
        progress.steps, progress.labels, arm = counts["steps"], counts["labels"], counts["pending"]
        progress.paid[0, 0] = progress.labels + (arm is not None)
        if arm is not None:
            progress.reopen(progress.steps, Purchase(arm, 1, 1, 0, None))
        return progress
    progress.steps, progress.labels = int(counts["steps"]), int(counts["labels"])
    progress.taught = int(counts.get("taught", 0))  # the first files of format 2 have none
    left = progress.orders.left - int(counts["orders_sent"])
    progress.orders = Orders(left, int(counts["order_size"]))
    progress.paid[...], progress.rated[...] = named["paid"], named["rated"]
    for name in named.keys() & {"tallies", "audits"}:  # earlier files have neither
        setattr(progress, name, {tuple(map(int, x[:3])): (*x[3:],) for x in named[name].tolist()})
    rows = named["tickets"].tolist()
    contexts = named["contexts"] if len(named["contexts"]) else [None] * len(rows)
    for (ticket, action, source, order, item), context in zip(rows, contexts, strict=True):
        progress.reopen(ticket, Purchase(action, source, order, item, context))
    return progress


def unpack_agent(contents: SavedAgent, policy: PolicyLike | None) -> AgentParts:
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
    tree = _restore(_tree(setup, runner), header["layout"], leaves)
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
            if not value.isidentifier() and value not in _PLANNERS_POLICIES:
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
