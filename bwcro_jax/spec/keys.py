"""A sweep's description, from a TOML file or from Python, checked and with its axes named."""

import contextlib
import dataclasses
import itertools
import math
import os
import sys
import tomllib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, cast, get_args

from annotated_types import Interval

from bwcro_jax import limits
from bwcro_jax.archive import Json
from bwcro_jax.core import Env, InputError, NonNegative, Policy
from bwcro_jax.engine.job import Precision
from bwcro_jax.errors import naming
from bwcro_jax.spec.axes import AxisNames, Point, axes_in
from bwcro_jax.spec.components import AnyPolicy, build, class_name, kind_of
from bwcro_jax.spec.values import Axis, Field, checked, checked_fields, checked_scalar

Horizon = Annotated[int, Interval(ge=1, le=limits.MAX_HORIZON)]
Seed = Annotated[int, Interval(ge=0, le=2**32 - 1)]
TrialNumber = Annotated[int, Interval(ge=0, le=limits.MAX_TRIALS)]

_AT_THE_TOP = {"hint": "; in a file it goes above the first [table]"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The keys of a spec, and the `folder` that a relative data path starts from."""

    horizon: Horizon | Axis = dataclasses.field(metadata=_AT_THE_TOP)
    cost: NonNegative | Axis = dataclasses.field(metadata=_AT_THE_TOP)
    env: Env
    policies: dict[str, AnyPolicy]
    trials: Annotated[int, Interval(ge=1, le=limits.MAX_TRIALS)] = 100
    seed: Seed = 0
    precision: Precision = "float32"
    curve_points: Annotated[int, Interval(ge=1, le=limits.MAX_CURVE_POINTS)] = 100
    curve_spacing: Literal["linear", "log"] = "linear"
    folder: Path = dataclasses.field(metadata={"key": False})

    def cost_and_horizon(self, point: Point) -> tuple[float, int]:
        cost, horizon = point.get("cost", self.cost), point.get("horizon", self.horizon)
        return cast(float, cost), cast(int, horizon)

    @property
    def common_axes(self) -> list[Axis]:
        """The axes of the problem, which every policy runs over."""
        own = [value for value in (self.horizon, self.cost) if isinstance(value, Axis)]
        return [*own, *axes_in(self.env)]

    @property
    def axes(self) -> dict[str, Axis]:
        found = itertools.chain(self.common_axes, *map(axes_in, self.policies.values()))
        return {axis.name: axis for axis in found}


def read_table(path: str | os.PathLike[str]) -> Json:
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


def make_spec(table: Mapping[str, object], folder: Path) -> Spec:
    """Check a spec's keys. A module in `folder` can supply a policy or an environment."""
    with _importing_from(folder):
        spec = Spec(**checked_fields(Spec, table, _checked_key), folder=folder)
    names = AxisNames()
    (env,) = names.given_to({"": spec.env}, "env").values()
    spec = dataclasses.replace(spec, env=env, policies=names.given_to(spec.policies, "policy"))
    sizes = {name: len(axis.values) for name, axis in spec.axes.items()}
    if len(sizes) > limits.MAX_AXES:
        raise InputError(f"{len(sizes)} grid axes are past the limit of {limits.MAX_AXES}")
    if (cells := math.prod(sizes.values())) > limits.MAX_GRID_CELLS:
        shape = " × ".join(f"{size:,} ({name})" for name, size in sizes.items())
        raise InputError(
            f"{shape} makes {cells:,} cells, past the limit of {limits.MAX_GRID_CELLS:,}"
        )
    return spec


def _checked_key(field: Field, value: object, annotation: Hashable) -> object:
    if field.name == "policies":
        return _build_policies(value)
    if field.name == "env":
        with naming("env"):
            return build(value, Env)
    if Axis in (members := get_args(annotation)):
        return checked(field.name, value, members[0], static=field.name == "horizon")
    return checked_scalar(field.name, value, annotation)


def _build_policies(given: object) -> dict[str, AnyPolicy]:
    """Takes a table from name to policy, or policies to be named by their kind."""
    if isinstance(given, Mapping) and isinstance(given.get("kind"), str):
        raise InputError("policies: each needs a table of its own, such as [policies.my_name]")
    if not isinstance(given, Mapping | Sequence) or isinstance(given, str):
        given = [given]
    if not 1 <= len(given) <= limits.MAX_POLICIES:
        raise InputError(f"policies: there are {len(given)}; give 1 to {limits.MAX_POLICIES:,}")
    named = isinstance(given, Mapping)
    built = {}
    for key, item in given.items() if isinstance(given, Mapping) else enumerate(given):
        with naming(f"policies.{key}" if named else f"policies[{key}]"):
            policy = build(item, Policy)
        name = key if named else class_name(kind_of(policy))
        if not isinstance(name, str) or not name.strip() or "\0" in name:
            raise InputError(f"policies: the name {name!r} should be text that is not blank")
        if name in built:
            raise InputError(f"policies: two are called {name!r}; pass a dict from name to policy")
        built[name] = policy
    return built
