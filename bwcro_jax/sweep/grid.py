"""Expands a spec into cells, checks each, and groups those that can share a batch."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bwcro_jax import limits
from bwcro_jax.core import Env, InputError, LoggedEnv, Policy, Problem
from bwcro_jax.core.component import AnyComponent, overriding, with_fields
from bwcro_jax.engine.contract import checked_lane_bytes
from bwcro_jax.engine.trial import Setting
from bwcro_jax.errors import naming
from bwcro_jax.sweep.components import axes_in, map_axes, map_parts
from bwcro_jax.sweep.identity import describe_data
from bwcro_jax.sweep.layout import Layout
from bwcro_jax.sweep.spec import Spec
from bwcro_jax.sweep.values import Axis

# Preparing may refuse a cell, which is best known early, but its tables can be large.
_PREPARED_AHEAD = 64

Cell = dict[str, Any]  # a value for each of some axes


@dataclasses.dataclass(frozen=True)
class Group:
    """Cells of one policy's grid, as flat indices, that differ only in traced scalars."""

    policy: str
    cells: np.ndarray
    horizon: int
    lane_bytes: int


def _cells(axes: list[Axis]) -> Iterator[Cell]:
    names = [axis.name for axis in axes]
    for values in itertools.product(*(axis.values for axis in axes)):
        yield dict(zip(names, values, strict=True))


def _at(value: Any, cell: Cell) -> Any:
    return cell[value.name] if isinstance(value, Axis) else value


def _bound(component: AnyComponent, cell: Cell) -> AnyComponent:
    return map_axes(component, lambda axis: cell[axis.name])


def _loaded(env: Env, folder: Path) -> Env:
    path = getattr(env, "path", None)
    if isinstance(path, str):
        env = with_fields(env, path=str(folder / Path(path).expanduser()))
    elif isinstance(path, tuple):
        env = with_fields(env, path=tuple(str(folder / Path(p).expanduser()) for p in path))
    return env.load()


def _checked_problem(env: Env) -> Problem:
    try:
        problem = env.problem()
    except NotImplementedError as error:
        raise InputError(str(error)) from None
    if not isinstance(problem, Problem):
        raise InputError("its `problem` must return a bwcro_jax.Problem")
    for name, size, low, high in (
        ("arms", problem.arms, 1, limits.MAX_ARMS),
        ("dim", problem.dim, 0, limits.MAX_DIM),
        ("arms × dim", problem.arms * problem.dim, 0, limits.MAX_CONTEXT_SIZE),
    ):
        if not low <= size <= high:
            raise InputError(f"{name} = {size:,} is outside the limits of {low} to {high:,}")
    return problem


def prepared(setting: Setting) -> Setting:
    """The setting with its policy, and each policy inside it, fitted and solved on the host."""
    env, problem = setting.env, setting.env.problem()

    def prepare(policy: Policy[Any]) -> Policy[Any]:
        return policy.study(env.examples).prepare(problem, setting.cost, setting.horizon)

    return setting._replace(policy=map_parts(setting.policy, prepare))


class Grid:
    """A spec with its data loaded. Making one refuses whatever can be refused without compiling."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._prepared: dict[tuple[str, int], Setting] = {}
        self._env_axes = list(axes_in(spec.env))
        self._reads_data = overriding(spec.env, "load")
        with naming("env"):
            self._envs = {
                tuple(cell.values()): _loaded(_bound(spec.env, cell), spec.folder)
                for cell in _cells(self._env_axes)
            }
            self.layout = self._layout([_checked_problem(env) for env in self._envs.values()])
        self.layout.check_fits_in_memory()
        with naming("env"):
            for cell in _cells(spec.common_axes):
                self._env_at(cell).check(_at(spec.cost, cell), _at(spec.horizon, cell))
        self.groups = [group for label in spec.policies for group in self._groups_of(label)]

    def _env_at(self, cell: Cell) -> Env:
        return self._envs[tuple(cell[axis.name] for axis in self._env_axes)]

    def _layout(self, problems: list[Problem]) -> Layout:
        spec = self.spec
        if isinstance(next(iter(self._envs.values())), LoggedEnv):
            variables = ["labels", "reward", "steps", "events"]
        else:
            variables = ["regret", "action_regret", "labels", "reward"]
            if all(problem.fixed_arms and not problem.dim for problem in problems):
                variables.append("ended_on_best")
        policies, axes = {}, spec.axes
        for label, policy in spec.policies.items():
            own = {axis.name for axis in (*spec.common_axes, *axes_in(policy))}
            policies[label] = [name for name in axes if name in own]
        fixed = {"horizon": spec.horizon, "cost": spec.cost}
        return Layout(
            policies=policies,
            axes={name: list(axis.values) for name, axis in axes.items()},
            fixed={key: value for key, value in fixed.items() if not isinstance(value, Axis)},
            variables=variables,
            trials=spec.trials,
            curve_points=spec.curve_points,
            curve_spacing=spec.curve_spacing,
        )

    def data_reports(self) -> list[dict[str, Any]]:
        """What was read, for each distinct environment. Empty if it reads no data."""
        return list(map(describe_data, self._envs.values())) if self._reads_data else []

    def setting(self, label: str, index: int) -> Setting:
        """The policy, environment, cost and horizon of one cell of a policy's grid."""
        names, spec = self.layout.policies[label], self.spec
        positions = np.unravel_index(index, self.layout.grid_shape(label))
        cell = {name: self.layout.axes[name][i] for name, i in zip(names, positions, strict=True)}
        policy = _bound(spec.policies[label], cell)
        return Setting(policy, self._env_at(cell), _at(spec.cost, cell), _at(spec.horizon, cell))

    def prepared_setting(self, label: str, index: int) -> Setting:
        return self._prepared.get((label, index)) or prepared(self.setting(label, index))

    def _splitting_axes(self, policy: Policy[Any]) -> set[str]:
        """The axes along which cells cannot share a batch."""
        axes = (*self.spec.common_axes, *axes_in(policy))
        if overriding(policy, "prepare") or overriding(policy, "study"):
            return {axis.name for axis in axes}
        separately_loaded = self._env_axes if self._reads_data else []
        return {axis.name for axis in axes if axis.static or axis in separately_loaded}

    def _groups_of(self, label: str) -> Iterator[Group]:
        names, shape = self.layout.policies[label], self.layout.grid_shape(label)
        splitting = self._splitting_axes(self.spec.policies[label])
        outer = [position for position, name in enumerate(names) if name in splitting]
        indices = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), outer, range(len(outer)))
        sizes: dict[Any, int] = {}
        with naming(f"policies.{label}"):
            for cells in indices.reshape(math.prod(shape[i] for i in outer), -1):
                for index in cells:
                    setting = self.setting(label, index)
                    setting.policy.check(setting.env.problem())
                if len(self._prepared) < _PREPARED_AHEAD:
                    self._prepared[label, index] = prepared(setting)
                leaves, structure = jax.tree.flatten(setting)
                shapes = (structure, *map(np.shape, leaves))
                if shapes not in sizes:
                    sizes[shapes] = checked_lane_bytes(
                        self.prepared_setting(label, index), self.spec.precision
                    )
                yield Group(label, cells, setting.horizon, sizes[shapes])
