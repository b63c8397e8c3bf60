"""What is simulated: its traced numbers, and the static choices that shape its program."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Env, Examples, Labels, Policy, Problem
from bwcro_jax.core.component import Tree, parts, with_fields
from bwcro_jax.core.delivery import DELAYS
from bwcro_jax.core.labels import ResolvedSource
from bwcro_jax.core.policy import defining_class, is_built_in

Pairing = Literal["step", "arm"]
Keep = Literal["arm_counts", "confusion", "hindsight", "metric_curves", "stopping", "trial_curves"]

_SHORTEST_QUEUE = 16


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class StaticConfig:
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
    ) -> "StaticConfig":
        """A config that serves the labels of every cell of a grid."""
        given = [labels for labels in cells if labels is not None]
        keys = frozenset().union(*(labels.in_use for labels in given))
        if not keys & {"delay", "rounds"}:
            return cls(pairing, keys, keep=frozenset(keep))
        longest = max(_longest_delay(one, horizon) for labels in given for one in labels.resolved)
        span = max(1 << longest.bit_length(), _SHORTEST_QUEUE)
        return cls(pairing, keys, span, horizon if "rounds" in keys else 0, frozenset(keep))


def _longest_delay(source: ResolvedSource, horizon: int) -> int:
    """A label that is due after the horizon needs no place in the queue."""
    if isinstance(source.delay, jax.core.Tracer):
        return horizon
    return min(DELAYS[source.delay_law].longest(int(source.delay)), horizon)


class Setting(NamedTuple):
    """What is simulated. Every number in it is traced."""

    policy: Policy[Any]
    env: Env
    cost: Any
    horizon: Any
    labels: Labels | None = None
    config: StaticConfig = StaticConfig()

    @property
    def problem(self) -> Problem:
        """What the policy is told."""
        return with_fields(self.env.problem(), labels=self.labels)


@contextlib.contextmanager
def portable_numerics() -> Iterator[None]:
    """Full-precision dots (a GPU defaults to TF32), and one way for a key to give its draws."""
    with jax.default_matmul_precision("highest"), jax.threefry_partitionable(True):
        yield


def as_arrays(tree: Tree) -> Tree:
    """Remove weak types, such as those of Python numbers, as a loop's carry needs."""

    def strongly_typed(leaf: Array) -> Array:
        array = jnp.asarray(leaf)
        return array.astype(array.dtype) if jax.typeof(array).weak_type else array

    return jax.tree.map(strongly_typed, tree)


def prepare_policy(
    policy: Any, problem: Problem, cost: float, horizon: int, examples: Examples
) -> Policy[Any]:
    """Fit and solve a policy on the host, and before it each policy inside it."""
    inner = {
        name: prepare_policy(part, problem, cost, horizon, examples)
        for name, part in parts(policy).items()
    }
    whole = with_fields(policy, **inner) if inner else policy
    ready = whole.study(examples).prepare(problem, cost, horizon)
    if is_built_in(type(ready)) and not is_built_in(type(policy)):
        _warn_of_unused_methods(policy)
    return ready


def prepare_setting(setting: Setting) -> Setting:
    policy, env, cost, horizon, *_ = setting
    ready = prepare_policy(policy, setting.problem, cost, horizon, env.examples)
    return setting._replace(policy=ready)


def _warn_of_unused_methods(policy: Policy[Any]) -> None:
    methods = ("init", "step", "update", "learn")
    if own := [name for name in methods if not is_built_in(defining_class(policy, name))]:
        warnings.warn(
            f"{type(policy).__name__} is solved or fitted in advance, and the outcome runs in its "
            f"place, so nothing calls its {' or '.join(own)}; wrap it as another policy's `base`",
            stacklevel=1,
        )
