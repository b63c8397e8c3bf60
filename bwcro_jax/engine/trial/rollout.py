"""One trial as a pure function. `vmap` of this scan is the meaning of every result."""

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bwcro_jax.core import Env, InputError, Labels, Policy, Source
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.labels import NEUTRAL
from bwcro_jax.core.problem import check_labels
from bwcro_jax.core.validation import annotations_of, check_float32, checked_scalar, in_range
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.trial.setting import (
    Pairing,
    Setting,
    StaticConfig,
    as_arrays,
    portable_numerics,
    prepare_setting,
)
from bwcro_jax.engine.trial.step import Outcome, Trial, init_trial, step
from bwcro_jax.errors import naming, unknown

_NEEDS_A_NUMBER = jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError
# So that `bw.vmap` finds the loop. In newer releases of JAX, True leaves inlining until later.
_WHILE_TRACING: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


class Rollout(NamedTuple):
    """One trial's totals, as a sweep names them, its policy's last state, and each of its steps."""

    regret: Array
    labels: Array
    action_regret: Array
    reward: Array
    spent: Array
    state: Any
    steps: Outcome


def rollout(
    policy: Policy[Any],
    env: Env,
    key: Array,
    *,
    horizon: int,
    cost: ArrayLike,
    labels: Labels | None = None,
    pairing: Pairing = "step",
) -> Rollout:
    """Run one trial in plain JAX, so that it works under your own `jit`, `vmap` and `grad`.

    `jax.random.key(i)` gives trial i of a sweep with seed 0. `horizon` must be a Python integer.
    The regret is NaN where a sweep would raise an error, or the true means are not known. So is the
    reward, if a traced number of `labels` is one that a sweep would refuse.

    >>> import jax, bwcro_jax as bw
    >>> def regret(key):
    ...     policy, env = bw.policies.UCB(), bw.envs.TwoArmed(gap=0.2)
    ...     return bw.rollout(policy, env, key, horizon=100, cost=0.1).regret
    >>> jax.jit(jax.vmap(regret))(jax.random.split(jax.random.key(0), 8)).shape
    (8,)
    """

    def whole_trial() -> tuple[Trial, Outcome]:
        first = init_trial(setting, jax.random.key_data(key))
        times = jnp.arange(1, horizon + 1, dtype=jnp.int32)
        return lax.scan(functools.partial(step, setting), first, times)

    with Scope.of(policy, env).entered(), portable_numerics():
        setting, valid = _traceable_setting(policy, env, cost, horizon, labels, pairing)
        # Outside any `jit`, a new scope would compile each small operation of `init_trial` again.
        last, steps = jax.jit(whole_trial, inline=_WHILE_TRACING)()

    gap, mean = (jnp.sum(values, where=steps.counted) for values in (steps.gap, steps.mean))
    gap = jnp.where(last.has_nan | (not setting.env.knows_means), jnp.nan, gap)
    gap, mean = (jnp.where(valid, total, jnp.nan) for total in (gap, mean))
    spent, bought = setting.cost * jnp.sum(steps.fee), jnp.sum(steps.source > 0)
    return Rollout(gap + spent, bought, gap, mean - spent, spent, last.state, steps)


def _traceable_setting(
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
        check_labels(with_fields(problem, labels=labels))

    if labels is not None:
        with naming("labels"):
            labels, ranges = _validate(labels, Labels)
        usable = _without_unusable_keys(labels, check)
        if ranges:
            same = jax.tree.map(jnp.array_equal, jax.tree.leaves(labels), jax.tree.leaves(usable))
            labels, valid = usable, jnp.all(jnp.stack([*ranges, *same]))
    check(labels)
    setting = Setting(
        policy, env, cost, horizon, labels, StaticConfig.of([labels], horizon, pairing)
    )
    try:
        setting = as_arrays(prepare_setting(setting))
    except _NEEDS_A_NUMBER as error:
        raise InputError(
            "the policy is solved or fitted in advance, so the numbers that it reads cannot be "
            "traced; keep them out of the arguments of `jit`, `vmap` and `grad`"
        ) from error
    return setting._replace(cost=jnp.asarray(cost, float), horizon=jnp.int32(horizon)), valid


def _validate(given: object, cls: type) -> tuple[Any, list[Array]]:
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
                    values[key][name], own = _validate(source, Source)
                ranges += own
        elif any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            ranges.append(in_range(jnp.asarray(value), annotation))
        else:
            number = checked_scalar(key, value, annotation)
            if jnp.result_type(float) == jnp.float32:
                check_float32(key, number, annotation)
    return cls(**values), ranges


def _without_unusable_keys(labels: Labels, check: Callable[[Labels], None]) -> Labels:
    """A traced key that `check` would refuse is taken to be neutral, the one valid value."""

    def neutralised(keys: set[str]) -> Labels:
        def leaf(path: tuple[object, ...], value: object) -> object:
            key = [part.name for part in path if isinstance(part, jax.tree_util.GetAttrKey)][-1]
            if isinstance(value, jax.core.Tracer) and key in keys:
                return np.full(value.shape, NEUTRAL[key], value.dtype)
            return value

        return cast(Labels, jax.tree.map_with_path(leaf, labels))

    def is_refused(keys: set[str]) -> bool:
        try:
            check(neutralised(keys))
        except InputError:
            return True
        return False

    if not is_refused(set()):
        return labels
    return neutralised({key for key in NEUTRAL if is_refused(NEUTRAL.keys() - {key})})
