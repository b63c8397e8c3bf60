"""Expands a spec into cells, checks each, and groups those that can share a batch."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from bwcro_jax.archive import Json
from bwcro_jax.compiler.fingerprint import Fingerprint
from bwcro_jax.core import Env, InputError, Policy, Problem
from bwcro_jax.core.component import as_written, overrides, with_fields
from bwcro_jax.core.env import reads_data, rejects_rounds
from bwcro_jax.core.policy import is_fitted_to_data, is_solved_per_cell
from bwcro_jax.core.problem import check_labels
from bwcro_jax.engine.batch.job import aligned, as_batch
from bwcro_jax.engine.batch.kernels import PerLane
from bwcro_jax.engine.batch.program import check_trial, first_programs
from bwcro_jax.engine.batch.sizing import Size
from bwcro_jax.engine.scope import BUILT_IN, Scope, runs_users_code
from bwcro_jax.engine.trial.setting import Setting, StaticConfig
from bwcro_jax.errors import naming
from bwcro_jax.spec.axes import (
    RESERVED,
    Axis,
    KeyPath,
    Point,
    axes_with_path,
    bind_axes,
    find_axes,
    grid_points,
    with_value,
)
from bwcro_jax.spec.cell import (
    answer_and_class_names,
    check_env,
    load_env,
    prepare_in,
    problem_of,
    setting_at,
)
from bwcro_jax.spec.identity import digest
from bwcro_jax.spec.keys import Spec
from bwcro_jax.sweep.store.layout import CURVE_VARIABLES, VARIABLES, Block, ResultLayout

_Metrics = Mapping[str, jax.ShapeDtypeStruct]

# The number of prepared cells to keep. Preparing early finds errors early, but tables can be large.
_MAX_PREPARED = 64
# A metric may have one of the other names, unless the sweep keeps that variable.
_ALWAYS_TAKEN = VARIABLES.keys() - {"hindsight_regret", "last_label", "stopped"}


@dataclasses.dataclass(frozen=True)
class Group:
    """Cells of one block, as flat indices, that differ only in traced values."""

    block: int
    cells: np.ndarray
    horizon: int
    config: StaticConfig
    size: Size


def _needs_preparing(policy: Policy[Any]) -> bool:
    return is_solved_per_cell(policy) or is_fitted_to_data(policy)


def _variable_names(spec: Spec, env: Env, problems: Sequence[Problem]) -> list[str]:
    """The variables recorded in an environment, given its problem at each point of its axes."""
    k_armed = all(problem.fixed_arms and not problem.dim for problem in problems)
    classifies = all(problem.payoffs is not None for problem in problems)
    if "confusion" in spec.keep and not classifies:
        raise InputError('keep has "confusion", which needs a classification environment')
    if "hindsight" in spec.keep and not env.knows_means:
        raise InputError('keep has "hindsight", which needs an environment that knows its means')
    given = {
        "regret action_regret": env.knows_means,
        "labels reward final_arm": True,
        "ended_on_best": env.knows_means and k_armed,
        "steps events": rejects_rounds(env),
        "spent": spec.labels is not None,
        "labels_by_source": spec.labels is not None and bool(spec.labels.sources),
        "pulls_by_arm labels_by_arm": "arm_counts" in spec.keep,
        "confusion": "confusion" in spec.keep,
        "hindsight_regret": "hindsight" in spec.keep,
        "last_label stopped": "stopping" in spec.keep,
    }
    return [name for names, wanted in given.items() if wanted for name in names.split()]


def _bytes_per_trial(spec: Spec, names: Sequence[str], problem: Problem, metrics: _Metrics) -> int:
    sizes = {
        "arm": problem.arms,
        "answer": problem.arms,
        "class": 0 if problem.payoffs is None else len(problem.payoffs),
        "source": len(spec.labels.resolved) if spec.labels else 0,
    }
    total = sum(8 * metric.size for metric in metrics.values())
    for dtype, _, dims in (VARIABLES[name] for name in names):
        total += np.dtype(dtype).itemsize * math.prod(sizes[dim] for dim in dims)
    curves = len(CURVE_VARIABLES) + len(metrics) * ("metric_curves" in spec.keep)
    return total + 8 * spec.curve_points * curves * ("trial_curves" in spec.keep)


def _with_aligned_data(env: Env) -> Env:
    """Once for the sweep, where `as_batch` would copy a large log for each set of cells."""
    if runs_users_code(env):
        return env
    return jax.tree.map(lambda x: aligned(x) if isinstance(x, np.ndarray) else x, env)


class _LoadedEnv:
    """One of a spec's environments, loaded at each point of its own axes."""

    def __init__(self, env: Env, spec: Spec) -> None:
        self.axes, self.reads_data = find_axes(env), reads_data(env)
        self.by_point = {
            tuple(point.values()): _with_aligned_data(load_env(bind_axes(env, point), spec.folder))
            for point in grid_points(self.axes)
        }
        self.problems = [problem_of(each) for each in self.by_point.values()]
        self.variables = _variable_names(spec, next(iter(self.by_point.values())), self.problems)
        self._digests: dict[int, str] = {}  # by the `id` of an environment

    @property
    def arm_names(self) -> list[str]:
        """The arms' names, or [] unless they are the same at every point."""
        names, *others = {tuple(map(str, env.arm_names or ())) for env in self.by_point.values()}
        if names and {problem.arms for problem in self.problems} != {len(names)} and not others:
            raise InputError(f"arm_names has {len(names)} names, and should have one for each arm")
        return [] if others else list(names)

    def at(self, point: Point) -> Env:
        return self.by_point[tuple({axis.dim: point[axis.dim] for axis in self.axes}.values())]

    def digest_at(self, point: Point) -> str:
        """A digest of a user's environment. Keys and data files identify a built-in one."""
        if id(env := self.at(point)) not in self._digests:
            facts = repr((self.reads_data, env.knows_means, list(env.arm_names or ())))
            pieces = [facts, *jax.tree.leaves(env)]
            self._digests[id(env)] = digest(pieces) if runs_users_code(env) else ""
        return self._digests[id(env)]


class Grid:
    """A spec with its data loaded. The constructor makes every check that needs no compiling.

    It takes the data and the traces of a grid `like` it, whose policies have other values.
    """

    def __init__(self, spec: Spec, like: "Grid | None" = None) -> None:
        self.spec, self._axes = spec, spec.axes
        self._prepared: dict[tuple[int, int], Setting] = {}
        self._fingerprints: dict[tuple[int, int], Fingerprint] = {}
        self._envs: dict[str, _LoadedEnv] = {}
        for name, env in spec.envs.items():
            with naming(f"env.{name}" if name else "env"):
                self._envs[name] = like._envs[name] if like else _LoadedEnv(env, spec)
        self.layout = self._layout()
        # A lower bound, which refuses a huge grid before each of its cells is checked.
        self.layout.check_fits_in_memory(per_trial=8 * len(CURVE_VARIABLES))
        self._metric_ranks: dict[str, int] = {}
        for name, envs in self._envs.items():
            with naming(f"env.{name}" if name else "env"):
                for point in grid_points(find_axes(spec.horizon, spec.cost, *envs.axes)):
                    check_env(spec, envs.at(point), point)
            for point in grid_points(find_axes(spec.labels)):
                for problem in envs.problems:
                    with naming(f"in env.{name}") if name else contextlib.nullcontext():
                        check_labels(with_fields(problem, labels=bind_axes(spec.labels, point)))
        self.scopes: list[Scope] = (
            like.scopes
            if like
            else [
                Scope.of(spec.policies[block.policy], spec.envs[block.env], spec.labels)
                for block in self.layout.blocks
            ]
        )
        blocks = range(len(self.layout.blocks))
        self.groups = [group for block in blocks for group in self._groups_of(block)]

    def _axes_of(self, policy: str, env: str) -> dict[KeyPath, Axis]:
        """A block's axes, by their place in a `Setting`."""
        spec = self.spec
        own = {"horizon": spec.horizon, "cost": spec.cost, "labels": spec.labels}
        parts = own | {"env": spec.envs[env], "policy": spec.policies[policy]}
        return dict(found for key in parts for found in axes_with_path(parts[key], (key,)))

    def _block(self, policy: str, env: str) -> Block:
        found = {axis.dim: list(path) for path, axis in self._axes_of(policy, env).items()}
        axes = {name: found[name] for name in self._axes if name in found}
        return Block(policy, env, axes, self._envs[env].variables)

    def _coords(self) -> dict[str, list[str]]:
        """The names of sources, and of classes and answers if all environments agree on them."""
        labels = self.spec.labels
        coords = {"source": list(labels.sources or ()) if labels else []}
        if "confusion" in self.spec.keep:
            envs = (env for each in self._envs.values() for env in each.by_point.values())
            (answers, classes), *others = map(answer_and_class_names, envs)
            if all(other == (answers, classes) for other in others):
                coords |= {"class": classes, "answer": answers}
        return {dim: names for dim, names in coords.items() if names}

    def _layout(self) -> ResultLayout:
        spec = self.spec
        fixed = {"horizon": spec.horizon, "cost": spec.cost}
        return ResultLayout(
            blocks=[self._block(policy, env) for policy in spec.policies for env in spec.envs],
            axes={name: axis.coordinate for name, axis in self._axes.items()},
            along={
                a.name: (a.dim, list(a.values)) for a in spec.all_axes if a.shared and a.is_scalar
            },
            fixed={key: value for key, value in fixed.items() if not isinstance(value, Axis)},
            trials=spec.trials,
            curve_points=spec.curve_points,
            curve_spacing=spec.curve_spacing,
            coords=self._coords(),
            arm_names={name: env.arm_names for name, env in self._envs.items() if env.arm_names},
        )

    def data_reports(self) -> Iterator[Json]:
        """The report of each environment that reads data, with a digest of what it read."""
        for name, envs in self._envs.items():
            for env in envs.by_point.values() if envs.reads_data else ():
                if "sha256" not in (report := env.report()):
                    report = report | {"sha256": {"arrays": digest(jax.tree.leaves(env))}}
                yield report | ({"env": name} if name else {})

    def _point(self, block: int, cell: int) -> Point:
        layout, own = self.layout, self.layout.blocks[block]
        positions = np.unravel_index(cell, layout.shape(own))
        return dict(zip(own.axes, map(int, positions), strict=True))

    def setting(self, block: int, cell: int) -> Setting:
        """What is simulated in one cell of a block, before the policy is prepared."""
        own, point = self.layout.blocks[block], self._point(block, cell)
        policy, env = self.spec.policies[own.policy], self._envs[own.env].at(point)
        return setting_at(self.spec, policy, env, point)

    def prepared_setting(self, block: int, cell: int, config: StaticConfig | None) -> Setting:
        """A cell's prepared setting, with its group's `config`, or its own if that is None."""
        setting = self._prepared.get((block, cell))
        if setting is None:
            setting = prepare_in(self.scopes[block], self.setting(block, cell))
        return setting._replace(config=config or setting.config)

    def batch(self, group: Group, cells: np.ndarray) -> tuple[Setting, np.ndarray]:
        """The setting of a job of some of a group's cells, and each cell's cost in float64."""
        own = self.layout.blocks[group.block]
        parts = self.prepared_setting(group.block, cells[0], group.config)._asdict()
        costs = np.full(len(cells), parts["cost"], np.float64)
        for (part, *keys), axis in self._batched_axes(own).items():
            positions = np.unravel_index(cells, self.layout.shape(own))[[*own.axes].index(axis.dim)]
            values = jax.tree.map(lambda x, rows=positions: PerLane(x[rows]), axis.stacked)
            parts[part] = with_value(parts[part], keys, as_written(values))
            costs = values.array if part == "cost" else costs
        return as_batch(Setting(**parts), self.spec.precision, len(cells)), costs

    def fingerprint(self, block: int, cell: int) -> Fingerprint | None:
        """The fingerprint of one cell's program and of the values in the user's components.

        It does not depend on the other cells. It is None if the block runs only built-in code.
        """
        if (scope := self.scopes[block]) is BUILT_IN:
            return None
        if (block, cell) in self._fingerprints:  # a resume may ask for a cell twice
            return self._fingerprints[block, cell]
        own, setting = self.layout.blocks[block], self.prepared_setting(block, cell, None)
        precision = self.spec.precision
        found = first_programs(as_batch(setting, precision), precision, scope)
        program, complete = found.fingerprint
        given = self.spec.policies[own.policy]
        values = jax.tree.leaves(setting.policy) if runs_users_code(given) else []
        env = self._envs[own.env].digest_at(self._point(block, cell))
        combined = digest([program, env, _needs_preparing(given), *values])[:16]
        return self._fingerprints.setdefault((block, cell), Fingerprint(combined, complete))

    def _batched_axes(self, block: Block) -> dict[KeyPath, Axis]:
        """The axes along which cells can share a batch."""
        if _needs_preparing(self.spec.policies[block.policy]):
            return {}
        axes, envs = self._axes_of(block.policy, block.env), self._envs[block.env]
        splitting = [axis for axis in axes.values() if axis.stacked is None]
        dims = {axis.dim for axis in splitting + (envs.axes if envs.reads_data else [])}
        return {path: axis for path, axis in axes.items() if axis.dim not in dims}

    def _check_metrics(self, metrics: _Metrics) -> None:
        layout = self.layout
        taken = {*RESERVED, *self._axes, *layout.along}
        for name in {name for block in layout.blocks for name in block.variables} | _ALWAYS_TAKEN:
            taken |= {name, *VARIABLES[name].dims}
        for name, metric in metrics.items():
            if name in taken or "_curve" in name:
                raise InputError(
                    f"the result has another use for the name {name!r}; rename the metric"
                )
            if (rank := self._metric_ranks.setdefault(name, metric.ndim)) != metric.ndim:
                raise InputError(
                    f"the metric {name!r} has {metric.ndim} dimensions here, and {rank} for "
                    "another policy; rename one"
                )

    def _check_trial(self, block: int, setting: Setting) -> Size:
        """Check one trial's types, its metrics and the result's size. Returns the trial's size."""
        size, metrics = check_trial(setting, self.spec.precision, self.scopes[block])
        self._check_metrics(metrics)
        variables = self.layout.blocks[block].variables
        per_trial = _bytes_per_trial(self.spec, variables, setting.problem, metrics)
        self.layout.check_fits_in_memory(per_trial)
        return size

    def _groups_of(self, block: int) -> Iterator[Group]:
        own = self.layout.blocks[block]
        shape, batched = self.layout.shape(own), self._batched_axes(own).values()
        inner = {axis.dim for axis in batched}
        outer = [position for position, name in enumerate(own.axes) if name not in inner]
        indices = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), outer, range(len(outer)))
        sizes: dict[Hashable, Size] = {}
        # Each trial has a copy of the arrays of an axis.
        copied = sum(x[0].nbytes for a in batched for x in jax.tree.leaves(a.stacked) if x.ndim > 1)
        differ = find_axes(self.spec.labels) or overrides(
            self.spec.policies[own.policy], Policy.check
        )
        with naming(own.title):
            for cells in indices.reshape(math.prod(shape[i] for i in outer), -1):
                labels = []
                for cell in cells if differ else cells[-1:]:
                    setting = self.setting(block, cell)
                    setting.policy.check(setting.problem)
                    labels.append(setting.labels)
                config = StaticConfig.of(labels, setting.horizon, self.spec.pairing, self.spec.keep)
                if len(self._prepared) < _MAX_PREPARED:
                    self._prepared[block, cell] = prepare_in(self.scopes[block], setting)
                leaves, structure = jax.tree.flatten(setting)
                shapes = (structure, config, *map(np.shape, leaves))
                if shapes not in sizes:
                    prepared = self.prepared_setting(block, cell, config)
                    sizes[shapes] = self._check_trial(block, prepared)
                size = sizes[shapes]._replace(held=sizes[shapes].held + copied)
                yield Group(block, cells, setting.horizon, config, size)
