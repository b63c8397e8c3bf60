"""Rules for `jax.random`. The draws for a key are JAX's own."""

import math

import jax

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import UINT32, UINT64, Value
from bwcro_jax.compiler.rules.shapes import stack
from bwcro_jax.compiler.rules.table import Call, rule


def _joined(graph: Graph, high: Value, low: Value) -> Value:
    high, low = graph.convert(high, UINT64), graph.convert(low, UINT64)
    return graph.map("or", graph.map("shift_left", high, 32), low)


def _words(graph: Graph, keys: Value) -> list[Value]:
    return [graph.convert(x, UINT32) for x in (graph.map("shift_right_logical", keys, 32), keys)]


@rule("threefry2x32")
def _threefry(call: Call) -> list[Value]:
    return call.graph.maps("threefry", call.inputs, [UINT32] * 2)


@rule("random_wrap")
def _wrap(call: Call) -> Value:
    (data,) = call.inputs
    return _joined(call.graph, *(call.graph.row(data, len(call.shape), word) for word in (0, 1)))


@rule("random_unwrap")
def _unwrap(call: Call) -> Value:
    return stack(call.graph, _words(call.graph, call.inputs[0]), len(call.shape) - 1)


@rule("random_seed")
def _seed(call: Call) -> Value:
    (seed,) = call.inputs
    narrow = seed.dtype.itemsize < 8
    return call.graph.convert(call.graph.convert(seed, UINT32) if narrow else seed, UINT64)


def _hashed(call: Call, counter: Value) -> list[Value]:
    """The two words of each key's hash of (0, counter), in the output's shape."""
    graph = call.graph
    key = [graph.broadcast(word, call.shape) for word in _words(graph, call.inputs[0])]
    return graph.maps("threefry", [*key, graph.const(0, UINT32), counter], [UINT32] * 2)


def _positions(call: Call) -> Value:
    """Each output's position among those of its own key."""
    if not jax.threefry_partitionable.value:
        raise call.refuse("with jax_threefry_partitionable off")
    graph, own = call.graph, tuple(call.params["shape"])
    flat = graph.reshape(graph.iota((math.prod(own),), 0), own)
    axes = range(len(call.shape) - len(own), len(call.shape))
    return graph.convert(graph.broadcast(flat, call.shape, axes), UINT32)


@rule("random_fold_in")
def _fold_in(call: Call) -> Value:
    return _joined(call.graph, *_hashed(call, call.graph.convert(call.inputs[1], UINT32)))


@rule("random_split")
def _split(call: Call) -> Value:
    return _joined(call.graph, *_hashed(call, _positions(call)))


@rule("random_bits")
def _bits(call: Call) -> Value:
    if call.params.get("num_streams", 1) != 1 or call.params.get("order") is not None:
        raise call.refuse("with several streams, or an order")
    words = _hashed(call, _positions(call))
    if call.dtype == UINT64:
        return _joined(call.graph, *words)
    return call.graph.convert(call.graph.map("xor", *words), call.dtype)
