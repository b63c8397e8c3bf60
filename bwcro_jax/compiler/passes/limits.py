"""Refuses the programs whose compiled code might not end, or might overflow a thread's stack."""

from bwcro_jax.compiler.ir import Region, Unsupported, Value
from bwcro_jax.compiler.passes.fusion import Plan, plan_loops

# Scalars and small arrays are kept in registers, and on the stack when those run out. At 64 lanes
# of 8 bytes, this many take 4 MB.
MOST_LIVE_NUMBERS = 8192
_LARGEST_UNROLLED = 60


def check_limits(program: Region) -> None:
    for op in (op for region in program.nested() for op in region.ops):
        combiners = op.regions if op.kind in ("put", "fold") else ()
        parts = (part for combiner in combiners for part in combiner.nested())
        # A combiner runs in idle lanes too, and on elements that a scatter drops.
        if any(inner.kind == "while" for part in parts for inner in part.ops):
            raise Unsupported("a loop in the function of a reduction or a scatter")
    if _most_live(program, plan_loops(program)) > MOST_LIVE_NUMBERS:
        raise Unsupported(
            f"more than {MOST_LIVE_NUMBERS:,} numbers in use at once, in scalars and small arrays"
        )


def _numbers(values: set[Value]) -> int:
    return sum(x.size for x in values if x.size <= _LARGEST_UNROLLED and x.kind != "const")


def _most_live(region: Region, plan: Plan) -> int:
    """Of its own values. What it captures, the region around it counts."""
    own = set(region.arguments).union(*(op.outputs for op in region.ops))
    live = plan.sources(region.results) & own
    count = most = _numbers(live)
    for op in reversed(region.ops):
        if op not in plan.lazy:
            born, read = live & set(op.outputs), (plan.sources(op.needs()) & own) - live
            live -= born
            live |= read
            count += _numbers(read) - _numbers(born)
            most = max([most, count, *(count + _most_live(inner, plan) for inner in op.regions)])
    return most
