"""`bw.vmap`: a JAX primitive that maps a jaxpr over lanes, and is lowered to a native kernel.

Each of JAX's transformations gives the same primitive, of another jaxpr. So only what finally runs
is compiled, and for the platform that it runs on.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import ad, batching, mlir, partial_eval

from bwcro_jax.compiler import tiles
from bwcro_jax.compiler.cache import get_cache_entry
from bwcro_jax.compiler.codegen.memory import WARP
from bwcro_jax.compiler.cpu import cpu_width, is_wide
from bwcro_jax.compiler.ir import Unsupported, Value
from bwcro_jax.compiler.program import Signature
from bwcro_jax.compiler.rewriting import as_words, with_keys
from bwcro_jax.compiler.tiles import Engine, Target
from bwcro_jax.compiler.trust import is_trusted
from bwcro_jax.errors import InputError, unknown
from bwcro_jax.machine import core_count

Result = TypeVar("Result")

# Its results, and the operands flagged `mapped`, have `lanes` as their first axis.
_primitive = Primitive("native_vmap")
_primitive.multiple_results = True


def vmap(
    f: Callable[..., Result], in_axes: Any = 0, engine: Engine = "auto"
) -> Callable[..., Result]:
    """`jax.vmap`, compiled by the native engine: each element is a SIMD lane or a GPU thread.

    It pays where `f` has a long loop over small arrays, as `bw.rollout` has. It works inside `jit`,
    `scan` and `vmap`, and with `grad` on either side. On a CPU it uses every core.

    Args:
        f: a function that `jax.jit` could trace.
        in_axes: as for `jax.vmap`. The results are mapped along their first axis.
        engine: what `"auto"` cannot compile runs as `jax.vmap`, with a warning, and for
            `"native"` that is an error. `"xla"` is `jax.vmap`.

    >>> import jax, bwcro_jax as bw
    >>> def regret(key, gap):
    ...     policy, env = bw.policies.UCB(), bw.envs.TwoArmed(gap=gap)
    ...     return bw.rollout(policy, env, key, horizon=100, cost=0.1).regret
    >>> keys = jax.random.split(jax.random.key(0), 1000)
    >>> jax.jit(bw.vmap(regret, in_axes=(0, None)))(keys, 0.2).shape
    (1000,)
    """
    if engine not in get_args(Engine):
        raise InputError(unknown("engine", engine, get_args(Engine)))

    @functools.wraps(f)
    def one_lane(*arguments: object, **keywords: object) -> Result:
        # The arguments, and whatever else `f` closes over, are this jaxpr's constants.
        traced, shapes = jax.make_jaxpr(lambda: f(*arguments, **keywords), return_shape=True)()

        def flat(*words: Array) -> list[Array]:
            constants = with_keys(list(words), list(traced.consts))
            return as_words(jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, constants))())

        words = as_words(list(traced.consts))
        if obstacle := _obstacle_to_primitive(traced):
            _fall_back(engine, obstacle)
            results = flat(*words)
        else:
            results = [x[0] for x in _bind(flat, words, [False] * len(words), 1, engine)]
        return with_keys(jax.tree.unflatten(jax.tree.structure(shapes), results), shapes)

    return jax.vmap(f if engine == "xla" else one_lane, in_axes)


def _obstacle_to_primitive(traced: ClosedJaxpr) -> str | None:
    """What only JAX's own rules can map and differentiate."""
    if any(jax.typeof(x).manual_axis_type.varying for x in traced.consts):
        return "`shard_map` unless it has check_vma=False"
    return "a side effect, such as printing" if traced.effects else None


def _fall_back(engine: Engine, obstacle: object) -> None:
    if engine == "native":
        raise tiles.no_native_rule(obstacle)
    tiles.warn_of_slow_engine("bw.vmap", str(obstacle))


def _bind(
    function: Callable[..., Sequence[Array]],
    operands: Sequence[Any],
    mapped: Sequence[bool],
    lanes: int,
    engine: Engine,
) -> list[Array]:
    """Map a function that closes over no tracer."""
    types = (_lane_type(jax.typeof(x), own) for x, own in zip(operands, mapped, strict=True))
    jaxpr = jax.make_jaxpr(function)(*types)
    return _primitive.bind(*operands, jaxpr=jaxpr, mapped=tuple(mapped), lanes=lanes, engine=engine)


def _lane_type(aval: Any, is_mapped: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape[is_mapped:], aval.dtype, weak_type=aval.weak_type)


def _result_types(*_: object, jaxpr: ClosedJaxpr, lanes: int, **__: object) -> list[Any]:
    avals: list[Any] = jaxpr.out_avals
    return [jax.core.ShapedArray((lanes, *x.shape), x.dtype, x.weak_type) for x in avals]


def _eagerly(*operands: Array, jaxpr: ClosedJaxpr, **options: Any) -> list[Array]:
    entry = get_cache_entry(jaxpr)
    call = functools.partial(_primitive.bind, jaxpr=entry.jaxpr, **options)
    with jax.disable_jit(False):
        return entry.compiled("xla", tuple(options.items()), lambda: jax.jit(call))(*operands)


def _inner_maps(jaxpr: Jaxpr, in_loop: bool = False) -> Iterator[tuple[int, bool]]:
    """The lanes of each `bw.vmap` in a jaxpr, and whether it is inside a loop."""
    for equation in jaxpr.eqns:
        if equation.primitive is _primitive:
            yield equation.params["lanes"], in_loop
        for inner in jaxprs_in_params(equation.params):
            yield from _inner_maps(inner, in_loop or equation.primitive.name in ("scan", "while"))


def _most_bytes(carries: Iterable[Iterable[Value]]) -> int:
    return max((sum(x.size * x.dtype.itemsize for x in carry) for carry in carries), default=0)


def _native_from_first_loop(traced: ClosedJaxpr, engine: Engine) -> ClosedJaxpr | None:
    """The same function, with all from its first loop on in a `bw.vmap`, if that part compiles."""
    jaxpr = traced.jaxpr
    rest = [*itertools.dropwhile(lambda x: x.primitive.name not in ("scan", "while"), jaxpr.eqns)]
    if not 0 < len(rest) < len(jaxpr.eqns):
        return None
    made = {x for equation in rest for x in equation.outvars}
    used = [*(x for equation in rest for x in equation.invars), *jaxpr.outvars]
    live = [*dict.fromkeys(x for x in used if isinstance(x, core.Var) and x not in made)]
    before = ClosedJaxpr(jaxpr.replace(eqns=jaxpr.eqns[: -len(rest)], outvars=live), traced.consts)
    after = jaxpr_as_fun(ClosedJaxpr(jaxpr.replace(constvars=[], invars=live, eqns=rest), []))

    def one_lane(*arrays: Array) -> list[Array]:
        values = jaxpr_as_fun(before)(*arrays)
        return [x[0] for x in vmap(lambda _: after(*values), engine=engine)(np.zeros(1))]

    split = jax.make_jaxpr(one_lane)(*(_lane_type(x, False) for x in traced.in_avals))
    inner = [x.params for x in split.eqns if x.primitive is _primitive][-1]
    program = tiles.native_program(get_cache_entry(inner["jaxpr"]), Signature(inner["mapped"]))
    return None if isinstance(program, Unsupported) else split


def _lower(
    platform: str | None,
    *operands: Array,
    jaxpr: ClosedJaxpr,
    mapped: tuple[bool, ...],
    lanes: int,
    engine: Engine,
) -> list[Array]:
    on_cpu, threads = platform == "cpu", core_count()
    plain = tiles.plain_vmap(jaxpr, mapped, lanes, 0, on_cpu)
    # Under `jax.vmap` an inner call takes these lanes as well as its own. That is the faster way,
    # unless it is a small part of a loop.
    if not lanes or any(n > lanes or not in_loop for n, in_loop in _inner_maps(jaxpr.jaxpr)):
        return plain(*operands)
    entry, signature = get_cache_entry(jaxpr), Signature(mapped)
    program = tiles.native_program(entry, signature) if platform else Unsupported("this device")
    if isinstance(program, Unsupported):
        if platform and (split := _native_from_first_loop(jaxpr, engine)):
            return tiles.plain_vmap(split, mapped, lanes, 0, on_cpu)(*operands)
        _fall_back(engine, program)
        return plain(*operands)
    gpus = [] if on_cpu or engine == "native" else jax.local_devices(backend="gpu")
    # A loop holds a `scan`'s stacked results, but a step does not work on them.
    held = [op.inputs for op in program.region.walk() if op.kind == "while"]
    working = [[x for x in carry if x.kind != "empty"] for carry in held]
    wide, share = is_wide(x.shape for carry in working for x in carry), -(-lanes // threads)
    if gpus and (wide or not all(map(is_trusted, gpus))):
        return plain(*operands)
    width = cpu_width(_most_bytes(working), _most_bytes(held), share)
    width = WARP if not on_cpu else 1 if wide else min(width, 1 << (share - 1).bit_length())
    target, pairs = Target("native", on_cpu, width, threads), zip(operands, mapped, strict=True)
    run = tiles.map_tiles(entry, signature, target, -(-lanes // width))
    results = run(np.int32(lanes), *(tiles.to_tiles(x, width) if own else x for x, own in pairs))
    return [tiles.from_tiles(x, lanes) for x in results]


def _batch(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    mapped: tuple[bool, ...],
    lanes: int,
    **options: Any,
) -> tuple[list[Array], list[int]]:
    """The lanes are every pair of an outer and an inner index."""
    outer = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def flattened(x: Array, axis: int | None, own: bool) -> Array:
        if axis is None and not own:
            return x
        x = x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        x = x if own else x[:, None]
        return jnp.broadcast_to(x, (outer, lanes, *x.shape[2:])).reshape(
            outer * lanes, *x.shape[2:]
        )

    either = tuple(own or axis is not None for own, axis in zip(mapped, axes, strict=True))
    results = _primitive.bind(
        *map(flattened, operands, axes, mapped), mapped=either, lanes=outer * lanes, **options
    )
    return [x.reshape(outer, lanes, *x.shape[1:]) for x in results], [0] * len(results)


def _merged(flags: Sequence[bool], flagged: Iterable[Any], others: Iterable[Any]) -> list[Any]:
    sources = iter(others), iter(flagged)
    return [next(sources[flag]) for flag in flags]


def _jvp(
    primals: Sequence[Array],
    tangents: Sequence[Any],
    *,
    jaxpr: ClosedJaxpr,
    mapped: tuple[bool, ...],
    lanes: int,
    engine: Engine,
) -> tuple[list[Array], list[Any]]:
    """The tangents are a call of their own, which is linear in those that it is given, and which
    computes the primals again. So no lane's intermediate values outlive its kernel."""
    results = _primitive.bind(*primals, jaxpr=jaxpr, mapped=mapped, lanes=lanes, engine=engine)
    moves = [not isinstance(x, ad.Zero) and x.dtype != jax.dtypes.float0 for x in tangents]
    is_float = [bool(jnp.issubdtype(x.dtype, jnp.inexact)) for x in results]

    def lane_tangents(*arrays: Array) -> list[Array]:
        points = arrays[: len(primals)]

        def floats(*moved: Array) -> list[Array]:
            still = (x for x, flag in zip(points, moves, strict=True) if not flag)
            found = jaxpr_as_fun(jaxpr)(*_merged(moves, moved, still))
            return list(itertools.compress(found, is_float))

        return jax.jvp(floats, tuple(itertools.compress(points, moves)), arrays[len(primals) :])[1]

    operands = [*primals, *itertools.compress(tangents, moves)]
    flags = [*mapped, *itertools.compress(mapped, moves)]
    exact = (x for x, flag in zip(results, is_float, strict=True) if not flag)
    zeros = (ad.Zero(jax.typeof(x).to_tangent_aval()) for x in exact)
    return results, _merged(is_float, _bind(lane_tangents, operands, flags, lanes, engine), zeros)


def _transpose(
    cotangents: Sequence[Any],
    *operands: Any,
    jaxpr: ClosedJaxpr,
    mapped: tuple[bool, ...],
    lanes: int,
    engine: Engine,
) -> list[Array | None]:
    is_linear = list(map(ad.is_undefined_primal, operands))
    is_known = [not x for x in is_linear]
    is_given = [not isinstance(x, ad.Zero) for x in cotangents]
    known = list(itertools.compress(operands, is_known))
    given = list(itertools.compress(cotangents, is_given))

    def lane_cotangents(*arrays: Array) -> Sequence[Array]:
        def linear(*unknown: Array) -> list[Array]:
            found = jaxpr_as_fun(jaxpr)(*_merged(is_linear, unknown, arrays))
            return list(itertools.compress(found, is_given))

        types = (_lane_type(x, False) for x in itertools.compress(jaxpr.in_avals, is_linear))
        return jax.linear_transpose(linear, *types)(list(arrays[len(known) :]))

    flags = [*itertools.compress(mapped, is_known), *[True] * len(given)]
    by_lane = _bind(lane_cotangents, [*known, *given], flags, lanes, engine)
    pairs = zip(by_lane, itertools.compress(mapped, is_linear), strict=True)
    return _merged(is_linear, (x if own else x.sum(0) for x, own in pairs), itertools.repeat(None))


def _drop_unused(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    """So that `bw.vmap(rollout)(keys).regret`, under `jit`, stores no step of any trial.

    JAX has no documented hook for this. Its releases pass other arguments before the equation.
    """
    equation = rest[-1]
    traced = equation.params["jaxpr"]
    if not any(used):
        return [False] * len(equation.invars), None
    kept = traced.jaxpr.replace(outvars=list(itertools.compress(traced.jaxpr.outvars, used)))
    return [True] * len(equation.invars), equation.replace(
        outvars=list(itertools.compress(equation.outvars, used)),
        params=equation.params | {"jaxpr": ClosedJaxpr(kept, traced.consts)},
    )


_primitive.def_abstract_eval(_result_types)
_primitive.def_impl(_eagerly)
for _platform in (None, "cpu", "cuda"):
    _rule = mlir.lower_fun(functools.partial(_lower, _platform), multiple_results=True)
    mlir.register_lowering(_primitive, _rule, _platform)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
partial_eval.dce_rules[_primitive] = _drop_unused
