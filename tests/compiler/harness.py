"""Runs a function of one trial through the compiler, and through JAX."""

import jax
import numpy as np

from bwcro_jax import compiler


def natively(function, *arguments, shared=(), width=8, processor=None):
    """As `jax.vmap(function)`, over the first axis of all but the `shared` arguments."""
    own = [position not in shared for position in range(len(arguments))]
    arguments = [np.asarray(argument) for argument in arguments]
    trials = len(arguments[own.index(True)])
    lanes = trials + -trials % width
    one = [x[0] if flag else x for x, flag in zip(arguments, own, strict=True)]
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
    program = compiler.lower(traced, own)
    padded = [
        np.array(np.moveaxis(x[np.arange(lanes) % trials], 0, -1) if flag else x, order="C")
        for x, flag in zip(arguments, own, strict=True)
    ]
    results = compiler.empty_results(program, lanes)
    compiler.CpuKernel(program, width, processor)(padded, results, lanes, trials)
    leaves = [np.moveaxis(result, -1, 0)[:trials] for result in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def plainly(function, *arguments, shared=()):
    """One trial at a time, which is what `vmap` promises."""
    jitted = jax.jit(function)
    trials = len(next(x for position, x in enumerate(arguments) if position not in shared))
    rows = [
        jitted(*(x if position in shared else x[trial] for position, x in enumerate(arguments)))
        for trial in range(trials)
    ]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def assert_agrees(function, *arguments, shared=(), width=8, rtol=2e-6, atol=0.0):
    ours = natively(function, *arguments, shared=shared, width=width)
    theirs = plainly(function, *arguments, shared=shared)
    for position, (x, y) in enumerate(zip(*map(jax.tree.leaves, (ours, theirs)), strict=True)):
        assert (x.dtype, x.shape) == (y.dtype, y.shape), position
        if x.dtype.kind == "f":
            np.testing.assert_allclose(x, y, rtol=rtol, atol=atol, err_msg=f"output {position}")
        else:
            np.testing.assert_array_equal(x, y, err_msg=f"output {position}")
