"""What is simulated: its traced numbers, and the static choices that shape its program."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Env, Labels, Policy, Problem, Source
from bwcro_jax.core.component import Tree, with_fields

Pairing = Literal["step", "arm"]
Keep = Literal["arm_counts", "confusion", "metric_curves", "trial_curves"]

# The longest delay, in means. A geometric one is drawn from a uniform of at least 2⁻²⁴.
_REACH = {"fixed": 1, "uniform": 2, "geometric": 24 * math.log(2)}
_SHORTEST_QUEUE = 16


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Mechanics:
    """The parts of a step that are compiled in. Only `pairing` changes a result.

    Attributes:
        label_keys: the keys of `Labels` that make a difference in some cell.
        span: a power of two above the longest delay.
        order_slots: under `rounds`, the most labels that a trial can hold.
        keep: what a sweep records besides its usual variables.
    """

    pairing: Pairing = "step"
    label_keys: frozenset[str] = frozenset()
    span: int = 0
    order_slots: int = 0
    keep: frozenset[Keep] = frozenset()

    @classmethod
    def of(
        cls,
        cells: Iterable[Labels | None],
        horizon: int,
        pairing: Pairing,
        keep: Iterable[Keep] = (),
    ) -> "Mechanics":
        """Mechanics that serve the labels of every cell of a grid."""
        given = [labels for labels in cells if labels is not None]
        keys = frozenset().union(*(labels.in_use for labels in given))
        if not keys & {"delay", "rounds"}:
            return cls(pairing, keys, keep=frozenset(keep))
        longest = max(_longest(seller, horizon) for labels in given for seller in labels.sellers)
        span = max(1 << longest.bit_length(), _SHORTEST_QUEUE)
        return cls(pairing, keys, span, horizon if "rounds" in keys else 0, frozenset(keep))


def _longest(seller: Source, horizon: int) -> int:
    """A label that is due after the horizon needs no place in the calendar."""
    if isinstance(seller.delay, jax.core.Tracer):
        return horizon
    assert seller.delay is not None and seller.delay_law is not None
    mean = int(seller.delay) + (seller.delay_law == "geometric")
    return min(math.ceil(mean * _REACH[seller.delay_law]), horizon)


class Setting(NamedTuple):
    """What is simulated. Every number in it is traced."""

    policy: Policy[Any]
    env: Env
    cost: Any
    horizon: Any
    labels: Labels | None = None
    mechanics: Mechanics = Mechanics()

    @property
    def problem(self) -> Problem:
        """What the policy is told."""
        return with_fields(self.env.problem(), labels=self.labels)


def as_arrays(tree: Tree) -> Tree:
    """Give Python numbers a definite dtype, which a loop's carry needs."""

    def definite(leaf: Array) -> Array:
        array = jnp.asarray(leaf)
        return array.astype(array.dtype) if jax.typeof(array).weak_type else array

    return jax.tree.map(definite, tree)
