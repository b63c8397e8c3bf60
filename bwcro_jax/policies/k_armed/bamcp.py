"""Bayesian Monte-Carlo tree search in the style of BAMCP++ (Schulze and Evans 2018)."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from annotated_types import Interval
from jax import Array, lax

from bwcro_jax.core import InputError, Obs, Policy, Positive, Problem, static
from bwcro_jax.core.labels import UNEQUAL_RATES
from bwcro_jax.policies import needs
from bwcro_jax.policies.k_armed.base import beta_prior
from bwcro_jax.policies.numerics.beta import Beta, beta_draws

# Node 0 stands for "outside the tree", and absorbs the writes of a simulation that has left it.
_OUTSIDE, _ROOT = 0, 1
_MAX_ARMS = 32  # the compiled search is unrolled over the arms


class SearchTree(NamedTuple):
    """The tree of label histories, in arrays of a fixed size.

    Each node has k + 1 choices (label an arm, or stop) and 2k branches (an arm and its reward).
    `visits` and `losses` (their sum) are per choice. `links` is per branch: the child's node, or
    minus the number of arrivals while there is no child yet.
    """

    visits: Array
    losses: Array
    links: Array
    size: Array

    @classmethod
    def empty(cls, nodes: int, arms: int) -> "SearchTree":
        per_choice = jnp.zeros((_ROOT + nodes) * (arms + 1))
        links = jnp.zeros((_ROOT + nodes) * 2 * arms, jnp.int32)
        return cls(per_choice, per_choice, links, jnp.int32(_ROOT + 1))

    def choices(self, node: Array, arms: int) -> tuple[Array, Array]:
        """A node's `[k + 1]` visit counts and mean losses."""
        slots = [_choice_slot(node, choice, arms) for choice in range(arms + 1)]
        visits = jnp.stack([self.visits[slot] for slot in slots])
        return visits, jnp.stack([self.losses[slot] for slot in slots]) / jnp.maximum(visits, 1)

    def credit(self, slot: Array, loss: Array) -> "SearchTree":
        return self._replace(
            visits=self.visits.at[slot].add(1), losses=self.losses.at[slot].add(loss)
        )

    def arrive(self, branch: Array, expand_after: int) -> "SearchTree":
        """Count an arrival at a branch without a child, and add the child once it is due."""
        arrivals = 1 - self.links[branch]
        grows = (arrivals >= expand_after) & (branch != _OUTSIDE)
        link = jnp.where(grows, self.size, jnp.where(branch == _OUTSIDE, 0, -arrivals))
        return self._replace(
            links=self.links.at[branch].set(link), size=self.size + grows.astype(jnp.int32)
        )


def _choice_slot(node: Array, choice: Array | int, arms: int) -> Array:
    return (node * (arms + 1) + choice).astype(jnp.uint32)


def _branch_slot(node: Array, arm: Array, success: Array, arms: int) -> Array:
    return ((node * arms + arm) * 2 + success.astype(jnp.int32)).astype(jnp.uint32)


class SearchState(NamedTuple):
    """`stopped_for` is the horizon under which the search chose to stop, and 0 until it has."""

    belief: Beta
    stopped_for: Array


class Descent(NamedTuple):
    """One simulation on its way down. `exit` is the childless branch by which it left the tree."""

    node: Array
    belief: Beta
    steps_left: Array
    loss: Array
    exit: Array


class BAMCP(Policy[SearchState]):
    """Before each label, simulate the rest of the trial `simulations` times. For short horizons.

    A simulation draws the means from the posterior (root sampling), and chooses by UCT between
    labelling each arm and stopping, up to `depth` labels ahead. An unlabelled step teaches
    nothing, so stopping is for good. A history joins the tree on its `expand_after`-th visit.
    Beyond the tree, the rollout plays the best arm given the labels that the simulation bought.
    The Beta prior is the environment's unless it is set.

    >>> BAMCP(prior_a=0.5, prior_b=0.5).simulations
    2000
    """

    simulations: Annotated[int, Interval(ge=100, le=1_000_000)] = static(2000)
    expand_after: Annotated[int, Interval(ge=1, le=1_000_000)] = static(10)
    depth: Annotated[int, Interval(ge=1, le=1000)] = static(6)
    exploration: Positive = 0.25
    prior_a: Positive | None = None
    prior_b: Positive | None = None

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.unbiased(problem)
        because = "its search takes labels to be instant, exact and of one price; use voi"
        keys = "delay", "flip", *UNEQUAL_RATES, "rounds", "prices"
        needs.no_label_keys(problem, *keys, because=because)
        if problem.rewards != "binary":
            raise InputError("its Beta beliefs need rewards of 0 or 1")
        if problem.arms > _MAX_ARMS:
            raise InputError(f"{problem.arms:,} arms are past its limit of {_MAX_ARMS}")

    def init(self, problem: Problem) -> SearchState:
        belief = Beta.of(problem.arms, *beta_prior(problem, self.prior_a, self.prior_b))
        return SearchState(belief, jnp.int32(0))

    def step(self, state: SearchState, key: Array, obs: Obs) -> tuple[SearchState, Array, Array]:
        stop = jnp.int32(obs.problem.arms)
        undecided = state.stopped_for != obs.horizon
        choice = lax.cond(undecided, lambda: self._search(state.belief, key, obs), lambda: stop)
        label = choice != stop
        state = state._replace(stopped_for=jnp.where(label, 0, obs.horizon))
        return state, jnp.where(label, choice, self.greedy(state, obs)), label

    def update(self, state: SearchState, action: Array, reward: Array) -> SearchState:
        return SearchState(state.belief.add(action, reward), jnp.int32(0))

    def greedy(self, state: SearchState, obs: Obs) -> Array:
        return obs.argmax(-state.belief.misses)

    def _search(self, belief: Beta, key: Array, obs: Obs) -> Array:
        """The root's choice with the least mean loss: an arm to label, or k to stop."""
        arms = obs.problem.arms

        def simulate(tree: SearchTree, number: Array) -> tuple[SearchTree, None]:
            return self._simulate(tree, belief, jax.random.fold_in(key, number), obs), None

        tree = SearchTree.empty(1 + self.simulations // self.expand_after, arms)
        tree, _ = lax.scan(simulate, tree, jnp.arange(self.simulations, dtype=jnp.uint32))
        return _least(tree.choices(jnp.int32(_ROOT), arms)[1], obs)

    def _simulate(self, tree: SearchTree, belief: Beta, key: Array, obs: Obs) -> SearchTree:
        arms = obs.problem.arms
        means_key, rewards_key = jax.random.split(key)
        means = beta_draws(means_key, *belief)

        def descend(descent: Descent, noise: Array) -> tuple[Descent, tuple[Array, Array]]:
            node = jnp.where(descent.steps_left > 0, descent.node, _OUTSIDE)
            visits, losses = tree.choices(node, arms)
            bonus = (
                self.exploration * descent.steps_left * jnp.sqrt(jnp.log1p(visits.sum()) / visits)
            )
            choice = _least(jnp.where(visits > 0, losses - bonus, -jnp.inf), obs)
            labels = (node != _OUTSIDE) & (choice < arms)
            arm = jnp.minimum(choice, arms - 1)
            success = noise < means[arm]
            branch = jnp.where(labels, _branch_slot(node, arm, success, arms), _OUTSIDE)
            link = tree.links[branch]
            onward = Descent(
                node=jnp.maximum(link, _OUTSIDE),
                belief=descent.belief.add(jnp.where(labels, arm, arms), success.astype(float)),
                steps_left=descent.steps_left - labels.astype(float),
                loss=descent.loss + jnp.where(labels, obs.cost + descent.belief.misses[arm], 0),
                exit=jnp.where(labels & (link <= 0), branch, descent.exit),
            )
            return onward, (_choice_slot(node, choice, arms), descent.loss)

        start = Descent(
            jnp.int32(_ROOT), belief, obs.remaining + 1, jnp.zeros(()), jnp.uint32(_OUTSIDE)
        )
        end, path = lax.scan(descend, start, jax.random.uniform(rewards_key, (self.depth,)))
        # Scoring by the beliefs has the mean of scoring by the drawn means, without its noise.
        total = end.loss + end.steps_left * jnp.min(end.belief.misses)
        tree, _ = lax.scan(lambda tree, at: (tree.credit(at[0], total - at[1]), None), tree, path)
        return tree.arrive(end.exit, self.expand_after)


def _least(losses: Array, obs: Obs) -> Array:
    """The best of k + 1 choices. Arms tie at random, and stopping wins its ties."""
    arm = obs.argmax(-losses[:-1])
    return jnp.where(losses[arm] < losses[-1], arm, len(losses) - 1)
