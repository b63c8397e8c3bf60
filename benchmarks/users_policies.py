"""Policies as a user would write them in a notebook, with no tuning."""

import jax
import jax.numpy as jnp
from jax import Array, lax

import bwcro_jax as bw
from benchmarks.workloads import DELTA

Tally = tuple[Array, Array]
Design = tuple[Array, Array, Array]


class Counting(bw.Policy[Tally]):
    def init(self, problem: bw.Problem) -> Tally:
        return jnp.zeros(problem.arms), jnp.zeros(problem.arms)

    def update(self, state: Tally, action: Array, reward: Array) -> Tally:
        return state[0].at[action].add(1), state[1].at[action].add(reward)


class PlainUCB(Counting):
    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        log = jnp.log(2 * obs.problem.arms * obs.horizon / DELTA)
        upper = totals / jnp.maximum(counts, 1) + jnp.sqrt(2 * log / counts)
        return state, obs.argmax(upper), True


class PlainThompson(Counting):
    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        return state, obs.argmax(jax.random.beta(key, 1 + totals, 1 + counts - totals)), True


class TopTwo(Counting):
    """Plays whichever of the two highest upper bounds has had fewer labels."""

    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        upper = totals / jnp.maximum(counts, 1) + jnp.sqrt(2 * jnp.log(obs.t + 1) / counts)
        order = jnp.argsort(-upper)
        return state, jnp.where(counts[order[0]] <= counts[order[1]], order[0], order[1]), True


class KLUCB(Counting):
    """Bisects for each arm's bound until every interval is short."""

    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        means = (totals + 0.5) / (counts + 1)

        def halve(interval: Tally) -> Tally:
            low, high = interval
            q = (low + high) / 2
            kl = means * jnp.log(means / q) + (1 - means) * jnp.log((1 - means) / (1 - q))
            inside = counts * kl <= jnp.log(obs.t)
            return jnp.where(inside, q, low), jnp.where(inside, high, q)

        start = (means, jnp.ones_like(means))
        low, _ = lax.while_loop(lambda ends: jnp.max(ends[1] - ends[0]) > 1e-3, halve, start)
        return state, obs.argmax(low), True


class MaxWidth(bw.Policy[Design]):
    """The paper's Algorithm 3: play as LinUCB, and label if the widest interval shrinks enough."""

    noise_var: float = 0.1

    def init(self, problem: bw.Problem) -> Design:
        return self.noise_var * jnp.eye(problem.dim), jnp.zeros(problem.dim), jnp.zeros(())

    def beta(self, t: Array, dim: int) -> Array:
        return self.noise_var * (2 + 4 * dim * jnp.log1p(t / dim) + 8 * jnp.log(4 / DELTA))

    def max_width(self, t: Array, sigma: Array) -> Array:
        return jnp.sqrt(self.beta(t, len(sigma)) / jnp.linalg.eigvalsh(sigma)[0])

    def step(self, state: Design, key: Array, obs: bw.Obs) -> tuple[Design, Array, Array]:
        (sigma, moments, labels), dim = state, obs.problem.dim
        solved = obs.contexts @ jnp.linalg.inv(sigma)
        widths = jnp.sqrt(self.beta(obs.t, dim) * jnp.sum(solved * obs.contexts, axis=1))
        arm = obs.argmax(solved @ moments + widths)
        now = self.max_width(obs.t, sigma)
        then = self.max_width(obs.t + 1, sigma + jnp.outer(obs.contexts[arm], obs.contexts[arm]))
        # The smallest eigenvalue cannot rise before every direction has a label.
        gain = jnp.where(labels < dim, now / (dim - labels), now - then)
        return state, arm, obs.remaining * gain > obs.cost

    def learn(self, state: Design, feedback: bw.Feedback) -> Design:
        (sigma, moments, labels), x = state, feedback.context
        return sigma + jnp.outer(x, x), moments + feedback.reward * x, labels + 1


class Network(Counting):
    """Its layers score two arms, and paying, from the arms' means and counts."""

    weights: list[Array]

    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, Array]:
        counts, totals = state
        inputs = [(totals + 1) / (counts + 2), lax.rsqrt(counts + 2), jnp.ones(1)]
        scores = jnp.concatenate(inputs) @ self.weights[0]
        for layer in self.weights[1:]:
            scores = jax.nn.relu(scores) @ layer
        return state, obs.argmax(scores[:2]), scores[2] > 0


POLICIES = {
    "plain_thompson": PlainThompson(),
    "top_two": TopTwo(),
    "kl_ucb": KLUCB(),
    "max_width": MaxWidth(),
}
