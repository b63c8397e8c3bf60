import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

import bwcro_jax as bw
from tests.compiler.cases.registry import case, edge_values, sample


@case(sample(4, 3), sample(dtype="int32", among=edge_values("int32")), np.int32(3), shared=(2,))
def branches_and_loops(x, index, count):
    def accumulate(total, row):
        return total + row, (total * 2, row.sum())

    def grown(start):
        return lax.while_loop(lambda y: y.sum() < 6, lambda y: y + 1, start)

    def rotate(_, three):
        return three[1], three[2][::-1], three[0] + 1

    return {
        "switch": lax.switch(index, [jnp.negative, jnp.flip, lambda x: x.at[0].set(1)], x),
        "shared test": lax.cond(count > 2, jnp.abs, jnp.flip, x),
        "known test": lax.cond(False, jnp.abs, jnp.flip, x),
        "scans": [lax.scan(accumulate, x[0], x, reverse=flag) for flag in (False, True)],
        "no iterations": lax.scan(accumulate, x[0], x[:0]),
        "rotations": [lax.fori_loop(0, n, rotate, (x[0], x[1], x[2])) for n in (index % 7, count)],
        "batched while": [jax.vmap(grown)(x), jax.vmap(jax.vmap(grown))(x)],
        "inner bw.vmap": bw.vmap(lambda row, n: row * n, (0, None))(x, count),
        "platform": lax.platform_dependent(x, tpu=jnp.flip, default=jnp.negative),
    }


@jax.custom_vjp
def clipped_gradient(x):
    return x * 2


clipped_gradient.defvjp(lambda x: (x * 2, None), lambda _, g: (jnp.clip(g, -1, 1),))


@case(sample(3, 3) / 8, sample(3) / 8, rtol=1e-5, atol=1e-6)
def calls_and_gradients(weights, x):
    def loss(weights):
        hidden = jax.checkpoint(lambda w: checkpoint_name(jnp.tanh(w @ x), "hidden"))(weights)
        return jax.nn.logsumexp(clipped_gradient(weights @ jax.nn.relu(hidden)))

    def product(x):
        return lax.scan(lambda total, y: (jnp.sin(total * y) * jnp.cos(x[0]), None), 1.0, x)[0]

    return {
        "loss": [
            loss(weights),
            jax.grad(loss)(weights),
            jax.value_and_grad(jax.checkpoint(product))(x),
        ],
        "root": lax.custom_root(
            lambda y: y - x[0], 0.0, lambda f, y: -f(y), lambda g, y: y / g(1.0)
        ),
        "wrapped": [lax.composite(jnp.sin, "a.b")(x), jax.custom_batching.sequential_vmap(abs)(x)],
    }


@case(sample(3) / 8, rtol=1e-5, atol=1e-6)
def gradients_of_branches(x):
    """A branch leaves uninitialised the residuals that only another branch needs."""

    def one(y):
        return lax.cond(y > 0, jnp.sin, lambda v: v, y)

    def several(x):
        def step(total, y):
            return lax.switch((8 * y).astype(int), [jnp.tanh, one, jnp.exp], total * y), None

        return lax.scan(step, x[0], x)[0]

    saving = jax.checkpoint(lambda x: jnp.sin(x @ x), policy=jax.checkpoint_policies.dots_saveable)
    slope = jax.grad(one)
    return slope(x[0]), jax.grad(slope)(x[0]), jax.grad(several)(x), jax.grad(saving)(x)


@case(sample(40), sample(40)[::-1], sample(dtype="int32"), sample(40)[0], shared=(3,))
def reused_buffers(x, y, n, table):
    """Each array here dies at an update, in some lanes or at some point, and is read in others."""

    def bump(z):
        return z.at[n].add(1)

    def from_itself(z):
        return z.at[jnp.arange(40)].set(z[::-1] + 1)

    def step(i, pair):
        return lax.cond(i % 2 == n % 2, lambda a, b: (b, bump(a)), lambda a, b: (a, a), *pair)

    start, common = x + 3, table * 2
    return {
        "old and new": [bump(x + 1) - (x + 1), bump(x + 2)[::-1] * (x + 2)[::-1]],
        "from itself": from_itself(jnp.cumsum(y)),
        "by each branch": lax.switch(n % 3, [bump, from_itself, lambda z: z], jnp.cumsum(x)),
        "shared": lax.cond(n > 2, lambda z: z.at[0].set(9) + y, lambda z: z * y, common),
        "swapped": lax.fori_loop(0, n, step, (x * 2, y * 2)),
        "reversed": lax.fori_loop(0, 3, lambda i, pair: (pair[1], pair[0][::-1]), (x, y)),
        "captured": lax.fori_loop(0, 3, lambda i, z: z.at[i + 1].add(start[i]), start),
        "twice": lax.fori_loop(0, n, lambda i, pair: (bump(pair[0]), -pair[1]), (y + 5, y + 5)),
    }
