"""Finds the values that differ between trials. The rest are computed and stored once a vector."""

from collections.abc import Iterable

from bwcro_jax.compiler.ir import Op, Region, Value


def varying_values(program: Region, arguments: Iterable[Value]) -> set[Value]:
    """The values that depend on these arguments, through data or through control."""
    varying, known = set(arguments), -1
    while known < len(varying):
        known = len(varying)
        _spread(program, varying)
    return varying


def _spread(region: Region, varying: set[Value]) -> None:
    for op in region.ops:
        for inner in op.regions:
            _spread(inner, varying)
        if op.kind in ("cond", "while"):
            _spread_through_control(op, varying)
        elif not varying.isdisjoint([*op.inputs, *(x for r in op.regions for x in r.results)]):
            varying.update(op.outputs, *(inner.arguments for inner in op.regions))


def _spread_through_control(op: Op, varying: set[Value]) -> None:
    diverges = (op.regions[0].results[0] if op.kind == "while" else op.inputs[0]) in varying
    for position, output in enumerate(op.outputs):
        if op.kind == "while":
            sources = [op.inputs[position], op.regions[1].results[position]]
            carriers = [output, *(region.arguments[position] for region in op.regions)]
        else:
            sources, carriers = [branch.results[position] for branch in op.regions], [output]
        if diverges or not varying.isdisjoint(sources):
            varying.update(carriers)
