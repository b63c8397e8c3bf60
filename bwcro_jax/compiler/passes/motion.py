"""Moves work to where it is done least often: into the branch that needs it, and out of loops."""

from bwcro_jax.compiler.ir import Op, Region, Value


def sink(region: Region) -> None:
    """Move each operation that only one branch uses into that branch."""
    users: dict[Value, set[Region]] = {result: {region} for result in region.results}
    kept = []
    for op in reversed(region.ops):
        home, *others = set().union(*(users.get(output, ()) for output in op.outputs))
        home = region if others else home
        if home is region:
            kept.append(op)
        else:
            home.ops.insert(0, op)
        for value in op.inputs:
            users.setdefault(value, set()).add(home)
        for inner in op.regions:
            for value in inner.captures():
                branch = op.kind == "cond" and home is region
                users.setdefault(value, set()).add(inner if branch else home)
    region.ops = kept[::-1]
    for op in region.ops:
        for inner in op.regions:
            sink(inner)


def hoist(region: Region) -> None:
    """Move what a loop computes alike on every turn to before the loop."""
    ops: list[Op] = []
    for op in region.ops:
        for inner in op.regions:
            hoist(inner)
        for inner in op.regions if op.kind == "while" else ():
            ops += _take_invariants(inner, set(inner.arguments))
        ops.append(op)
    region.ops = ops


def _take_invariants(region: Region, changing: set[Value]) -> list[Op]:
    """A loop stays where it is: out of its branch, it might never end."""
    taken, kept = [], []
    for op in region.ops:
        for branch in op.regions if op.kind == "cond" else ():
            taken += _take_invariants(branch, changing)
        if op.kind not in ("cond", "while") and changing.isdisjoint(op.needs()):
            taken.append(op)
        else:
            kept.append(op)
            changing.update(op.outputs)
    region.ops = kept
    return taken
