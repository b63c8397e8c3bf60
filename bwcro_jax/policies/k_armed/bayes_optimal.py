"""The exact Bayes-optimal policy for two Bernoulli arms."""

import functools
import math
import threading
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import InputError, Labels, Obs, Policy, Problem
from bwcro_jax.policies import needs
from bwcro_jax.policies.k_armed.bayesian import BayesianPolicy
from bwcro_jax.policies.numerics.arm_stats import ArmStats
from bwcro_jax.policies.numerics.game import Game
from bwcro_jax.policies.numerics.induction import KEEP, MAX_NODES, STOP, Graph, induct, reachable

MAX_LABELS = 400  # time and memory grow as the fourth power of the cap
_GROWTH = 4 / 3
_TOLERANCE = 5e-4  # of the regret, between one cap and the next
_SMALLEST_TABLE = 4**9
_solving = threading.Lock()


class Solution(NamedTuple):
    """The least expected regret, and the policy that attains it."""

    regret: float
    graph: Graph | None


def _likely_cap(game: Game) -> float:
    """About the longest run of labels that pays: 1.03·(Tσ/c)^(2/3), σ a label's deviation."""
    means = np.divide(game.totals, game.weights)
    if game.flip:
        means = np.array([game.means(arm, 0)[0][0] for arm in range(2)])
    added = game.flip * (1 - game.flip) / (1 - 2 * game.flip) ** 2
    stakes = game.horizon * math.sqrt(max(means * (1 - means)) + added)
    return min(game.horizon, 1.025 * (stakes / game.cost) ** (2 / 3) if game.cost else math.inf)


@functools.lru_cache(64)
def _solve(game: Game) -> Solution:
    clairvoyant, most = game.clairvoyant_reward(), min(game.horizon, MAX_LABELS)
    if (likely := _likely_cap(game)) <= MAX_LABELS:
        cap, before = min(max(math.ceil(likely / _GROWTH), 24), most), math.inf
        while True:
            reward, levels = induct(game, cap)
            regret = max(clairvoyant - reward, 0.0)
            if cap == game.horizon or before - regret <= _TOLERANCE * regret:
                return Solution(regret, reachable(game, levels))
            if cap == most:
                break
            cap, before = min(math.ceil(cap * _GROWTH), most), regret
            del levels
    raise InputError(
        f"horizon = {game.horizon:,} at cost = {game.cost:g} calls for more than the "
        f"{MAX_LABELS} labels that bayes_optimal can solve for; use voi, which is close to it"
    )


def _check_labels(problem: Problem) -> None:
    """Its graph takes each label's answer before the next, and is the optimum of one game only."""
    keys = ("delay", "lost", "rounds", "prices", "sources")
    because = "it is solved for labels that are instant, never lost and of one price; use voi"
    needs.no_label_keys(problem, *keys, because=because)


class BayesOptimal(BayesianPolicy):
    """The policy with the least expected regret for two Bernoulli arms with Beta priors.

    It takes `prior_a`, `prior_b`, `pilot_labels` and `pilot_rewards` as `VoI` does. Each cell is
    solved exactly, which is possible up to a horizon of 400 or of about 15,000 times the cost.
    Labels may be flipped, which lowers that limit.

    >>> round(BayesOptimal().expected_regret(horizon=40, cost=0.5), 3)
    3.569
    """

    def check(self, problem: Problem) -> None:
        _check_labels(problem)
        super().check(problem)
        if problem.arms != 2 or problem.rewards != "binary":
            raise InputError(
                f"it is solved for two arms with binary rewards, not {problem.arms} with "
                f"{problem.rewards} rewards; use voi"
            )

    def _solved(self, problem: Problem, cost: float, horizon: int) -> tuple[Game, Solution]:
        flip = 0.0 if problem.labels is None else float(problem.labels.sellers[0].flip or 0)
        totals, weights = (tuple(row.tolist()) for row in self.evidence(problem, np, not flip))
        game = Game(totals, weights, float(cost), int(horizon), flip)
        if flip and self.pilot_labels is not None:
            ones, labels = (tuple(row) for row in np.array([self.pilot_rewards, self.pilot_labels]))
            game = game._replace(pilot_ones=ones, pilot_labels=labels)
        with _solving:  # so that threads share one solution
            return game, _solve(game)

    def expected_regret(self, *, horizon: int, cost: float, flip: float = 0.0) -> float:
        """Its exact mean regret when the arms are drawn from its prior, by default uniform."""
        if not (horizon >= 1 and 0 <= cost < math.inf):
            raise InputError(f"need horizon ≥ 1 and a finite cost ≥ 0, not {horizon} and {cost}")
        if not 0 <= flip < 0.5:
            raise InputError(f"flip = {flip}: should be at least 0 and less than 0.5")
        self.check(problem := Problem(arms=2, labels=Labels(flip=flip)))
        return self._solved(problem, cost, horizon)[1].regret

    def prepare(self, problem: Problem, cost: float, horizon: int) -> "Solved":
        _check_labels(problem)  # a user's wrapper may not pass `check` on
        game, solution = self._solved(problem, cost, horizon)
        if solution.graph is None:
            raise InputError(
                f"at horizon = {horizon:,} and cost = {cost:g} bayes_optimal reaches more than "
                f"{MAX_NODES:,} states, too many to simulate; use voi"
            )
        arms, successors = solution.graph
        # Padded to a power of 4, so that most cells share a compiled program.
        nodes = len(arms)
        padding = max(4 ** math.ceil(math.log(nodes, 4)), _SMALLEST_TABLE) - nodes
        return Solved(
            believer=BayesianPolicy(**vars(self)),
            arms=np.pad(arms, (0, padding)),
            successors=np.pad(successors.ravel(), (0, 2 * padding)),
            exchangeable=int(game.exchangeable),
        )


class Walk(NamedTuple):
    """The labels so far, and the node of the solution that they lead to."""

    stats: ArmStats
    node: Array


class Solved(Policy[Walk]):
    """Walks the graph of one solution."""

    believer: BayesianPolicy
    arms: np.ndarray
    successors: np.ndarray
    exchangeable: int

    def init(self, problem: Problem) -> Walk:
        return Walk(self.believer.init(problem), jnp.uint32(0))

    def step(self, state: Walk, key: Array, obs: Obs) -> tuple[Walk, Array, Array]:
        arm = jnp.asarray(self.arms)[state.node].astype(jnp.int32)
        # The graph breaks ties toward its own arm 0, so the trial's draw says which arm that is.
        swap = self.exchangeable * obs.argmax(jnp.zeros(2))
        label, kept = arm > STOP, self.greedy(state, obs)
        if obs.problem.labels is not None:
            kept = jnp.where(arm < STOP, (KEEP - arm) ^ swap, kept)
        return state, jnp.where(label, arm ^ swap, kept), label

    def update(self, state: Walk, action: Array, reward: Array) -> Walk:
        node = jnp.asarray(self.successors)[2 * state.node + (reward > 0.5).astype(jnp.uint32)]
        return Walk(state.stats.add(action, reward), node.astype(jnp.uint32))

    def committed(self, state: Walk, obs: Obs) -> bool:
        return True

    def greedy(self, state: Walk, obs: Obs) -> Array:
        return self.believer.greedy(state.stats, obs)

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True
