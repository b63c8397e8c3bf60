"""The Δ Max Regret heuristic for LinUCB (Algorithm 3)."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback, Obs, Problem
from bwcro_jax.policies import sources
from bwcro_jax.policies.linear.base import Ridge
from bwcro_jax.policies.linear.linucb import OptimisticPolicy
from bwcro_jax.policies.numerics.spectrum import is_positive_definite, largest_eigenvalue

# A context adds a direction if more than 10⁻³ of its length lies outside the labelled span.
_NEW_DIRECTION = 1e-6


class MaxWidth(NamedTuple):
    """Σ⁻¹ and its largest eigenvalue, which change only when a label arrives."""

    inverse: Array
    top: Array

    def after(self, ridge: Ridge) -> "MaxWidth":
        inverse = jnp.inner(ridge.root, ridge.root)
        return MaxWidth(inverse, largest_eigenvalue(inverse, self.top))


class MeanWidth(NamedTuple):
    """C, the second moment of the contexts on the `steps` seen so far, and tr(Σ⁻¹C)."""

    moment: Array
    trace: Array
    steps: Array


class WarmUp(NamedTuple):
    """The projector onto the directions that no label has touched, and how many they are."""

    unseen: Array
    missing: Array

    def novelty(self, context: Array) -> tuple[Array, Array]:
        """The part of a context outside the labelled span, and whether it counts."""
        outside = context @ self.unseen
        counts = outside @ outside > _NEW_DIRECTION * (context @ context)
        return outside, counts & (self.missing > 0)

    def add(self, context: Array) -> "WarmUp":
        outside, counts = self.novelty(context)
        outside = outside @ self.unseen  # projecting twice keeps the rounding errors from growing
        scaled = jnp.where(counts, outside / (outside @ outside), 0)
        missing = self.missing - counts.astype(jnp.int32)
        return WarmUp(self.unseen - jnp.outer(outside, scaled), missing)


class DMRState(NamedTuple):
    ridge: Ridge
    width: MaxWidth | MeanWidth
    warm_up: WarmUp | None


class LinearDMR(OptimisticPolicy[DMRState]):
    """Play as `LinUCB`; label if that lowers the bound on future regret by more than it costs.

    `warm_up = false` is the rule as printed, which never buys a label when d > 1.
    `width = "mean"` bounds the width of a typical context, not of the worst possible one.

    >>> LinearDMR(width="mean", unlabelled="greedy").warm_up
    True
    """

    warm_up: bool = True
    width: Literal["max", "mean"] = "max"

    def init(self, problem: Problem) -> DMRState:
        ridge, dim = self.prior(problem), problem.dim
        width: MaxWidth | MeanWidth
        if self.width == "max":
            width = MaxWidth(jnp.square(ridge.root), jnp.square(ridge.root[0, 0]))
        else:
            width = MeanWidth(jnp.zeros((dim, dim)), jnp.zeros(()), jnp.zeros(()))
        return DMRState(
            ridge, width, WarmUp(jnp.eye(dim), jnp.int32(dim)) if self.warm_up else None
        )

    def step(self, state: DMRState, key: Array, obs: Obs) -> tuple[DMRState, Array, Array]:
        variances = state.ridge.variances(obs.contexts)
        arm = self.optimistic(state.ridge, obs, variances)
        ridge, width = state.ridge.playing(obs, arm), state.width
        if isinstance(width, MeanWidth):
            width = _with_contexts(width, obs.contexts, variances)
            spread = width.trace
            unit = jnp.ones(())
        else:
            spread, unit = width.top, self.assumed(obs.problem)[1]
        # The bound on a step's regret is mw = unit·√(β·spread).
        beta = self.beta(obs.problem, obs.t)
        bound = unit * jnp.sqrt(beta * spread)
        warm_up, fall = state.warm_up, self._needed_fall(obs, beta, bound)
        if warm_up is None:
            label = _lowers_spread(ridge, width, spread, fall)
        else:
            affordable = obs.remaining * bound > sources.price(obs) * warm_up.missing.astype(float)
            label = lax.cond(
                warm_up.missing > 0,
                lambda: warm_up.novelty(ridge.played)[1] & affordable,
                lambda: _lowers_spread(ridge, width, spread, fall),
            )
        if self.greedy_when_unlabelled:
            arm = jnp.where(label, arm, self.greedy(state, obs))
            ridge = ridge.playing(obs, arm)  # a wrapper may buy this label after all
        return DMRState(ridge, width, state.warm_up), arm, label

    def _needed_fall(self, obs: Obs, beta: Array, bound: Array) -> Array:
        """The fraction by which the spread must fall for (T − t)(mw − mw′) to exceed c."""
        noise_var, cost = self.assumed(obs.problem)[0], sources.price(obs)
        dim, signal = obs.problem.dim, self.signal(obs.problem)
        # β(t + 1) − β(t), without subtracting two nearly equal numbers.
        rise = 4 * dim * noise_var * jnp.log1p(signal / (dim + obs.t.astype(float) * signal))
        price = jnp.where(obs.remaining * bound > cost, cost / (obs.remaining * bound), 1)
        return (rise + beta * price * (2 - price)) / (beta + rise)

    def update(self, state: DMRState, action: Array, reward: Array) -> DMRState:
        ridge, width, warm_up = state.ridge.add(reward), state.width, state.warm_up
        if warm_up is not None:
            warm_up = lax.cond(
                warm_up.missing > 0, lambda w: w.add(ridge.played), lambda w: w, warm_up
            )
        if isinstance(width, MeanWidth):
            width = width._replace(trace=width.trace - _fall_of_trace(state.ridge, width))
        elif warm_up is None or state.warm_up is None:
            width = width.after(ridge)
        else:
            # While some direction is unseen the top stays the prior's, and Σ⁻¹ is not used.
            is_warming = (warm_up.missing > 0) & (warm_up.missing < state.warm_up.missing)
            width = lax.cond(is_warming, lambda w: w, lambda w: w.after(ridge), width)
        return DMRState(ridge, width, warm_up)

    def _restore_context(self, state: DMRState, feedback: Feedback) -> DMRState:
        return state._replace(ridge=state.ridge._replace(played=feedback.context))

    def greedy(self, state: DMRState, obs: Obs) -> Array:
        return state.ridge.greedy(obs)


def _with_contexts(width: MeanWidth, contexts: Array, variances: Array) -> MeanWidth:
    steps = width.steps + 1
    moment = (
        width.moment
        + (jnp.tensordot(contexts, contexts, (0, 0)) / len(contexts) - width.moment) / steps
    )
    return MeanWidth(moment, width.trace + (jnp.mean(variances) - width.trace) / steps, steps)


def _fall_of_trace(ridge: Ridge, width: MeanWidth) -> Array:
    direction, inflation = ridge.gain(ridge.played)
    return direction @ width.moment @ direction / inflation


def _lowers_spread(ridge: Ridge, width: MaxWidth | MeanWidth, spread: Array, fall: Array) -> Array:
    """Whether labelling the played context lowers the spread by more than the fraction `fall`."""
    if isinstance(width, MeanWidth):
        return _fall_of_trace(ridge, width) > fall * spread
    direction, inflation = ridge.gain(ridge.played)

    def is_below() -> Array:
        """λmax(M) < s exactly when s·I − M is positive definite, which needs no eigenvalue."""
        identity = jnp.eye(len(direction))
        slack = (spread * identity - width.inverse) - fall * spread * identity
        return is_positive_definite(slack + jnp.outer(direction, direction / inflation))

    # No eigenvalue falls by more than the trace does.
    may_be = (fall < 1) & (direction @ direction > fall * spread * inflation)
    return lax.cond(may_be, is_below, lambda: jnp.array(False))
