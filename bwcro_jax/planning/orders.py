"""What `voi` would do, asked directly: its first order, and the leads at which it stops."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from bwcro_jax.core import Env, Labels, Obs, Policy, Source
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.delivery import Pending
from bwcro_jax.engine.batch.job import numerics
from bwcro_jax.engine.trial.setting import as_arrays
from bwcro_jax.planning.belief import Belief
from bwcro_jax.planning.pilot import Counts
from bwcro_jax.planning.question import Question
from bwcro_jax.policies import VoI, sources

_LEADS = 400
_WIDEST_LEAD = 6  # standard errors
_SCALES, _RUNS = np.linspace(1, 0.1, 19), 1000


def _no_pending(question: Question) -> Pending:
    return Pending.empty(len(question.sources), question.arms, question.problem.label_model.rounds)


def _obs(question: Question, t: int) -> Obs:
    """Ties go to the lowest arm."""
    return as_arrays(
        Obs(
            t=jnp.int32(t),
            horizon=jnp.int32(question.horizon),
            cost=jnp.asarray(question.cost),
            contexts=jnp.zeros((question.arms, 0)),
            priority=jnp.arange(question.arms)[::-1],
            problem=question.problem,
        )
    )


def _decision(policy: Policy[Any], obs: Obs, pending: Pending) -> tuple[Array, Array]:
    """The arm, and the source from 1 or else 0, before any label has arrived."""
    if obs.problem.labels is not None:
        obs = with_fields(obs, **pending.obs_fields())
    _, arm, label = policy.step(policy.init(obs.problem), jax.random.key(0), obs)
    return jnp.asarray(arm), jnp.asarray(label, jnp.int32)


@jax.jit
def _first_purchases(policy: Policy[Any], first: Obs, none: Pending) -> Array:
    """`[sources, arms]`, what it pays for until it pauses or a label is due."""
    delays = sources.terms(first.problem).delay.astype(jnp.int32)

    def pay(loop: tuple[Array, Array, Pending]) -> tuple[Array, Array, Pending]:
        t, last, pending = loop
        arm, source = _decision(policy, with_fields(first, t=t), pending)
        due = last if pending.orders else jnp.minimum(last, t + delays[source - 1])
        return t + 1, jnp.where(source > 0, due, 0), pending.after_step(source, arm, source > 0)

    start = first.t, first.horizon, none
    return lax.while_loop(lambda loop: loop[0] <= loop[1], pay, start)[2].counts


def first_order(question: Question, policy: Policy[Any]) -> np.ndarray:
    """`[sources, arms]`, the labels to order before any more is known."""
    with numerics("float32"):
        return np.asarray(_first_purchases(policy, _obs(question, 1), _no_pending(question)))


def _between(question: Question, pair: np.ndarray) -> Question:
    """The same question about two of its arms."""

    def narrowed(source: Labels | Source) -> dict[str, np.ndarray]:
        return {} if source.prices is None else {"prices": np.asarray(source.prices)[pair]}

    labels, believed = question.labels, question.paired or question.believed
    if labels is not None:
        own = {name: with_fields(s, **narrowed(s)) for name, s in (labels.sources or {}).items()}
        labels = dataclasses.replace(with_fields(labels, **narrowed(labels)), sources=own or None)
    pilot = [Counts(source, totals[pair], n[pair]) for source, totals, n in believed.pilot]
    return dataclasses.replace(question, believed=Belief(2, believed.prior, pilot), labels=labels)


@jax.jit
def _buys(policy: VoI, obs: Obs, pending: Pending, totals: Array, labels: Array) -> Array:
    """`[leads]`, whether it buys a label after each of these `[leads, 2]` counts."""

    def buys(totals: Array, labels: Array) -> Array:
        told = with_fields(policy, pilot_rewards=totals, pilot_labels=labels)
        return _decision(told, obs, pending)[1] > 0

    return jax.vmap(buys)(totals, labels)


def stopping_leads(
    question: Question, name: str, more: np.ndarray, held: float | None = None
) -> pd.DataFrame:
    """See `Plan.stop_at`. It has a row for each of `more` labels of each of the best two arms.

    They have `held` already, by default their pilot's mean.
    """
    z_decay = question.adaptive.z_decay
    question = _between(question, np.argsort(-question.believed.moments[0], kind="stable")[:2])
    believed, source, rows = question.believed, question.sources[name], []
    moments = source.noise.moments()
    held = believed.pooled(source).labels.mean() if held is None else held
    centre = moments.label_mean(believed.moments[0].mean())
    noise = moments.slope**2 * np.mean(believed.reward_var / believed.quality(source))
    for bought in np.unique(more):
        each = round(held + bought)
        widest = _WIDEST_LEAD * np.sqrt(2 * noise / each)
        leads = np.linspace(0, widest if believed.is_real else min(widest, 1), _LEADS)
        ahead = centre + leads / 2 if believed.is_real else np.clip(centre + leads / 2, leads, 1)
        means = np.stack([ahead, ahead - leads], axis=1)
        seen = Counts(source, each * means, np.full(means.shape, each))
        _, totals, labels = believed.restated(seen, next(iter(question.sources.values())))
        with numerics("float32"):
            obs = _obs(question, min(2 * int(bought) + source.delay + 1, question.horizon))
            pending = _no_pending(question)
            if orders := pending.orders:  # the first one has been sent
                pending = pending._replace(orders=orders._replace(left=orders.left - 1))
            policy = with_fields(VoI(z_decay=z_decay), **question.belief)
            buys = np.asarray(_buys(policy, obs, pending, totals, labels))
        if not buys[-1]:
            rows.append((each, leads[np.flatnonzero(buys)[-1] + 1] if buys.any() else 0.0))
        if not buys.any():
            break
    return pd.DataFrame(rows, columns=["labels_an_arm", "lead"]).assign(source=name)


def within_budget(question: Question, steps: pd.DataFrame, labels: float) -> pd.DataFrame:
    """The steps, with leads scaled down until following them buys no more than `labels`.

    A person labels whole rounds of arms, where `voi` takes only the best label and can stop at any.
    """
    env: Env = question.believed.env
    believed = question.paired or question.believed
    source, random = question.sources[steps.source[0]], np.random.default_rng(question.seed)
    keys, one = jax.random.split(jax.random.key(0), _RUNS), jnp.int32(1)
    means = np.array(jax.vmap(lambda key: env.round(env.init(key, one, one), one, one).means)(keys))
    noise, (_, totals, counts) = source.noise.moments(), believed.pooled(source)
    variance = (believed.reward_var if believed.is_real else means * (1 - means)) + noise.added
    left, bought = np.ones((len(_SCALES), *means.shape), bool), np.zeros(len(_SCALES))
    for each, lead in zip(steps.labels_an_arm, steps.lead, strict=True):
        more = np.maximum(each - counts, 0)
        bought += np.mean((left @ more) * (left.sum(axis=2) > 1), axis=1)
        drawn = random.normal(more * means, np.sqrt(more * variance))
        totals, counts = totals + noise.offset * more + noise.slope * drawn, counts + more
        averages = np.where(left, totals / counts, -np.inf)
        left = averages >= averages.max(axis=2, keepdims=True) - lead * _SCALES[:, None, None]
    return steps.assign(lead=steps.lead * _SCALES[bought <= labels].max(initial=_SCALES[-1]))
