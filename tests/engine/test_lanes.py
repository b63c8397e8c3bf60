"""Every rewrite must compute what `jax.vmap` does, on every target that would be chosen for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bwcro_jax.engine.lanes import Lanes, PerLane, Target, depends_on, fusion

WIDTH = 32
RNG = np.random.default_rng(0)
# A matrix, a vector, an index (out of range in some lanes), a key's words, and a shared vector.
PER_LANE = (
    RNG.normal(size=(4, 4, WIDTH)).astype(np.float32),
    RNG.normal(size=(150, WIDTH)).astype(np.float32),
    RNG.integers(-5, 6, WIDTH).astype(np.int32),
    RNG.integers(0, 2**32, (2, WIDTH)).astype(np.uint32),
)
SHARED = RNG.normal(size=150).astype(np.float32)


def key(words):
    return jax.random.wrap_key_data(words)


def heavy(m):
    return jnp.tanh(jnp.outer(m.ravel(), m.ravel())).sum(0).reshape(4, 4)


FUNCTIONS = {
    "elementwise": lambda m, v, i, k, s: (
        jnp.exp(m) * v[0] + s[:4],
        jnp.where(m > 0, i, 2),
        m.T[::2],
    ),
    "special": lambda m, v, i, k, s: (lax.erf_inv(jnp.tanh(v / 2)), jnp.log1p(v * v), lax.erfc(v)),
    "reductions": lambda m, v, i, k, s: (
        m.sum(),
        m.max(0),
        m.prod(1),
        v.sum(),
        (m > 1).any(),
        m[:0].sum(),
    ),
    "argmax": lambda m, v, i, k, s: (
        m.argmax(1),
        v.argmin(),
        jnp.round(m).argmax(0),
        jnp.sqrt(m[0]).argmax(),
    ),
    "dots": lambda m, v, i, k, s: (m @ m, m @ v[:4], v @ s, s[:4] @ m, jnp.outer(v[:3], s[:2])),
    "batched dot": lambda m, v, i, k, s: jnp.einsum("ij,ij->i", m, m),
    "short index": lambda m, v, i, k, s: (
        m[i],
        m[:, i],
        s[:5][i],
        m.at[i].add(1.0),
        m.at[i, 1].set(v[0]),
    ),
    "long index": lambda m, v, i, k, s: (
        v[40 * i],
        s[40 * i],
        m[i, i],
        lax.dynamic_slice(v, (i,), (3,)),
    ),
    "long scatter": lambda m, v, i, k, s: (
        v.at[40 * i].add(1.0),
        v.at[i].max(0.0),
        m.at[0, i].mul(2.0),
    ),
    "joins": lambda m, v, i, k, s: (
        jnp.stack([m[0], s[:4]]),
        jnp.concatenate([v[:2], s[:1]]),
        m[::-1],
        jnp.pad(m[0], 1),
    ),
    "cond": lambda m, v, i, k, s: (
        lax.cond(i > 0, heavy, jnp.sin, m),
        lax.cond(i > 99, heavy, jnp.sin, m),
        lax.switch(i, [jnp.sin, jnp.cos, jnp.abs], v[0]),
    ),
    "scan": lambda m, v, i, k, s: lax.scan(
        lambda c, x: ((c[0] + 1, c[1] * x[0] + c[0]), c[1]), (0, 1.0), m
    ),
    "fori": lambda m, v, i, k, s: lax.fori_loop(0, 4, lambda j, total: total + m[j] * s[j], v[:4]),
    "while": lambda m, v, i, k, s: lax.while_loop(
        lambda x: x < 9, lambda x: 2 * x + 1, jnp.abs(v[0])
    ),
    "random": lambda m, v, i, k, s: (
        jax.random.uniform(key(k), (2, 3)),
        jax.random.normal(jax.random.split(key(k))[1]),
        jax.random.randint(jax.random.fold_in(key(k), i), (), 0, 7),
    ),
    "library": lambda m, v, i, k, s: (
        jnp.linalg.solve(m + 9 * jnp.eye(4), v[:4]),
        jnp.sort(m),
        jnp.cumsum(m, 1),
    ),
    "transforms": lambda m, v, i, k, s: (
        jax.grad(lambda x: jax.nn.relu(x @ m).sum())(v[:4]),
        jax.checkpoint(jnp.sin)(m),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_lanes_agree_with_vmap(name):
    function = FUNCTIONS[name]
    expected = jax.jit(jax.vmap(function, (-1, -1, -1, -1, None), -1))(*PER_LANE, SHARED)

    def across_lanes(target):
        def apply(arrays, shared):
            marked = [PerLane(array) for array in arrays]
            return Lanes(WIDTH, target).stage(lambda s, *own: function(*own, s), shared, *marked)(
                *marked
            )

        return apply

    programs = [across_lanes(Target.ACCELERATOR), across_lanes(Target.DISPATCHED)]
    native = across_lanes(Target.NATIVE)
    if jax.default_backend() == "cpu" and fusion.can_be_native(
        jax.make_jaxpr(native)(PER_LANE, SHARED)
    ):
        programs.append(lambda *args: fusion.call_natively(native, *args))
    for program in programs:
        found = jax.jit(program, compiler_options=fusion.compiler_options("cpu"))(PER_LANE, SHARED)
        for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)


def test_dependence_follows_the_data():
    assert depends_on(lambda fixed, t: (fixed, jnp.where(t > 1, fixed, 0)), 1.0, 2)
    assert not depends_on(lambda fixed, t: (t + 1, fixed * 2)[1], 1.0, 2)
