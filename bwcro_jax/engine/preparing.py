"""What is done on the host to a setting before it is traced."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Env, InputError, Labels, Policy, Source
from bwcro_jax.core.component import parts, with_fields
from bwcro_jax.core.policy import definers, is_built_in
from bwcro_jax.core.validation import annotations_of, check_float32, checked_scalar, in_range
from bwcro_jax.engine.setting import Mechanics, Pairing, Setting, as_arrays
from bwcro_jax.errors import naming, unknown

_NEEDS_A_NUMBER = jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError
_DEFAULTS = {"delay": 0, "flip": 0, "noise_var": 0, "lost": 0, "price": 1, "prices": 1}


def prepared(setting: Setting) -> Setting:
    """The setting with its policy, and each policy inside it, fitted and solved."""
    problem = setting.problem

    def prepare(policy: Any) -> Policy[Any]:
        inner = {name: prepare(part) for name, part in parts(policy).items()}
        whole = with_fields(policy, **inner) if inner else policy
        ready = whole.study(setting.env.examples).prepare(problem, setting.cost, setting.horizon)
        if is_built_in(type(ready)) and not is_built_in(type(policy)):
            _warn_of_unused_methods(policy)
        return ready

    return setting._replace(policy=prepare(setting.policy))


def _warn_of_unused_methods(policy: Policy[Any]) -> None:
    methods = ("init", "step", "update", "learn")
    if own := [name for name in methods if not is_built_in(definers(policy, name)[0])]:
        warnings.warn(
            f"{type(policy).__name__} is solved or fitted in advance, and the outcome runs in its "
            f"place, so nothing calls its {' or '.join(own)}; wrap it as another policy's `base`",
            stacklevel=1,
        )


def traceable_setting(
    policy: Policy[Any],
    env: Env,
    cost: ArrayLike,
    horizon: int,
    labels: Labels | None,
    pairing: Pairing,
) -> tuple[Setting, Array | bool]:
    """One cell's setting from numbers that may be tracers, and whether its traced labels are valid.

    Every other fault raises `InputError`.
    """
    horizon = operator.index(horizon)
    if horizon < 1:
        raise InputError(f"horizon = {horizon}: should be at least 1")
    valid: Array | bool = True
    env = env.load()
    problem = env.problem()

    def check(labels: Labels | None) -> None:
        with contextlib.suppress(*_NEEDS_A_NUMBER):  # a traced number cannot be checked
            policy.check(with_fields(problem, labels=labels))
        if labels is not None:
            with naming("labels"):
                labels.check(problem.arms, problem.rewards, problem.reveals)

    if labels is not None:
        with naming("labels"):
            labels, ranges = _checked(labels, Labels)
        usable = _without_unusable_keys(labels, check)
        if ranges:
            same = jax.tree.map(jnp.array_equal, jax.tree.leaves(labels), jax.tree.leaves(usable))
            labels, valid = usable, jnp.all(jnp.stack([*ranges, *same]))
    check(labels)
    setting = Setting(policy, env, cost, horizon, labels, Mechanics.of([labels], horizon, pairing))
    try:
        setting = as_arrays(prepared(setting))
    except _NEEDS_A_NUMBER as error:
        raise InputError(
            "the policy is solved or fitted in advance, so the numbers that it reads cannot be "
            "traced; keep them out of the arguments of `jit`, `vmap` and `grad`"
        ) from error
    return setting._replace(cost=jnp.asarray(cost, float), horizon=jnp.int32(horizon)), valid


def _checked(given: object, cls: type) -> tuple[Any, list[Array]]:
    """`Labels` or a `Source`, checked as in a sweep, and whether each traced number is in range."""
    if not isinstance(given, cls | Mapping):
        raise InputError(f"should be a table, or a {cls.__name__}, not {given!r}")
    cls = type(given) if isinstance(given, cls) else cls
    values, ranges = dict(given if isinstance(given, Mapping) else vars(given)), []
    for key, value in values.items():
        if (annotation := annotations_of(cls).get(key)) is None:
            raise InputError(unknown("key", key, vars(cls())))
        if key == "sources" and value is not None:
            if not isinstance(value, Mapping):
                raise InputError("sources: should be a table with a `Source` for each name")
            values[key] = {}
            for name, source in value.items():
                with naming(f"sources.{name}"):
                    values[key][name], own = _checked(source, Source)
                ranges += own
        elif any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            ranges.append(in_range(jnp.asarray(value), annotation))
        else:
            number = checked_scalar(key, value, annotation)
            if jnp.result_type(float) == jnp.float32:
                check_float32(key, number, annotation)
    return cls(**values), ranges


def _without_unusable_keys(labels: Labels, check: Callable[[Labels], None]) -> Labels:
    """A traced key that `check` would refuse is taken to be at its default, the one valid value."""

    def with_defaults(keys: set[str]) -> Labels:
        def leaf(path: tuple[object, ...], value: object) -> object:
            key = [part.name for part in path if isinstance(part, jax.tree_util.GetAttrKey)][-1]
            if isinstance(value, jax.core.Tracer) and key in keys:
                return np.full(value.shape, _DEFAULTS[key], value.dtype)
            return value

        return cast(Labels, jax.tree.map_with_path(leaf, labels))

    def is_refused(keys: set[str]) -> bool:
        try:
            check(with_defaults(keys))
        except InputError:
            return True
        return False

    if not is_refused(set()):
        return labels
    return with_defaults({key for key in _DEFAULTS if is_refused(_DEFAULTS.keys() - {key})})
