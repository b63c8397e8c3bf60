"""The table of rewrite rules, and the view of an equation that each rule gets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

ELEMENTWISE = frozenset(
    """abs add and atan2 bitwise_not cbrt ceil clamp clz convert_element_type cos div eq
    erf erf_inv erfc exp expm1 floor ge gt integer_pow is_finite le log log1p logistic
    lt max min mul ne neg not or pow rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sqrt square sub tanh xor
    complex real imag""".split()
)


class Evaluator(Protocol):
    """What a rule may ask of the interpreter."""

    @property
    def width(self) -> int: ...

    @property
    def may_branch(self) -> bool: ...

    @property
    def is_native(self) -> bool: ...

    def evaluate(self, jaxpr: Any, args: Sequence[Any]) -> list[Any]: ...

    def fuse(self, function: Callable[..., Any], *args: Any) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Call:
    """One equation and its arguments. An argument that varies by lane has one extra, last axis."""

    lanes: Evaluator
    eqn: JaxprEqn
    args: Sequence[Any]

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    def shape(self, position: int) -> tuple[int, ...]:
        """An argument's shape within one trial."""
        return shape_of(self.eqn.invars[position])

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (*shape_of(self.eqn.outvars[0]), self.lanes.width)

    def varies(self, position: int) -> bool:
        return jnp.ndim(self.args[position]) > len(self.shape(position))

    def wide(self, position: int) -> Array:
        """An argument with a lane axis, whether or not it came with one."""
        return widen(self.args[position], self.shape(position), self.lanes.width)

    def vmapped(self) -> Any:
        """The equation under plain `jax.vmap`."""
        axes = tuple(-1 if self.varies(i) else None for i in range(len(self.args)))
        return jax.vmap(self.bind, axes, -1)(*self.args)

    def bind(self, *args: Any, **changed: Any) -> Any:
        return self.eqn.primitive.bind(*args, **(self.params | changed))


Rule = Callable[[Call], Any]
RULES: dict[str, Rule] = {}


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    """Register a rewrite for primitives, by name, so that a JAX without one is no error."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def shape_of(variable: Any) -> tuple[int, ...]:
    return tuple(variable.aval.shape)


def open_jaxpr(jaxpr: Any) -> Any:
    """The equations of a jaxpr that may or may not be closed over constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def widen(value: Any, shape: tuple[int, ...], width: int) -> Array:
    """Give a value of this one-trial shape a lane axis, unless it has one."""
    if jnp.ndim(value) > len(shape):
        return value
    return lax.broadcast_in_dim(value, (*shape, width), tuple(range(len(shape))))


def stretch(value: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast a lane-wide scalar, or an array with axes of length 1, to `shape`."""
    if value.shape == shape:
        return value
    return lax.broadcast_in_dim(value, shape, tuple(range(len(shape) - value.ndim, len(shape))))


def row(value: Array, index: int, axis: int = 0) -> Array:
    return lax.index_in_dim(value, index, axis, keepdims=False)
