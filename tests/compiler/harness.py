"""Runs a function of one trial through the compiler, and through JAX."""

import contextlib
import ctypes

import jax
import numpy as np

from bwcro_jax import compiler
from bwcro_jax.compiler.tiles import from_tiles, to_tiles
from tests.compiler.guards import poison, with_guard_page


def _per_trial(arguments, shared):
    return tuple(position not in shared for position in range(len(arguments)))


def _trial(arguments, shared, trial):
    return [x if position in shared else x[trial] for position, x in enumerate(arguments)]


def trace_trial(function, *arguments, shared=()):
    """The jaxpr of one trial, and the shapes that it returns."""
    return jax.make_jaxpr(function, return_shape=True)(*_trial(arguments, shared, 0))


def run_native(function, *arguments, shared=(), width=8, processor=None):
    """As `jax.vmap(function)`, over the first axis of all but the `shared` arguments.

    It runs twice, with a guard page after each array, then before it, and the runs must agree.
    """
    arguments, per_trial = [np.asarray(x) for x in arguments], _per_trial(arguments, shared)
    trials = len(arguments[per_trial.index(True)])
    jaxpr, shapes = trace_trial(function, *arguments, shared=shared)
    program = compiler.lower(jaxpr, compiler.Signature(per_trial))
    kernel, runs = compiler.CpuKernel(program, width, processor), []
    tiled = [to_tiles(x, width) if own else x for x, own in zip(arguments, per_trial, strict=True)]
    blanks = [np.empty(*each) for each in program.result_types(-(-trials // width), width)]
    for at_end in (True, False):
        given = (np.array(trials, "int32"), *tiled, *program.constant_arrays(), *blanks)
        arrays = [with_guard_page(x, at_end) for x in given]
        scratch = with_guard_page(poison(kernel.scratch_bytes) * at_end, at_end)
        ctypes.CFUNCTYPE(None)(kernel.address)(
            (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)),
            ctypes.c_void_p(scratch.ctypes.data),
            *map(ctypes.c_int64, (0, trials)),
        )
        runs.append([from_tiles(x, trials).copy() for x in arrays[len(arrays) - len(blanks) :]])
    assert all(x.tobytes() == y.tobytes() for x, y in zip(*runs, strict=True))
    return jax.tree.unflatten(jax.tree.structure(shapes), runs[0])


@contextlib.contextmanager
def xla_optimizations(on):
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", not on)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)


def run_jax(function, *arguments, shared=()):
    """One call for each trial. Inside `lax.map`, XLA gets the program of seed 192 wrong."""
    jitted, trials = jax.jit(function), len(arguments[_per_trial(arguments, shared).index(True)])
    with xla_optimizations(False):
        rows = [jitted(*_trial(arguments, shared, trial)) for trial in range(trials)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def assert_same(actual, expected, rtol=0.0, atol=0.0, signed=False):
    """Every leaf has the same dtype, shape and values. A failure lists all that differ."""
    failures = []
    for (path, x), y in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        name = jax.tree_util.keystr(path)
        assert (x.dtype, x.shape) == (y.dtype, y.shape), name
        same = np.isclose(x, y, rtol, atol, equal_nan=True) if x.dtype.kind == "f" else x == y
        if signed:
            same &= (x != 0) | (np.signbit(x) == np.signbit(y))
        if not same.all():
            places = np.argwhere(~same)[:4].tolist()
            failures.append(f"{name} at {places}: {x[~same][:4]}, not {y[~same][:4]}")
    assert not failures, "\n".join(failures)


def assert_agrees(function, *arguments, shared=(), width=8, rtol=2e-6, atol=0.0):
    actual = run_native(function, *arguments, shared=shared, width=width)
    assert_same(actual, run_jax(function, *arguments, shared=shared), rtol, atol)
