"""The registry of lowering rules, and the interpreter that applies them to a jaxpr."""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import MAX_ELEMENTS, UINT64, DType, Region, Shape, Unsupported, Value
from bwcro_jax.compiler.rewriting import is_key

_DTYPES = {np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()}


def dtype_of(aval: Any) -> DType:
    """The IR dtype. A Threefry key is one uint64, so the rules that move data also move keys."""
    dtype = getattr(aval, "dtype", aval)
    if str(dtype) == "key<fry>":
        return UINT64
    if not isinstance(dtype, np.dtype) or dtype not in _DTYPES:
        raise Unsupported(f"values of type {dtype}")
    return dtype


def _type_of(aval: Any) -> tuple[Shape, DType]:
    dtype, shape = dtype_of(aval), tuple(aval.shape)
    if max(math.prod(shape), *shape, 0) > MAX_ELEMENTS:
        raise Unsupported(f"an array of more than {MAX_ELEMENTS:,} elements")
    return shape, dtype


@dataclasses.dataclass(frozen=True)
class RuleContext:
    """What a rule is given: the graph to build on, the equation, and its lowered inputs.

    `products[i]` holds the factors of input i if it is a product with no other use, which a sum
    may turn into a fused multiply-add.
    """

    graph: Graph
    equation: JaxprEqn
    inputs: list[Value]
    products: list[list[Value] | None]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def params(self) -> Mapping[str, Any]:
        return self.equation.params

    @property
    def shape(self) -> Shape:
        return tuple(self.equation.outvars[0].aval.shape)  # type: ignore[attr-defined]

    @property
    def dtype(self) -> DType:
        return dtype_of(self.equation.outvars[0].aval)

    def unsupported(self, detail: str) -> Unsupported:
        return Unsupported(f"the primitive `{self.name}` {detail}")

    def lower_fun(self, function: Callable[..., Any]) -> list[Value]:
        """Lower the equation by tracing `function`, a JAX implementation of it, on its inputs."""
        avals: list[Any] = [variable.aval for variable in self.equation.invars]
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            traced = jax.make_jaxpr(function)(
                *(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals)
            )
        return inline(self.graph, traced, self.inputs)


Rule = Callable[[RuleContext], Value | Sequence[Value]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register the decorated function as the lowering rule of these primitives."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def pack_keys(array: Any) -> np.ndarray:
    """Convert to a NumPy array, in which each PRNG key is one uint64."""
    if not is_key(array):
        return np.asarray(array)
    words = np.asarray(jax.random.key_data(array), np.uint64)
    return np.asarray(words[..., 0] << np.uint64(32) | words[..., 1])


def inline(graph: Graph, traced: ClosedJaxpr | Jaxpr, arguments: Sequence[Value]) -> list[Value]:
    """Add a jaxpr's equations to a graph, and return its outputs."""
    jaxpr, consts = (
        (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, [])
    )
    values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, const in zip(jaxpr.constvars, consts, strict=True):
        values[variable] = graph.const(pack_keys(const), dtype_of(variable.aval))

    def read(atom: Any) -> Value:
        literal = isinstance(atom, Literal)
        return graph.const(pack_keys(atom.val), dtype_of(atom.aval)) if literal else values[atom]

    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    uses = collections.Counter(map(id, atoms))
    factors: dict[int, list[Value]] = {}
    for equation in _live_equations(jaxpr):
        name = equation.primitive.name
        try:
            if name not in RULES:
                raise Unsupported(f"the primitive `{name}`")
            for variable in (*equation.invars, *equation.outvars):
                _type_of(variable.aval)
            inputs = [read(atom) for atom in equation.invars]
            products = [factors.get(id(atom)) for atom in equation.invars]
            outputs = RULES[name](RuleContext(graph, equation, inputs, products))
        except Unsupported as error:
            where = source_info_util.summarize(equation.source_info)
            raise Unsupported(error.what, error.where or where) from None
        outputs = [outputs] if isinstance(outputs, Value) else outputs
        values.update(zip(equation.outvars, outputs, strict=True))
        # A product with a second use is never fused: its two uses would see different numbers.
        product = name in ("mul", "square") and uses[id(equation.outvars[0])] == 1
        if product and outputs[0].dtype.kind == "f" and inputs[0].dtype == outputs[0].dtype:
            factors[id(equation.outvars[0])] = [inputs[0], inputs[-1]]
    return [read(atom) for atom in jaxpr.outvars]


def _live_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """Drop dead equations, so that they need no rule."""
    live, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(id(variable) in live for variable in equation.outvars):
            needed.append(equation)
            live.update(map(id, equation.invars))
    return needed[::-1]


def lower_jaxpr(traced: ClosedJaxpr) -> Region:
    """Lower a jaxpr to unoptimised IR. Raises `Unsupported` for a primitive without a rule."""
    graph, types = Graph(), list(map(_type_of, traced.in_avals))
    return graph.region(types, lambda *arguments: inline(graph, traced, arguments))
