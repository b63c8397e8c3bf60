"""The tree of label histories that `BAMCP` searches, in arrays of a fixed size."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Node 0 stands for "outside the tree", and absorbs the writes of a simulation that has left it.
OUTSIDE, ROOT = 0, 1


class Tree(NamedTuple):
    """Each node has k + 1 choices (label an arm, or stop) and 2k branches (an arm and its reward).

    `visits` and `losses` (their sum) are per choice. `links` is per branch: the child's node, or
    minus the number of arrivals while there is no child yet.
    """

    visits: Array
    losses: Array
    links: Array
    size: Array

    @classmethod
    def empty(cls, nodes: int, arms: int) -> "Tree":
        per_choice = jnp.zeros((ROOT + nodes) * (arms + 1))
        links = jnp.zeros((ROOT + nodes) * 2 * arms, jnp.int32)
        return cls(per_choice, per_choice, links, jnp.int32(ROOT + 1))

    def choices(self, node: Array, arms: int) -> tuple[Array, Array]:
        """A node's `[k + 1]` visit counts and mean losses."""
        slots = [choice_slot(node, choice, arms) for choice in range(arms + 1)]
        visits = jnp.stack([self.visits[slot] for slot in slots])
        return visits, jnp.stack([self.losses[slot] for slot in slots]) / jnp.maximum(visits, 1)

    def credit(self, slot: Array, loss: Array) -> "Tree":
        return self._replace(
            visits=self.visits.at[slot].add(1), losses=self.losses.at[slot].add(loss)
        )

    def arrive(self, branch: Array, expand_after: int) -> "Tree":
        """Count an arrival at a branch without a child, and add the child once it is due."""
        arrivals = 1 - self.links[branch]
        grows = (arrivals >= expand_after) & (branch != OUTSIDE)
        link = jnp.where(grows, self.size, jnp.where(branch == OUTSIDE, 0, -arrivals))
        return self._replace(
            links=self.links.at[branch].set(link), size=self.size + grows.astype(jnp.int32)
        )


def choice_slot(node: Array, choice: Array | int, arms: int) -> Array:
    return (node * (arms + 1) + choice).astype(jnp.uint32)


def branch_slot(node: Array, arm: Array, success: Array, arms: int) -> Array:
    return ((node * arms + arm) * 2 + success.astype(jnp.int32)).astype(jnp.uint32)
