"""Expands a spec into cells, checks each, and groups those that can share a batch."""

import dataclasses
import math
from collections.abc import Hashable, Iterator

import jax
import numpy as np

from bwcro_jax.archive import Json
from bwcro_jax.core import Env, LoggedEnv, Problem
from bwcro_jax.core.component import overriding
from bwcro_jax.engine.contract import checked_lane_bytes
from bwcro_jax.engine.trial import Setting
from bwcro_jax.errors import naming
from bwcro_jax.spec.axes import Point, axes_in, bound, points
from bwcro_jax.spec.cell import loaded, prepared, problem_of, setting_at
from bwcro_jax.spec.components import AnyPolicy
from bwcro_jax.spec.identity import describe_data
from bwcro_jax.spec.keys import Spec
from bwcro_jax.spec.values import Axis
from bwcro_jax.sweep.store.layout import Layout

# Preparing may refuse a cell, which is best known early, but its tables can be large.
_PREPARED_AHEAD = 64


@dataclasses.dataclass(frozen=True)
class Group:
    """Cells of one policy's grid, as flat indices, that differ only in traced scalars."""

    policy: str
    cells: np.ndarray
    horizon: int
    lane_bytes: int


class Grid:
    """A spec with its data loaded. Making one refuses whatever can be refused without compiling."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._prepared: dict[tuple[str, int], Setting] = {}
        self._env_axes = list(axes_in(spec.env))
        self._reads_data = overriding(spec.env, "load")
        with naming("env"):
            self._envs = {
                tuple(cell.values()): loaded(bound(spec.env, cell), spec.folder)
                for cell in points(self._env_axes)
            }
            self.layout = self._layout([problem_of(env) for env in self._envs.values()])
        self.layout.check_fits_in_memory()
        with naming("env"):
            for cell in points(spec.common_axes):
                self._env_at(cell).check(*spec.cost_and_horizon(cell))
        self.groups = [
            group for policy_name in spec.policies for group in self._groups_of(policy_name)
        ]

    def _env_at(self, cell: Point) -> Env:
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
        for policy_name, policy in spec.policies.items():
            own = {axis.name for axis in (*spec.common_axes, *axes_in(policy))}
            policies[policy_name] = [axis for axis in axes if axis in own]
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

    def data_reports(self) -> list[Json]:
        """What was read, for each distinct environment. Empty if it reads no data."""
        return list(map(describe_data, self._envs.values())) if self._reads_data else []

    def setting(self, policy_name: str, index: int) -> Setting:
        """The policy, environment, cost and horizon of one cell of a policy's grid."""
        names, spec = self.layout.policies[policy_name], self.spec
        positions = np.unravel_index(index, self.layout.grid_shape(policy_name))
        cell = {name: self.layout.axes[name][i] for name, i in zip(names, positions, strict=True)}
        return setting_at(spec, spec.policies[policy_name], self._env_at(cell), cell)

    def prepared_setting(self, policy_name: str, index: int) -> Setting:
        return self._prepared.get((policy_name, index)) or prepared(
            self.setting(policy_name, index)
        )

    def _splitting_axes(self, policy: AnyPolicy) -> set[str]:
        """The axes along which cells cannot share a batch."""
        axes = (*self.spec.common_axes, *axes_in(policy))
        if overriding(policy, "prepare") or overriding(policy, "study"):
            return {axis.name for axis in axes}
        separately_loaded = self._env_axes if self._reads_data else []
        return {axis.name for axis in axes if axis.static or axis in separately_loaded}

    def _groups_of(self, policy_name: str) -> Iterator[Group]:
        names, shape = self.layout.policies[policy_name], self.layout.grid_shape(policy_name)
        splitting = self._splitting_axes(self.spec.policies[policy_name])
        outer = [position for position, name in enumerate(names) if name in splitting]
        indices = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), outer, range(len(outer)))
        sizes: dict[Hashable, int] = {}
        with naming(f"policies.{policy_name}"):
            for cells in indices.reshape(math.prod(shape[i] for i in outer), -1):
                for index in cells:
                    setting = self.setting(policy_name, index)
                    setting.policy.check(setting.env.problem())
                if len(self._prepared) < _PREPARED_AHEAD:
                    self._prepared[policy_name, index] = prepared(setting)
                leaves, structure = jax.tree.flatten(setting)
                shapes = (structure, *map(np.shape, leaves))
                if shapes not in sizes:
                    sizes[shapes] = checked_lane_bytes(
                        self.prepared_setting(policy_name, index), self.spec.precision
                    )
                yield Group(policy_name, cells, setting.horizon, sizes[shapes])
