"""Builds IR, with common-subexpression elimination and simple algebraic simplifications."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bwcro_jax.compiler.ir import BOOL, INT32, DType, Op, Region, Shape, Stride, Value

Body = Callable[..., Sequence[Value]]
Type = tuple[Shape, DType]

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "is_finite"}
_MONOIDS = {"add", "mul", "max", "min", "and", "or", "xor"}
_LONG_ROW = 64


def _types(values: Sequence[Value]) -> list[Type]:
    return [(value.shape, value.dtype) for value in values]


def _scalars(values: Sequence[Value]) -> list[Type]:
    return [((), value.dtype) for value in values]


def _unbroadcast(value: Value) -> Value:
    """The scalar that `value` is a broadcast of, or else `value` itself."""
    is_splat = value.op and value.kind == "view" and not value.op.inputs[0].shape
    return value.op.inputs[0] if value.op and is_splat else value


def _has_long_rows(x: Value) -> bool:
    """Whether its last axis is long, and is not a column of the array that it views."""
    source, strides = (x.op.inputs[0], x.op.attribute) if x.op and x.kind == "view" else (x, ())
    followed = [inner for inner, stride in enumerate(strides) if stride.axis == len(x.shape) - 1]
    return x.shape[-1] >= _LONG_ROW and all(set(source.shape[i + 1 :]) <= {1} for i in followed)


class Graph:
    def __init__(self) -> None:
        self._ops: list[Op] = []
        # What has been built, in this region and those around it.
        self.memo: ChainMap[Hashable, list[Value]] = ChainMap()

    def _add(
        self,
        kind: str,
        inputs: Sequence[Value],
        types: Sequence[Type],
        attribute: Any = None,
        regions: Sequence[Region] = (),
        cse_key: Hashable = None,
    ) -> list[Value]:
        """Append an operation, or reuse an equal one.

        `cse_key` replaces the attribute and the regions when operations are compared.
        """
        key = (kind, *inputs, *types, cse_key or (attribute, *regions))
        if key not in self.memo:
            op = Op(kind, list(inputs), [], attribute, tuple(regions))
            op.outputs = [Value(tuple(map(int, shape)), dtype, op) for shape, dtype in types]
            self._ops.append(op)
            self.memo[key] = list(op.outputs)
        return self.memo[key]

    def region(self, types: Sequence[Type], body: Body) -> Region:
        region, outer = Region([Value(*type_) for type_ in types]), (self._ops, self.memo)
        self._ops, self.memo = region.ops, self.memo.new_child()
        region.results = list(body(*region.arguments))
        self._ops, self.memo = outer
        return region

    def const(self, value: ArrayLike, dtype: DType) -> Value:
        array = np.asarray(value).astype(dtype, copy=False)
        if not array.size:
            return self.empty(array.shape, dtype)
        bits = array.view(f"u{dtype.itemsize}")
        if array.ndim and (bits == bits.flat[0]).all():
            return self.broadcast(self.const(array.flat[0], dtype), array.shape)
        content = array.tobytes()  # the CSE key, and a copy that the caller cannot mutate
        frozen = np.frombuffer(content, dtype).reshape(array.shape)
        return self._add("const", [], [(array.shape, dtype)], frozen, cse_key=content)[0]

    def empty(self, shape: Shape, dtype: DType) -> Value:
        return self._add("empty", [], [(shape, dtype)])[0]

    def iota(self, shape: Shape, axis: int) -> Value:
        if shape[axis] == 1:
            return self.broadcast(self.const(0, INT32), shape)
        return self._add("iota", [], [(shape, INT32)], axis)[0]

    def view(self, x: Value, shape: Shape, strides: Sequence[Stride]) -> Value:
        if 0 in shape:
            return self.empty(shape, x.dtype)
        if x.op and x.kind == "view" and x.shape:
            strides = [_compose_strides(outer, strides) for outer in x.op.attribute]
            x = x.op.inputs[0]
        strides = [
            Stride(None, int(s.start)) if s.axis is None or shape[s.axis] == 1 else s
            for s in strides
        ]
        unchanged = [Stride(axis if size != 1 else None) for axis, size in enumerate(x.shape)]
        if tuple(shape) == x.shape and strides == unchanged:
            return x
        if x.shape and shape and all(stride.axis is None for stride in strides):
            return self.broadcast(self.view(x, (), strides), shape)
        return self._add("view", [x], [(tuple(shape), x.dtype)], tuple(strides))[0]

    def broadcast(self, x: Value, shape: Shape, axes: Sequence[int] | None = None) -> Value:
        """Axis i of x becomes `axes[i]`, by default i. An axis of size 1 is repeated."""
        axes = range(len(x.shape)) if axes is None else axes
        pairs = zip(axes, x.shape, strict=True)
        return self.view(x, shape, [Stride(None if size == 1 else axis) for axis, size in pairs])

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        axes = [list(order).index(axis) for axis in range(len(order))]
        return self.broadcast(x, tuple(x.shape[axis] for axis in order), axes)

    def row(self, x: Value, axis: int, position: int) -> Value:
        """x indexed at a static `position` along `axis`, which is dropped."""
        strides = [Stride(other) for other in range(len(x.shape) - 1)]
        strides.insert(axis, Stride(None, position))
        return self.view(x, x.shape[:axis] + x.shape[axis + 1 :], strides)

    def reshape(self, x: Value, shape: Shape) -> Value:
        kept = [axis for axis, size in enumerate(shape) if size != 1]
        if not (x := _unbroadcast(x)).shape:
            return self.broadcast(x, shape)
        if [shape[axis] for axis in kept] == [size for size in x.shape if size != 1]:
            axes = iter(kept)
            return self.view(x, shape, [Stride(None if n == 1 else next(axes)) for n in x.shape])
        return self._add("reshape", [x], [(tuple(shape), x.dtype)])[0]

    def multi_map(self, name: str, inputs: Sequence[Value], dtypes: Sequence[DType]) -> list[Value]:
        """Apply a scalar function with several outputs. Broadcast scalars are computed once."""
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        operands = [_unbroadcast(self.broadcast(x, shape)) if x.shape else x for x in inputs]
        computed_shape = shape if any(x.shape for x in operands) else ()
        outputs = self._add("map", operands, [(computed_shape, dtype) for dtype in dtypes], name)
        return [self.broadcast(output, shape) for output in outputs]

    def map(self, name: str, *inputs: Value | float, dtype: DType | None = None) -> Value:
        """A Python number takes the dtype of the last `Value`. So does the output, by default."""
        last = [x for x in inputs if isinstance(x, Value)][-1].dtype
        values = [x if isinstance(x, Value) else self.const(x, last) for x in inputs]
        default = BOOL if name in _COMPARISONS else last
        return self.multi_map(name, values, [default if dtype is None else dtype])[0]

    def convert(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.map("convert", x, dtype=dtype)

    def select(self, test: Value, true: Value, false: Value) -> Value:
        return true if true is false else self.map("select", test, true, false)

    def take(self, x: Value, shape: Shape, indices: Sequence[Value]) -> Value:
        if not (x := _unbroadcast(x)).shape:
            return self.broadcast(x, shape)
        return self._add("take", [x, *map(_unbroadcast, indices)], [(shape, x.dtype)])[0]

    def put(
        self,
        x: Value,
        new: Value,
        indices: Sequence[Value],
        checked: Sequence[int] = (),
        combine: Body | None = None,
    ) -> Value:
        if not (x.size and new.size):
            return x
        regions = [self.region(_scalars([x, new]), combine)] if combine else []
        inputs = [x, new, *map(_unbroadcast, indices)]
        return self._add("put", inputs, _types([x]), tuple(checked), regions)[0]

    def fold(
        self,
        inits: Sequence[Value],
        items: Sequence[Value],
        axes: Sequence[int],
        combine: Body,
        name: str | None = None,
    ) -> list[Value]:
        """Reduce `axes` of `items`, which share one shape, by `combine(*accumulators, *items)`.

        A `name` stands for `combine`. If it is a monoid's, a long row is reduced in partial totals.
        """
        kept = [axis for axis in range(len(items[0].shape)) if axis not in axes]
        shape = tuple(items[0].shape[axis] for axis in kept)
        inputs = [*inits, *(self.transpose(item, [*kept, *axes]) for item in items)]
        types = [(shape, init.dtype) for init in inits]
        is_split = axes and name in _MONOIDS and all(map(_has_long_rows, inputs[len(inits) :]))
        regions = [self.region(_scalars(inputs), combine)]
        return self._add("fold", inputs, types, name if is_split else None, regions, name)

    def cond(self, index: Value, branches: Sequence[Body]) -> list[Value]:
        """An index that is out of range selects the last branch."""
        regions = [self.region([], branch) for branch in branches]
        outputs = self._add("cond", [index], _types(regions[0].results), None, regions)
        by_output = zip(*(region.results for region in regions), strict=True)
        return [
            results[0] if len(set(results)) == 1 < len(results) else output
            for results, output in zip(by_output, outputs, strict=True)
        ]

    def loop(self, inits: Sequence[Value], test: Body, body: Body) -> list[Value]:
        """A carry that the body never changes is replaced by its initial value, for hoisting."""
        regions = [self.region(_types(inits), part) for part in (test, body)]
        invariant = [
            old is new for old, new in zip(regions[1].arguments, regions[1].results, strict=True)
        ]
        for region in regions:
            pairs = zip(region.arguments, inits, invariant, strict=True)
            region.substitute({argument: init for argument, init, same in pairs if same})
        outputs = self._add("while", inits, _types(inits), None, regions)
        return [x if same else y for x, y, same in zip(inits, outputs, invariant, strict=True)]


def _compose_strides(outer: Stride, inner: Sequence[Stride]) -> Stride:
    if outer.axis is None:
        return outer
    axis, start, step = inner[outer.axis]
    return Stride(axis, outer.start + outer.step * start, outer.step * step)
