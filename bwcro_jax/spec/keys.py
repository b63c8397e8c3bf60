"""The keys of a sweep: reading them from a TOML file or from Python, and validating them."""

import contextlib
import dataclasses
import math
import os
import sys
import tomllib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

from annotated_types import Interval

from bwcro_jax import limits
from bwcro_jax.archive import Json
from bwcro_jax.compiler.tiles import Engine
from bwcro_jax.core import Env, InputError, Labels, NonNegative, Policy
from bwcro_jax.core.component import AnyComponent
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.engine.batch.job import Precision
from bwcro_jax.engine.trial.setting import Keep, Pairing
from bwcro_jax.envs import KINDS
from bwcro_jax.errors import naming
from bwcro_jax.spec import components
from bwcro_jax.spec.axes import RESERVED, Axis, Point, bind_axes, find_axes, name_axes, shared_dims
from bwcro_jax.spec.components import (
    AnyPolicy,
    Field,
    build,
    class_name,
    kind_of,
    validate_name,
)

Horizon = Annotated[int, Interval(ge=1, le=limits.MAX_HORIZON)]
Seed = Annotated[int, Interval(ge=0, le=2**32 - 1)]
TrialNumber = Annotated[int, Interval(ge=0, le=limits.MAX_TRIALS)]
SpecLike = str | os.PathLike[str] | Mapping[str, object]  # a spec file, or its keys

_AT_THE_TOP = {"hint": "; in a file it goes above the first [table]"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The keys of a spec, and the `folder` that a relative data path starts from."""

    horizon: Horizon | Axis = dataclasses.field(metadata=_AT_THE_TOP)
    cost: NonNegative | Axis = dataclasses.field(metadata=_AT_THE_TOP)
    env: Env | dict[str, Env]
    policies: dict[str, AnyPolicy]
    labels: Labels | None = None
    trials: Annotated[int, Interval(ge=1, le=limits.MAX_TRIALS)] = 100
    seed: Seed = 0
    precision: Precision = "float32"
    curve_points: Annotated[int, Interval(ge=1, le=limits.MAX_CURVE_POINTS)] = 100
    curve_spacing: Literal["linear", "log"] = "linear"
    pairing: Pairing = "step"
    keep: tuple[Keep, ...] = ()
    engine: Engine = "auto"
    folder: Path = dataclasses.field(metadata={"key": False})

    def cost_and_horizon(self, point: Point) -> tuple[float, int]:
        return bind_axes(self.cost, point), bind_axes(self.horizon, point)

    @property
    def envs(self) -> dict[str, Env]:
        """The environments by name. One that is not named is under ""."""
        return self.env if isinstance(self.env, dict) else {"": self.env}

    @property
    def all_axes(self) -> list[Axis]:
        """The environments if they are named, the problem's axes, then the policies'."""
        named = Axis("env", tuple(self.env)) if isinstance(self.env, dict) else None
        problem = self.horizon, self.cost, *self.envs.values(), self.labels
        return find_axes(named, *problem, *self.policies.values())

    @property
    def axes(self) -> dict[str, Axis]:
        """One axis for each dimension."""
        return {axis.dim: axis for axis in self.all_axes}


def read_spec_file(path: str | os.PathLike[str], max_bytes: int = limits.MAX_SPEC_BYTES) -> Json:
    """Parse a spec file, without validating its keys."""
    path = Path(path)
    try:
        if path.stat().st_size <= max_bytes:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested past the limit of {limits.MAX_NESTING}") from None
    raise InputError(f"{path} is past the limit of {max_bytes:,} bytes")


def spec_table(spec: SpecLike | None, keys: Mapping[str, object]) -> tuple[Json, Path]:
    """A spec's keys with these in their place, and the folder that its paths start from."""
    if spec is None or isinstance(spec, Mapping):
        return {**(spec or {}), **keys}, Path()
    return {**read_spec_file(spec), **keys}, Path(spec).parent


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def make_spec(table: Mapping[str, object], folder: Path) -> Spec:
    """Validate a spec's keys, and name its axes. A `kind` may name a module in `folder`."""
    with importing_from(folder):
        spec = Spec(**components.validate_fields(Spec, table, _validate_key), folder=folder)
    if spec.precision == "float32":
        components.check_rounding(vars(spec))
    taken = {*RESERVED, "env"} if isinstance(spec.env, dict) else set(RESERVED)
    taken |= shared_dims(spec.all_axes, {*RESERVED, "env"})
    envs = name_axes(spec.envs, "env", taken)
    (labels,) = name_axes({"": spec.labels}, "labels", taken).values()
    policies = name_axes(spec.policies, "policy", taken)
    spec = dataclasses.replace(spec, env=envs.get("", envs), labels=labels, policies=policies)
    sizes = {name: len(axis.values) for name, axis in spec.axes.items()}
    if len(sizes) > limits.MAX_AXES:
        raise InputError(f"{len(sizes)} grid axes are past the limit of {limits.MAX_AXES}")
    if (cells := math.prod(sizes.values())) > limits.MAX_GRID_CELLS:
        shape = " × ".join(f"{size:,} ({name})" for name, size in sizes.items())
        raise InputError(
            f"{shape} makes {cells:,} cells, past the limit of {limits.MAX_GRID_CELLS:,}"
        )
    return spec


def _validate_key(field: Field, value: object, annotation: Hashable) -> object:
    if field.name == "policies":
        return _build_named(value, "policies", Policy)
    if field.name == "env" and _holds_several_envs(value):
        return _build_named(value, "env", Env)
    if field.name == "keep":
        listed = value if isinstance(value, list | tuple) else [value]
        return tuple(sorted({checked_scalar("keep", item, Keep) for item in listed}))
    if field.name == "labels" and value is None:
        return None
    if field.name in ("env", "labels"):
        with naming(field.name):
            return build(value, Env) if field.name == "env" else build(value, Labels)
    if Axis in (members := get_args(annotation)):
        static = field.name == "horizon"  # cells with different horizons cannot share a batch
        return components.validate_value(field.name, value, members[0], static=static)
    return checked_scalar(field.name, value, annotation)


def _holds_several_envs(env: object) -> bool:
    """Whether `env` holds environments, as opposed to the keys of one."""
    if not isinstance(env, Mapping):
        return isinstance(env, list | tuple)
    return "kind" not in env and any(
        isinstance(item, Mapping | Env) or (isinstance(item, str) and item in KINDS)
        for item in env.values()
    )


def _build_named(given: object, key: str, family: type[AnyComponent]) -> dict[str, AnyComponent]:
    """Build a table of named components, or a list of them, which are named by their kind."""
    if isinstance(given, Mapping) and isinstance(given.get("kind"), str):
        raise InputError(f"{key}: each needs a table of its own, such as [{key}.my_name]")
    if not isinstance(given, Mapping | Sequence) or isinstance(given, str):
        given = [given]
    if not 1 <= len(given) <= limits.MAX_POLICIES:
        raise InputError(f"{key}: there are {len(given)}; give 1 to {limits.MAX_POLICIES:,}")
    named = isinstance(given, Mapping)
    built = {}
    for entry, item in given.items() if isinstance(given, Mapping) else enumerate(given):
        with naming(f"{key}.{entry}" if named else f"{key}[{entry}]"):
            component = build(item, family)
        with naming(key):
            name = validate_name(entry if named else class_name(kind_of(component)))
        if name in built:
            raise InputError(f"{key}: two are called {name!r}; pass a dict that names each")
        built[name] = component
    return built
