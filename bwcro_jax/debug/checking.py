"""Says what is wrong with a user's policy: in its types, and in how it behaves."""

import random
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax import envs
from bwcro_jax.compiler.fingerprint import fingerprint
from bwcro_jax.compiler.rewriting import with_keys
from bwcro_jax.core import InputError
from bwcro_jax.core.component import as_written, stored, with_fields
from bwcro_jax.engine.batch.chunks import Commitment, commitment
from bwcro_jax.engine.batch.devices import choose_devices
from bwcro_jax.engine.batch.job import cast_setting, numerics
from bwcro_jax.engine.batch.kernels import PerLane, Result, Traced
from bwcro_jax.engine.batch.recording import Recording, record
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.trial.setting import Setting
from bwcro_jax.engine.trial.step import Trial, blank_feedback, decide, init_trial, observe
from bwcro_jax.engine.trial.streams import trial_keys
from bwcro_jax.spec.cell import Cell, single_cell
from bwcro_jax.spec.components import EnvLike, PolicyLike

_SAMPLE_ENVS = (
    envs.Bernoulli(means=[0.3, 0.7, 0.5]),
    envs.TwoArmed(gap=0.4),
    envs.Linear(arms=3, dim=2),
    envs.OneArmed(mean=0.8),
    envs.Drifting(rate=0.01),
    envs.Classification(table={"size": [1.0, 8.0, 2.0, 9.0], "class": ["a", "b", "a", "b"]}),
)
_TIED_TRIALS, _TIED_STEPS = 32, 8


def check_policy(
    policy: PolicyLike, env: EnvLike | None = None, *, horizon: int = 500, cost: float = 0.1
) -> list[str]:
    """Try a policy on one short trial, and return a sentence for each fault. Empty if none.

    Without `env` it takes the first of a few small built-in problems that the policy accepts.

    >>> import jax.numpy as jnp, bwcro_jax as bw
    >>> class Careless(bw.Policy):
    ...     def init(self, problem): return jnp.zeros(problem.arms)
    ...     def step(self, state, key, obs): return state, jnp.max(state), True
    ...     def update(self, state, action, reward): return state.at[action].add(reward)
    >>> bw.check_policy(Careless())
    ['`step` must return one integer as its action, not float32[]']
    """
    refusals = []
    for candidate in _SAMPLE_ENVS if env is None else [env]:
        try:
            cell = single_cell(policy, env=candidate, horizon=horizon, cost=cost)
        except InputError as error:
            refusals.append(str(error))
        else:
            return list(_faults(cell))
    return refusals[:1]


def _faults(cell: Cell) -> Iterator[str]:
    setting, scope = cell.setting, cell.scope
    recording = record(setting, cell.size, 0, 0, "float32", "auto", scope)
    yield from _bad_values(recording, setting.env.problem().arms)
    with numerics("float32"):
        setting, keys = cast_setting(setting, "float32"), trial_keys(0, np.arange(_TIED_TRIALS))
        yield from _impurity(setting, keys[:, 0])
        if setting.env.knows_means:
            yield from _broken_commitment(scope, setting, keys[:, 0], recording)
            yield from _biased_ties(scope, setting, keys)


def _on_lanes(
    scope: Scope, function: Callable[..., Result], lanes: int, *arguments: object
) -> Result:
    kernel = Traced(scope, function, *arguments).kernel("xla", choose_devices("auto")[0], lanes, 1)
    return jax.tree.map(lambda x: np.asarray(x)[0], kernel(*arguments, count=lanes))


def _bad_values(recording: Recording, arms: int) -> Iterator[str]:
    actions = recording.outcomes.action
    for index in np.flatnonzero((actions < 0) | (actions >= arms))[:1]:
        yield f"step {index + 1} plays arm {actions[index]}, but the arms are 0 to {arms - 1}"
    for path, values in jax.tree.leaves_with_path(recording.states):
        for index in np.nonzero(values != values)[0][:1]:
            yield f"state{jax.tree_util.keystr(path)} holds NaN after step {index + 1}"


def _impurity(setting: Setting, key: np.ndarray) -> Iterator[str]:
    """Python code runs once, when it is traced, so whatever it draws or counts is then frozen."""

    def snapshot() -> str:
        def one_step(setting: Setting, key: Array) -> object:
            trial, policy, draws = init_trial(setting, key), setting.policy, jax.random.key(0)
            obs = observe(setting, trial, jnp.int32(1))[1]
            first = policy.init(with_fields(obs.problem, key=draws))
            learnt = policy.learn(as_written(trial.state), blank_feedback(setting.problem))
            return stored((first, policy.step(as_written(trial.state), draws, obs), learnt))

        with Scope().entered():
            traced = jax.make_jaxpr(one_step)(setting, key)
        return repr((fingerprint(traced), random.getstate(), np.random.get_state()))

    if snapshot() != snapshot():
        yield (
            "it is not pure: it uses Python's or NumPy's random numbers, or changes a global, "
            "which happens only once under `jit`; draw from `key`, and keep changes in the state"
        )


def _broken_commitment(
    scope: Scope, setting: Setting, key: np.ndarray, recording: Recording
) -> Iterator[str]:
    def promise(setting: Setting, key: Array, state: object, t: Array) -> Commitment | None:
        trial = init_trial(setting, key)
        return commitment(setting, trial._replace(state=with_keys(state, trial.state)), t)

    actions, labels = recording.outcomes.action, recording.outcomes.source != 0
    steps = np.arange(2, len(actions) + 1, dtype=np.int32)
    if not len(steps):
        return
    states = jax.tree.map(lambda leaf: PerLane(leaf[:-1]), recording.states)
    held = _on_lanes(scope, promise, len(steps), setting, key, states, PerLane(steps))
    for step, until in zip(steps, np.asarray(held.until), strict=True) if held else ():
        covered = slice(step - 1, until)
        for offset in np.flatnonzero(labels[covered] | (actions[covered] != actions[step - 1]))[:1]:
            yield (
                f"`committed` is true on step {step}, but step {step + offset} buys a label or "
                "plays another arm, which a sweep would skip"
            )
            return


def _biased_ties(scope: Scope, setting: Setting, keys: np.ndarray) -> Iterator[str]:
    def unlabelled_actions(setting: Setting, key: Array) -> Array:
        first = init_trial(setting, key)
        obs = observe(setting, first, jnp.int32(1))[1]

        def step(trial: Trial, t: Array) -> tuple[Trial, Array]:
            decision = decide(setting, trial, with_fields(obs, t=t))
            return trial._replace(state=decision.state), decision.action

        return lax.scan(step, first, jnp.minimum(jnp.arange(_TIED_STEPS) + 1, obs.horizon))[1]

    problem = setting.env.problem()
    if problem.holdout is None and problem.arms > 1:
        actions = _on_lanes(scope, unlabelled_actions, _TIED_TRIALS, setting, PerLane(keys.T))
        if not np.any(actions):
            yield "before any label it always plays arm 0; break ties with `obs.argmax`"
