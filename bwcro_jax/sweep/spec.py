"""A sweep's description, from a TOML file or from Python, checked and with its axes named."""

import contextlib
import dataclasses
import itertools
import math
import os
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Interval

from bwcro_jax import limits
from bwcro_jax.core import Env, InputError, NonNegative, Policy
from bwcro_jax.engine.job import Precision
from bwcro_jax.errors import naming, unknown
from bwcro_jax.sweep.components import axes_in, build, kind_of, map_axes
from bwcro_jax.sweep.layout import RESERVED_NAMES
from bwcro_jax.sweep.values import Axis, checked, checked_scalar

Horizon = Annotated[int, Interval(ge=1, le=limits.MAX_HORIZON)]
Seed = Annotated[int, Interval(ge=0, le=2**32 - 1)]
TrialNumber = Annotated[int, Interval(ge=0, le=limits.MAX_TRIALS)]

# Each option's type and default.
_OPTIONS: dict[str, tuple[Any, Any]] = {
    "trials": (Annotated[int, Interval(ge=1, le=limits.MAX_TRIALS)], 100),
    "seed": (Seed, 0),
    "precision": (Precision, "float32"),
    "curve_points": (Annotated[int, Interval(ge=1, le=limits.MAX_CURVE_POINTS)], 100),
    "curve_spacing": (Literal["linear", "log"], "linear"),
}
_REQUIRED = ("horizon", "cost", "env", "policies")


@dataclasses.dataclass(frozen=True)
class Spec:
    """`folder` is what a relative data path starts from."""

    horizon: int | Axis
    cost: float | Axis
    env: Env
    policies: dict[str, Policy[Any]]
    trials: int
    seed: int
    precision: Precision
    curve_points: int
    curve_spacing: Literal["linear", "log"]
    folder: Path

    @property
    def common_axes(self) -> list[Axis]:
        """The axes of the problem, which every policy runs over."""
        own = [value for value in (self.horizon, self.cost) if isinstance(value, Axis)]
        return [*own, *axes_in(self.env)]

    @property
    def axes(self) -> dict[str, Axis]:
        found = itertools.chain(self.common_axes, *map(axes_in, self.policies.values()))
        return {axis.name: axis for axis in found}


def read_table(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A spec file's keys, unchecked."""
    path = Path(path)
    try:
        if path.stat().st_size <= limits.MAX_SPEC_BYTES:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested past the limit of {limits.MAX_NESTING}") from None
    raise InputError(f"{path} is past the limit of {limits.MAX_SPEC_BYTES:,} bytes")


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def make_spec(table: Mapping[str, Any], folder: Path) -> Spec:
    """Check a spec's keys. A module in `folder` can supply a policy or an environment."""
    _check_keys(table)
    options = {k: checked_scalar(k, table.get(k, v), kind) for k, (kind, v) in _OPTIONS.items()}
    horizon = checked("horizon", table["horizon"], Horizon, static=True)
    cost = checked("cost", table["cost"], NonNegative)
    with _importing_from(folder):
        with naming("env"):
            env = build(table["env"], Env)
        policies = _build_policies(table["policies"])
    spec = _name_axes(Spec(horizon, cost, env, policies, folder=folder, **options))
    sizes = {name: len(axis.values) for name, axis in spec.axes.items()}
    if len(sizes) > limits.MAX_AXES:
        raise InputError(f"{len(sizes)} grid axes are past the limit of {limits.MAX_AXES}")
    if (cells := math.prod(sizes.values())) > limits.MAX_GRID_CELLS:
        shape = " × ".join(f"{size:,} ({name})" for name, size in sizes.items())
        raise InputError(
            f"{shape} makes {cells:,} cells, past the limit of {limits.MAX_GRID_CELLS:,}"
        )
    return spec


def _check_keys(table: Mapping[str, Any]) -> None:
    for key in table:
        if key not in (*_REQUIRED, *_OPTIONS):
            raise InputError(unknown("key", key, (*_REQUIRED, *_OPTIONS)))
    for key in _REQUIRED:
        if key not in table:
            hint = (
                "; in a file it goes above the first [table]" if key in ("horizon", "cost") else ""
            )
            raise InputError(f"the key {key!r} is missing{hint}")


def _build_policies(given: Any) -> dict[str, Policy[Any]]:
    """Takes a table from label to policy, or policies to be labelled by their kind."""
    if isinstance(given, Mapping) and isinstance(given.get("kind"), str):
        raise InputError("policies: each needs a table of its own, such as [policies.my_label]")
    if not isinstance(given, Mapping | Sequence) or isinstance(given, str):
        given = [given]
    if not 1 <= len(given) <= limits.MAX_POLICIES:
        raise InputError(f"policies: there are {len(given)}; give 1 to {limits.MAX_POLICIES:,}")
    labelled = isinstance(given, Mapping)
    built = {}
    for label, item in given.items() if isinstance(given, Mapping) else enumerate(given):
        with naming(f"policies.{label}" if labelled else f"policies[{label}]"):
            policy = build(item, Policy)
        name = label if labelled else kind_of(policy).rpartition(":")[2].rpartition(".")[2]
        if not isinstance(name, str) or not name.strip() or "\0" in name:
            raise InputError(f"policies: the label {name!r} should be text that is not blank")
        if name in built:
            raise InputError(f"policies: two are called {name!r}; pass a dict from label to policy")
        built[name] = policy
    return built


def _name_axes(spec: Spec) -> Spec:
    """An axis takes its key's name. Policies that list the same values for a key share it."""
    taken = set(RESERVED_NAMES)
    shared: dict[str, tuple[Any, ...]] = {}

    def named(axis: Axis, prefix: str, used: set[str]) -> Axis:
        stem = f"{prefix}_{axis.name}" if axis.name in taken else axis.name
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(n for n in names if n not in used and shared.get(n, axis.values) == axis.values)
        shared[name] = axis.values
        used.add(name)
        return dataclasses.replace(axis, name=name)

    def with_names(component: Any, prefix: str) -> Any:
        used = set(taken)
        return map_axes(component, lambda axis: named(axis, prefix, used))

    env = with_names(spec.env, "env")
    taken.update(shared)
    policies = {label: with_names(policy, "policy") for label, policy in spec.policies.items()}
    return dataclasses.replace(spec, env=env, policies=policies)
