"""One trial: how it begins, and how a policy and an environment meet on each step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.core import Feedback, InputError, Obs, Policy, Problem, Pull, State
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.env import rejects_rounds
from bwcro_jax.engine.trial import calls, streams
from bwcro_jax.engine.trial.purchases import Position, Purchases, Receipt, init_purchases, purchase
from bwcro_jax.engine.trial.setting import Setting, as_arrays
from bwcro_jax.engine.trial.streams import Stream


class Trial(NamedTuple):
    """A trial between two steps. A part that its setting does not need is None.

    Attributes:
        key: its `[2]` key words.
        priority: `[arms]`, which decides ties.
        instance: the environment's state.
        state: the policy's state.
        has_nan: whether that state has ever held a NaN.
        purchases: its labels on their way.
        bought: `[arms]` labels paid for, where draws follow them; by source under `bias_sd`.
        events: how many rounds the environment has offered, where not all count as steps.
    """

    key: Array
    priority: Array
    instance: Any
    state: Any
    has_nan: Array
    purchases: Purchases | None
    bought: Array | None
    events: Array | None


class Outcome(NamedTuple):
    """One round.

    Attributes:
        counted: whether it counts as a step. If not, the rest means nothing.
        source: where a label was bought, from 1, or 0 (int32).
        fee: what was paid, as a multiple of the cost.
        reward: the drawn reward, seen or not.
        means: `[arms]` expected rewards.
        mean, gap: the played arm's, and its distance from the best. NaN if it does not exist.
        receipt: under `[labels]`, what becomes of the label.
    """

    counted: Array
    action: Array
    source: Array
    fee: Array
    reward: Array
    means: Array
    mean: Array
    gap: Array
    contexts: Array
    receipt: Receipt | None

    @property
    def fixed_gap(self) -> Array:
        """`[arms]`, each one's distance from the best."""
        return jnp.max(self.means, axis=-1, keepdims=True) - self.means


class _Payment(NamedTuple):
    source: Array
    fee: Array
    reward: Array
    receipt: Receipt | None


def init_trial(setting: Setting, key: Array) -> Trial:
    """Draw a trial from its `[2]` key words."""
    env, problem = setting.env, as_arrays(setting.problem)
    instance = env.init(streams.jax_key(key, Stream.INSTANCE), setting.cost, setting.horizon)
    state, has_nan = policy_init(setting.policy, problem, key)
    by_arm = setting.config.pairing == "arm" or problem.items
    return Trial(
        key,
        streams.priority(key, problem.arms),
        as_arrays(instance),
        state,
        has_nan,
        init_purchases(setting, blank_feedback(problem)),
        jnp.zeros(problem.shape_of_item_counts, jnp.int32) if by_arm else None,
        jnp.int32(0) if rejects_rounds(env) else None,
    )


def policy_init(policy: Policy[State], problem: Problem, key: Array) -> tuple[State, Array]:
    """The policy's first state in the trial with these key words, and whether it has a NaN."""
    init_key = streams.jax_key(key, Stream.POLICY_START)
    return calls.init_state(policy, with_fields(problem, key=init_key))


def policy_step(
    policy: Policy[State], state: State, key: Array, number: Array, obs: Obs
) -> calls.StepResult[State]:
    """The policy's part of a step, on the trial's random key of this `number`."""
    decision = calls.step(policy, state, streams.jax_key(key, Stream.POLICY, number), obs)
    return decision._replace(action=decision.action.astype(jnp.int32))


def blank_feedback(problem: Problem) -> Feedback:
    """Zeros in the shapes of this problem's labels."""
    zero = jnp.int32(0)
    rewards = jnp.zeros(problem.arms) if problem.reveals == "class" else None
    item = zero if problem.items else None
    return Feedback(zero, jnp.zeros(()), jnp.zeros(problem.dim), zero + 1, zero, rewards, item)


def observe(setting: Setting, trial: Trial, t: Array) -> tuple[Array, Obs]:
    """The `[arms]` means of step `t`, and what the policy sees of it."""
    problem = as_arrays(setting.problem)
    noise = streams.round_noise(trial.key, _round_number(trial, t), setting.env.draws)
    means, contexts = setting.env.round(trial.instance, t, noise)
    obs = Obs(
        t=t,
        horizon=setting.horizon,
        cost=setting.cost,
        contexts=jnp.zeros((problem.arms, 0)) if contexts is None else contexts.astype(float),
        priority=trial.priority,
        problem=problem,
        **(trial.purchases.pending.obs_fields() if trial.purchases else {}),
    )
    return jnp.asarray(means, float), obs


def _round_number(trial: Trial, t: Array) -> Array:
    return t if trial.events is None else trial.events + 1


def decide(setting: Setting, trial: Trial, obs: Obs) -> calls.StepResult[Any]:
    number = _round_number(trial, obs.t) if setting.env.redraws else obs.t
    return policy_step(setting.policy, trial.state, trial.key, number, obs)


def _clamped(action: Array, arms: int) -> Array:
    """An arm that does not exist ends a sweep. Until then the last one stands in for it, so that
    no use of the arm needs a test of its own."""
    return jnp.minimum(action.astype(jnp.uint32), np.uint32(arms - 1))


def mean_and_gap(means: Array, action: Array) -> tuple[Array, Array]:
    """An action's mean and gap. The gap is NaN for an arm that does not exist."""
    mean, exists = means[_clamped(action, len(means))], action.astype(jnp.uint32) < len(means)
    return mean, jnp.where(exists, jnp.max(means) - mean, jnp.nan)


def play_round(
    setting: Setting, trial: Trial, t: Array, noise: Array | None = None
) -> tuple[Trial, Outcome]:
    """Offer the policy one round as step `t`. `noise` is `streams.step_noise`, if drawn ahead."""
    env, key, number = setting.env, trial.key, _round_number(trial, t)
    means, obs = observe(setting, trial, t)
    decision = decide(setting, trial, obs)
    action, (mean, gap) = decision.action, mean_and_gap(means, decision.action)
    counted = env.counts(trial.instance, streams.jax_key(key, Stream.COUNTS, number), action)
    if trial.events is not None:
        counted = counted | jnp.isnan(gap)  # so that a missing arm is reported

    def accept() -> tuple[Trial, _Payment]:
        stepped = trial._replace(state=decision.state, has_nan=trial.has_nan | decision.has_nan)
        return _pull_and_pay(setting, stepped, obs, means, action, decision.request, noise)

    def reject() -> tuple[Trial, _Payment]:
        return trial, jax.tree.map(jnp.zeros_like, jax.eval_shape(accept)[1])

    after, payment = accept() if counted is True else lax.cond(counted, accept, reject)
    moved = env.move(trial.instance, streams.jax_key(key, Stream.MOVE, number), t, action)
    events = None if trial.events is None else number
    source, fee, reward, receipt = payment
    outcome = Outcome(
        jnp.asarray(counted), action, source, fee, reward, means, mean, gap, obs.contexts, receipt
    )
    return after._replace(instance=as_arrays(moved), events=events), outcome


def _pull_and_pay(
    setting: Setting,
    trial: Trial,
    obs: Obs,
    means: Array,
    action: Array,
    request: Array | bool,
    noise: Array | None,
) -> tuple[Trial, _Payment]:
    """Draw the reward, and buy its label if the policy asked for it."""
    key, t, arm = trial.key, obs.t, _clamped(action, len(means))
    action = arm.astype(jnp.int32)
    source = jnp.asarray(request, jnp.int32)
    if obs.orders_left is not None:
        source = jnp.where(obs.orders_left > 0, source, 0)
    paid, row = source != 0, (jnp.maximum(source, 1) - 1).astype(jnp.uint32)
    earlier = item = bought = None
    if trial.bought is not None:
        place = (row, arm)[-trial.bought.ndim :]
        earlier, item = trial.bought[..., arm].sum(), trial.bought[place]
        bought = trial.bought.at[place].add(paid.astype(jnp.int32))
    position: Position = (t, 0)
    if earlier is not None and setting.config.pairing == "arm":
        position = (earlier, action + 1)
        noise = streams.two_uniforms(key, Stream.REWARD_BY_ARM, *position)[0]
    elif noise is None:
        noise = streams.step_noise(key, t)
    item = item if obs.problem.items else None
    reward_key = jax.random.wrap_key_data(
        jnp.stack(streams.words(key, Stream.REWARD_KEY, *position)), impl="threefry2x32"
    )
    pull = Pull(action, mean_and_gap(means, action)[0], noise, reward_key, item)
    reward = jnp.asarray(setting.env.pay(trial.instance, pull), float)

    rewards = means if obs.problem.reveals == "class" else None
    bought_from = jnp.int32(1) if trial.purchases is None else jnp.maximum(source, 1)
    truth = Feedback(action, reward, obs.contexts[arm], bought_from, jnp.int32(0), rewards, item)
    if trial.purchases is None:
        arrived = request if isinstance(request, bool) else paid
        state, has_nan = calls.learn_if(arrived, setting.policy, trial.state, truth)
        purchases, fee, receipt = None, paid.astype(float), None
    else:
        rating = _own_rating(setting, trial, pull, row)
        purchases, (state, has_nan, _), fee, receipt = purchase(
            setting, trial.purchases, trial.state, truth, paid, key, t, position, rating
        )
        # A source that does not exist gives NaN, as an arm that does not exist does.
        fee = jnp.where(source.astype(jnp.uint32) <= len(purchases.pending.counts), fee, jnp.nan)
    after = trial._replace(
        state=state, has_nan=trial.has_nan | has_nan, purchases=purchases, bought=bought
    )
    return after, _Payment(source, fee, reward, receipt)


def _own_rating(setting: Setting, trial: Trial, pull: Pull, row: Array) -> Array | None:
    """What the source at this `row` says, if the environment has its ratings beside the truth."""
    raters, names = list(setting.env.raters), setting.problem.label_model.sources or ()
    if not raters or not names:
        return None
    for name in names:
        if name not in raters:
            raise InputError(f"labels.sources.{name} has no ratings here; {raters} have")
    rater = jnp.array([raters.index(name) for name in names], jnp.int32)[row]
    rating = setting.env.pay(trial.instance, pull._replace(rater=rater))
    return jnp.where(rater > 0, rating, jnp.nan)


def step(setting: Setting, trial: Trial, t: Array) -> tuple[Trial, Outcome]:
    """Step `t`: rounds until one counts. None does if the environment is exhausted first."""
    if trial.events is None:
        return play_round(setting, trial, t)

    def searching(loop: tuple[Trial, Outcome]) -> Array:
        return ~loop[1].counted & ~jnp.asarray(setting.env.exhausted(loop[0].instance))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: play_round(setting, trial, t))[1])
    return lax.while_loop(searching, lambda loop: play_round(setting, loop[0], t), (trial, blank))
