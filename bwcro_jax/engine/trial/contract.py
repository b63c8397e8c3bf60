"""Checks a policy and an environment against the engine's contract, from shapes alone."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import InputError, Obs, Policy, Problem, Pull, State
from bwcro_jax.core.component import as_written, nested, with_fields
from bwcro_jax.core.policy import defining_class, overrides_below_learn
from bwcro_jax.engine.trial import calls, streams
from bwcro_jax.engine.trial.calls import depends_on
from bwcro_jax.engine.trial.setting import Setting, as_arrays
from bwcro_jax.engine.trial.step import Trial, blank_feedback, init_trial, observe

_BRANCHING = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@contextlib.contextmanager
def calling(method: str) -> Iterator[None]:
    """Turn whatever a user's method raises into an `InputError` that names the method."""
    try:
        yield
    except InputError:
        raise
    except _BRANCHING as error:
        raise InputError(
            f"{method} uses a traced value in an `if`, a shape or a NumPy call; use `jnp.where` "
            "and `jax.numpy`, or mark the field with `bwcro_jax.static()`"
        ) from error
    except Exception as error:
        summary = str(error).partition("\n")[0]
        raise InputError(f"{method} raised {type(error).__name__}: {summary}") from error


def _describe(value: Array) -> str:
    return f"{value.dtype}{list(value.shape)}"


def _check_same(method: str, name: str, before: object, after: object) -> None:
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        shapes = [jax.tree.map(_describe, tree) for tree in (after, before)]
        raise InputError(f"`{method}` returns the {name} {shapes[0]}, but `init` made {shapes[1]}")
    pairs = zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True)
    for (path, old), new in pairs:
        if _describe(old) != _describe(new):
            raise InputError(
                f"`{method}` turns {name}{jax.tree_util.keystr(path)} from {_describe(old)} into "
                f"{_describe(new)}; it must keep the shape and dtype that `init` gave it"
            )


def _check_round(setting: Setting, trial: Trial, key: Array) -> Obs:
    env, one = setting.env, jnp.int32(1)
    with calling("the environment's `round`"):
        means, obs = observe(setting, trial, one)
    arms, dim = obs.problem.arms, obs.problem.dim
    if means.shape != (arms,) or obs.contexts.shape != (arms, dim):
        raise InputError(
            f"the environment's `round` gives means of shape {means.shape} and contexts of shape "
            f"{obs.contexts.shape}, but its `problem` says arms = {arms} and dim = {dim}"
        )
    with calling("the environment's `reward`"):
        pull = Pull(
            one, means[0], jnp.full((), 0.5, float), key, one if obs.problem.items else None
        )
        if jnp.shape(env.pay(trial.instance, pull)) != ():
            raise InputError("the environment's `reward` must return one number")
    with calling("the environment's `move`"):
        _check_same(
            "move", "instance", trial.instance, as_arrays(env.move(trial.instance, key, one, one))
        )
    return obs


def _check_step(policy: Policy[State], state: State, key: Array, obs: Obs) -> None:
    with calling("`step`"):
        decision = calls.step(policy, state, key, obs)
    _check_same("step", "state", state, decision.state)
    action, label = decision.action, jnp.asarray(decision.request)
    if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        raise InputError(f"`step` must return one integer as its action, not {_describe(action)}")
    chooses = obs.problem.labels is not None and jnp.issubdtype(label.dtype, jnp.integer)
    if label.shape or not (label.dtype == bool or chooses):
        raise InputError(f"`step` must return one bool as its label, not {_describe(label)}")


def _with_users_update(policy: Policy[Any]) -> list[Policy[Any]]:
    """The policies here whose `update` is a user's, below the `learn` that they inherit."""
    return [
        x for x in nested(policy) if isinstance(x, Policy) and overrides_below_learn(x, "update")
    ]


def _uses_labels_context(policy: Policy[State], problem: Problem) -> bool:
    """Whether a user's `update` gets its context from the label, and not from the last step."""

    def learnt(context: Array) -> object:
        state, _ = calls.init_state(policy, problem)
        return calls.learn(policy, state, blank_feedback(problem)._replace(context=context))

    return not overrides_below_learn(policy, "step") and depends_on(learnt, jnp.zeros(problem.dim))


def _check_late_labels(policy: Policy[State], state: State, key: Array, obs: Obs) -> None:
    def decided(contexts: Array) -> object:
        return calls.step(policy, state, key, with_fields(obs, contexts=contexts))

    problem = with_fields(obs.problem, key=key)
    if calls.step(policy, state, key, obs).request is False:
        return
    for part in _with_users_update(policy):
        if depends_on(decided, obs.contexts) and not _uses_labels_context(part, problem):
            raise InputError(
                f"labels arrive late, and {type(part).__name__}.update is not told which context a "
                "reward belongs to; define `learn(self, state, feedback)`, and use "
                "`feedback.context`"
            )


def _warn_if_update_is_ignored(policy: Policy[State], problem: Problem) -> None:
    """A user's own `learn` need not call the `update` that a subclass has defined."""
    if type(policy).learn is Policy.learn:
        return
    calls_of_update = []

    def update(*arguments: Any, **keywords: Any) -> State:
        calls_of_update.append(arguments)
        return policy.update(*arguments, **keywords)

    state, _ = calls.init_state(policy, problem)
    with_fields(policy, update=update).learn(as_written(state), blank_feedback(problem))
    if not calls_of_update:
        parent, child = (defining_class(policy, name).__name__ for name in ("learn", "update"))
        warnings.warn(
            f"{parent}.learn never calls `update`, so {child}.update is not used; override `learn`",
            stacklevel=1,
        )


def check_calls(policy: Policy[State], state: State, key: Array, obs: Obs, late: bool) -> None:
    """Under a trace, call `step` and `learn`. A `late` label may follow steps after its own."""
    _check_step(policy, state, key, obs)
    method = "update" if type(policy).learn is Policy.learn else "learn"
    with calling(f"`{method}`"):
        learnt, _ = calls.learn(policy, state, blank_feedback(obs.problem))
        for part in _with_users_update(policy):
            _warn_if_update_is_ignored(part, with_fields(obs.problem, key=key))
    _check_same(method, "state", state, learnt)
    if late and obs.problem.dim:
        _check_late_labels(policy, state, key, obs)


def _check_metrics(metrics: object) -> None:
    if not isinstance(metrics, Mapping):
        raise InputError("`metrics` must return a dict from names to numbers or arrays")
    for name, value in metrics.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"`metrics` has the name {name!r}; use letters, digits and _")
        if not isinstance(value, int | float | np.generic | np.ndarray | Array):
            raise InputError(f"the metric {name!r} is a {type(value).__name__}, not an array")


def check_one_step(setting: Setting, words: Array) -> tuple[Trial, Array, dict[str, Array]]:
    """Under a trace, call every method once. Returns the trial, its contexts and its metrics."""
    key = streams.jax_key(words, streams.Stream.POLICY)
    with calling("`init`"):
        trial = init_trial(setting, words)
    obs = _check_round(setting, trial, key)
    check_calls(setting.policy, trial.state, key, obs, late=setting.config.span > 0)
    with calling("`metrics`"):
        _check_metrics(setting.policy.metrics(as_written(trial.state)))
    return trial, obs.contexts, calls.metrics(setting.policy, trial.state)
