"""Removes what no result depends on, down to single values that a loop carries."""

import collections
import itertools

from bwcro_jax.compiler.ir import Region, Value


def _dependencies(program: Region) -> dict[Value, list[Value]]:
    needs: dict[Value, list[Value]] = collections.defaultdict(list)
    for op in (op for region in program.nested() for op in region.ops):
        for position, output in enumerate(op.outputs):
            if op.kind == "while":
                test, body = op.regions
                needs[output] += [op.inputs[position], body.results[position], *test.results]
                for region in op.regions:
                    needs[region.arguments[position]].append(output)
            elif op.kind == "cond":
                needs[output] += [*op.inputs, *(branch.results[position] for branch in op.regions)]
            else:
                needs[output] += [*op.inputs, *(x for inner in op.regions for x in inner.results)]
    return needs


def prune(program: Region) -> None:
    needs, live, waiting = _dependencies(program), set(program.results), list(program.results)
    while waiting:
        found = set(needs[waiting.pop()]) - live
        live |= found
        waiting += found
    for region in program.nested():
        region.ops = [op for op in region.ops if not live.isdisjoint(op.outputs)]
        for op in (op for op in region.ops if op.kind in ("cond", "while")):
            kept = [output in live for output in op.outputs]
            lists = [op.outputs, *(branch.results for branch in op.regions)]
            if op.kind == "while":
                test, body = op.regions
                lists = [op.outputs, op.inputs, test.arguments, body.arguments, body.results]
            for values in lists:
                values[:] = itertools.compress(values, kept)
