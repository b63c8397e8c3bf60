"""A policy whose state shows all that it was told, and a check that a refusal changes nothing."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw


class Witness(bw.Policy):
    """Buys at random, keeps its last label, and hashes every step and label in their order."""

    chance: float = 0.7

    def init(self, problem):
        zero, arms = jnp.int32(0), jnp.zeros(problem.arms)
        last = bw.Feedback(zero, jnp.zeros(()), jnp.zeros(problem.dim), zero, zero, arms, zero)
        return {
            "hash": jnp.uint32(0),
            "last": last,
            "contexts": jnp.zeros((problem.arms, problem.dim)),
        }

    def step(self, state, key, obs):
        told = [obs.outstanding_by_source, obs.orders_left, obs.order_size, obs.contexts]
        state = state | {"hash": _hashed(state["hash"], told), "contexts": obs.contexts}
        action = (state["hash"] >> 8).astype(jnp.int32) % obs.problem.arms
        pays = jax.random.uniform(key) < self.chance
        if obs.problem.labels is None:
            return state, action, pays
        return state, action, pays * (1 + obs.t % len(obs.problem.labels.sellers))

    def learn(self, state, feedback):
        given = {name: x for name, x in feedback._asdict().items() if x is not None}
        last = state["last"]._replace(**given)
        return state | {"hash": _hashed(state["hash"], feedback), "last": last}


def _hashed(word, tree):
    for leaf in jax.tree.leaves(tree):
        bits = jax.lax.bitcast_convert_type(jnp.ravel(leaf).astype(jnp.float32), jnp.uint32)
        weights = 2 * jnp.arange(bits.size, dtype=jnp.uint32) + 1
        word = (word + jnp.sum((bits ^ (bits >> 17)) * weights)) * np.uint32(2654435761) + 1
    return word


def all_of(agent):
    tickets = {ticket: repr(decision) for ticket, decision in agent.tickets.items()}
    counts = agent.steps, agent.labels, agent.spent, agent.pending, agent.orders_left
    records = dict(agent._progress.tallies), dict(agent._progress.audits)
    return counts, records, tickets, [leaf.tolist() for leaf in jax.tree.leaves(agent.state)]


def refused(agent, call, message):
    before = all_of(agent)
    with pytest.raises(bw.InputError, match=message):
        call()
    assert all_of(agent) == before


class Prepared(bw.policies.VoI):
    """Is saved with its numbers, of which `voi` has more than it had in release 971a06f."""

    def prepare(self, problem, cost, horizon):
        return dataclasses.replace(self, thrift=1 + cost)
