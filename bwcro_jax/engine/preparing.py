"""What is done on the host to a setting before it is traced."""

import contextlib
import operator
import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from bwcro_jax.core import Env, InputError, Labels, Policy
from bwcro_jax.core.component import parts, with_fields
from bwcro_jax.core.policy import definers, is_built_in
from bwcro_jax.engine.setting import Mechanics, Pairing, Setting, as_arrays
from bwcro_jax.errors import naming

_NEEDS_A_NUMBER = jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError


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
) -> Setting:
    """One cell's setting, from numbers that may be tracers."""
    horizon = operator.index(horizon)
    if horizon < 1:
        raise InputError(f"horizon = {horizon}: should be at least 1")
    mechanics = Mechanics.of([labels], horizon, pairing)
    setting = Setting(policy, env.load(), cost, horizon, labels, mechanics)
    problem = setting.problem
    with contextlib.suppress(*_NEEDS_A_NUMBER):  # a traced number cannot be checked
        policy.check(problem)
    if labels is not None:
        with naming("labels"):
            labels.check(problem.arms, problem.rewards, problem.reveals)
    setting = as_arrays(prepared(setting))
    return setting._replace(cost=jnp.asarray(cost, float), horizon=jnp.int32(horizon))
