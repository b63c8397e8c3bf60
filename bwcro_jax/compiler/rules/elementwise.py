"""Rules for primitives that act on each element alone."""

from collections.abc import Sequence

import numpy as np
from jax import lax

from bwcro_jax.compiler.codegen.functions import FUNCTIONS
from bwcro_jax.compiler.ir import BOOL, Value
from bwcro_jax.compiler.rules.table import Call, rule

_INTERNAL = {"convert", "bitcast", "select", "threefry", "order", "round_even", "round_away"}


@rule(*FUNCTIONS.keys() - _INTERNAL - {"digamma"})
def _function(call: Call) -> Value:
    return call.graph.map(call.equation.primitive.name, *call.inputs, dtype=call.dtype)


@rule("add", "add_any", "sub")
def _sum(call: Call) -> Value:
    graph, (left, right) = call.graph, call.inputs
    subtracts = call.equation.primitive.name == "sub"
    if left is right:  # x·y − x·y is 0, and not the rounding error of the product
        return graph.map("sub" if subtracts else "add", left, right)
    if factors := call.products[1]:
        first = graph.map("neg", factors[0]) if subtracts else factors[0]
        return graph.map("fmuladd", first, factors[1], left)
    if factors := call.products[0]:
        return graph.map("fmuladd", *factors, graph.map("neg", right) if subtracts else right)
    return graph.map("sub" if subtracts else "add", left, right)


@rule("mul", "square", "pow")
def _in_output_dtype(call: Call) -> Value:
    inputs = [call.graph.convert(x, call.dtype) for x in call.inputs]
    name = "pow" if call.equation.primitive.name == "pow" else "mul"
    return call.graph.map(name, inputs[0], inputs[-1])


@rule("one_minus_square")
def _one_minus_square(call: Call) -> Value:
    graph, (x,) = call.graph, call.inputs
    return graph.map("mul", graph.map("add", 1, x), graph.map("sub", 1, x))


@rule("integer_pow")
def _integer_power(call: Call) -> Value:
    graph, (square,), exponent = call.graph, call.inputs, call.params["y"]
    power = None
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            power = square if power is None else graph.map("mul", power, square)
        square = graph.map("mul", square, square)
    if power is None:
        return graph.const(np.ones(call.shape), call.dtype)
    return power if exponent > 0 else graph.map("div", 1, power)


@rule("polynomial")
def _polynomial(call: Call) -> Value:
    x, *coefficients, total = call.inputs
    for coefficient in reversed(coefficients):
        total = call.graph.map("fmuladd", total, x, coefficient)
    return call.graph.broadcast(total, call.shape)


@rule("clamp")
def _clamp(call: Call) -> Value:
    low, x, high = call.inputs
    return call.graph.map("min", call.graph.map("max", x, low), high)


@rule("round")
def _round(call: Call) -> Value:
    even = call.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    return call.graph.map("round_even" if even else "round_away", *call.inputs)


@rule("select_n")
def _select(call: Call) -> Value:
    graph, (which, chosen, *others) = call.graph, call.inputs
    for position, case in enumerate(others, 1):
        reached = which if which.dtype == BOOL else graph.map("ge", which, position)
        chosen = graph.select(reached, case, chosen)
    return chosen


@rule("eq_to", "lt_to", "le_to")
def _total_order(call: Call) -> Value:
    graph = call.graph
    keys = [
        graph.map("order", x, dtype=np.dtype(f"i{x.dtype.itemsize}")) if x.dtype.kind == "f" else x
        for x in call.inputs
    ]
    return graph.map(call.equation.primitive.name.removesuffix("_to"), *keys)


@rule("convert_element_type")
def _convert(call: Call) -> Value:
    return call.graph.convert(call.inputs[0], call.dtype)


@rule("bitcast_convert_type")
def _bitcast(call: Call) -> Value:
    if call.inputs[0].dtype.itemsize != call.dtype.itemsize:
        raise call.refuse("between types of different widths")
    return call.graph.map("bitcast", *call.inputs, dtype=call.dtype)


@rule("reduce_precision")
def _reduce_precision(call: Call) -> Value:
    """`jax.checkpoint` marks the values that it saves with one that keeps every bit."""
    info = np.finfo(call.dtype)
    if call.params["exponent_bits"] < info.nexp or call.params["mantissa_bits"] < info.nmant:
        raise call.refuse("to fewer bits")
    return call.inputs[0]


@rule("copy", "device_put", "name", "optimization_barrier", "random_clone", "stop_gradient")
def _identity(call: Call) -> Sequence[Value]:
    return call.inputs
