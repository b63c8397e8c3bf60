"""Rules for the samplers that JAX has as primitives. They spend their keys as it does."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.table import Call, rule

_REJECTION_FROM = 10


def _marsaglia_tsang(key: Array, centre: Array) -> Array:
    """A Gamma(centre + 1/3) draw over `centre`."""
    dtype, spread = centre.dtype, (1 / 3) / jnp.sqrt(centre)

    def positive_root(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, used = jax.random.split(loop[0])
        normal = jax.random.normal(used, (), dtype)
        return key, normal, 1 + normal * spread

    def propose(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, normal_key, uniform_key = jax.random.split(loop[0], 3)
        first = positive_root((normal_key, centre, centre))
        _, normal, root = lax.while_loop(lambda inner: inner[2] <= 0, positive_root, first)
        square, cube = normal * normal, root * root * root
        uniform = jax.random.uniform(uniform_key, (), dtype)
        past_squeeze = uniform >= 1 - 0.0331 * (square * square)
        past_density = jnp.log(uniform) >= square / 2 + centre * (1 - cube + jnp.log(cube))
        return key, cube, past_squeeze & past_density

    return lax.while_loop(lambda loop: loop[2], propose, (key, centre, jnp.array(True)))[1]


@rule("random_gamma")
def _gamma(call: Call) -> list[Value]:
    def one(item: tuple[Array, Array]) -> Array:
        """Below shape 1, a draw at shape + 1 times a uniform to the power 1/shape."""
        (key, uniform_key), shape = jax.random.split(item[0]), item[1]
        centre = jnp.where(shape >= 1, shape, shape + 1) - 1 / 3
        cube = _marsaglia_tsang(key, centre)

        def log_factor() -> Array:
            logged = jnp.log1p(-jax.random.uniform(uniform_key, (), shape.dtype))
            return jnp.where(logged == 0, 0, logged * (1 / shape))

        boost = lax.cond(shape >= 1, lambda: jnp.zeros_like(shape), log_factor)
        if call.params["log_space"]:
            return jnp.log(centre) + jnp.log(cube) + boost
        return centre * cube * jnp.exp(boost)

    def draws(keys: Array, shapes: Array) -> Array:
        if not shapes.size:
            return shapes
        each = jax.vmap(lambda key: jax.random.split(key, shapes.size // keys.size))(keys.ravel())
        return lax.map(one, (each.ravel(), shapes.ravel())).reshape(shapes.shape)

    return call.expand(draws)


def _count_arrivals(key: Array, rates: Array) -> Array:
    """Knuth's method for small rates: how many uniforms have a product above exp(−rate)."""

    def draw(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (key, used), counts, logged = jax.random.split(loop[0]), loop[1], loop[2]
        uniform = jax.random.uniform(used, rates.shape, rates.dtype)
        return key, counts + (logged > -rates), logged + jnp.log(uniform)

    first = key, jnp.full_like(rates, -1), jnp.zeros_like(rates)
    return lax.while_loop(lambda loop: (loop[2] > -rates).any(), draw, first)[1]


def _transformed_rejection(key: Array, rates: Array, wanted: Array) -> Array:
    """W. Hörmann, "The transformed rejection method for generating Poisson random variables"."""
    b = 0.931 + 2.53 * jnp.sqrt(rates)
    a = -0.059 + 0.02483 * b

    def propose(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, *used = jax.random.split(loop[0], 3)
        u, v = (jax.random.uniform(each, rates.shape, rates.dtype) for each in used)
        edge = 0.5 - jnp.abs(u - 0.5)
        count = jnp.floor((2 * a / edge + b) * (u - 0.5) + rates + 0.43)
        height = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        fits = height <= -rates + count * jnp.log(rates) - lax.lgamma(count + 1)
        fits &= (count >= 0) & ((edge >= 0.013) | (v <= edge))
        fits |= (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        return key, jnp.where(loop[2], count, loop[1]), loop[2] & ~fits

    return lax.while_loop(lambda loop: loop[2].any(), propose, (key, rates, wanted))[1]


@rule("random_poisson")
def _poisson(call: Call) -> list[Value]:
    def draws(key: Array, rates: Array) -> Array:
        large = jnp.isfinite(rates) & (rates >= _REJECTION_FROM)
        few = _count_arrivals(key, jnp.where(rates < _REJECTION_FROM, rates, 0))
        counts = jnp.where(large, _transformed_rejection(key, rates, large), few)
        return jnp.where(rates == 0, 0, counts).astype(call.dtype)

    for _ in call.inputs[0].shape:
        draws = jax.vmap(draws)
    return call.expand(draws)
