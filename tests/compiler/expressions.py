"""Random expressions of a wanted shape and dtype. Floats hold small integers, so all is exact."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_LARGEST_FLOAT = 50
_LARGEST_SIZE = 5000


def clamp_floats(x):
    if x.dtype.kind != "f":
        return x
    return lax.clamp(x.dtype.type(-_LARGEST_FLOAT), x, x.dtype.type(_LARGEST_FLOAT))


def convert(x, dtype):
    if x.dtype == dtype:
        return x
    if x.dtype.kind != "b" and (dtype.kind == "b" or (dtype.kind == "f" and x.dtype.kind != "f")):
        x = lax.rem(x, x.dtype.type(2 if dtype.kind == "b" else 23))
    if x.dtype.kind == "f" and dtype.kind == "u":
        x = lax.abs(x)
    return lax.convert_element_type(x, dtype)


def mix(x, y):
    """A value that shows a mistake in either."""
    if x.dtype.kind == "f":
        return lax.rem(x + y, x.dtype.type(_LARGEST_FLOAT))
    return x ^ y if x.dtype.kind == "b" else x + y


def numbers(generator, shape, dtype):
    low = 0 if dtype.kind in "ub" else -9
    return generator.integers(low, 2 if dtype.kind == "b" else 40, shape).astype(dtype)


class Expressions:
    """Builds on `values`, to which it adds some of its results so that they are used twice."""

    def __init__(self, random, values):
        self.random, self.values = random, values

    def make(self, shape, dtype, depth=2):
        forms = [self.binary, self.where, self.reduced, self.gathered, self.dot, self.random_bits]
        if shape:
            forms += [
                self.binary,
                self.rearranged,
                self.rearranged,
                self.concatenated,
                self.cumulative,
                self.outer,
            ]
        if depth <= 0 or not 0 < math.prod(shape) <= _LARGEST_SIZE or self.random.random() < 0.2:
            return self.leaf(shape, dtype)
        value = self.random.choice(forms)(shape, dtype, depth - 1)
        if self.random.random() < 0.4:
            self.values.append(value)
        return value

    def index(self, size, shape=()):
        """Mostly in range, and sometimes just outside it or far outside."""
        raw = self.make(shape, np.dtype("int32"), self.random.choice([0, 0, 1]))
        return raw if self.random.random() < 0.15 else lax.rem(raw, np.int32(size + 1))

    def leaf(self, shape, dtype):
        random = self.random
        if random.random() < 0.08:
            generator = np.random.default_rng(random.getrandbits(32))
            return jnp.asarray(numbers(generator, shape, dtype))
        fitting = [x for x in self.values if x.shape == shape]
        if fitting and random.random() < 0.8:
            return convert(random.choice(fitting), dtype)
        x, size = random.choice([x for x in self.values if x.size]), math.prod(shape)
        if x.size < size:
            x = lax.broadcast(x, (-(-size // x.size),))
        start = random.randint(0, x.size - size)
        return convert(lax.slice(x.ravel(), [start], [start + size]).reshape(shape), dtype)

    def binary(self, shape, dtype, depth):
        x, y = (self.make(shape, dtype, depth) for _ in range(2))
        functions = [mix, lax.max, lax.min]
        functions += {"b": [lax.bitwise_xor], "f": [lax.add, lax.sub, lax.mul]}.get(
            dtype.kind, [lax.sub, lax.mul, lax.div, lax.rem, lax.bitwise_xor, lax.shift_left]
        )
        return clamp_floats(self.random.choice(functions)(x, y))

    def where(self, shape, dtype, depth):
        test = self.make(self.random.choice([shape, ()]), np.dtype(bool), depth)
        return lax.select(test, self.make(shape, dtype, depth), self.make(shape, dtype, 0))

    def outer(self, shape, dtype, depth):
        def spread(axis):
            return lax.broadcast_in_dim(self.make((shape[axis],), dtype, depth), shape, [axis])

        iota = convert(lax.broadcasted_iota(np.int32, shape, 0), dtype)
        product = lax.bitwise_and if dtype.kind == "b" else lax.mul
        return clamp_floats(product(self.random.choice([spread(0), iota]), spread(len(shape) - 1)))

    def rearranged(self, shape, dtype, depth):
        axis = self.random.randrange(len(shape))
        match self.random.randrange(5):
            case 0:
                return self.make(shape[::-1], dtype, depth).T
            case 1:
                return lax.rev(self.make(shape, dtype, depth), [axis])
            case 2:
                return self.make(shape[::-1], dtype, depth).reshape(shape)
            case 3:
                longer = (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])
                return lax.slice_in_dim(self.make(longer, dtype, depth), 1, None, 2, axis)
        return jnp.roll(self.make(shape, dtype, depth), 1, axis)

    def concatenated(self, shape, dtype, depth):
        cut = self.random.randint(0, shape[0])
        first = self.make((cut, *shape[1:]), dtype, depth)
        if self.random.random() < 0.3:
            padding = [(shape[0] - cut, 0, 0), *[(0, 0, 0)] * (len(shape) - 1)]
            # JAX fails to transpose a `pad` in which only this has a derivative.
            return lax.pad(first, lax.stop_gradient(self.make((), dtype, 0)), padding)
        return lax.concatenate([first, self.make((shape[0] - cut, *shape[1:]), dtype, depth)], 0)

    def _with_one_more_axis(self, shape):
        """If it can, the shape of a value that there is."""
        options = [
            (x.shape, axis)
            for x in self.values
            for axis in range(x.ndim)
            if x.size and x.shape[:axis] + x.shape[axis + 1 :] == shape
        ]
        return self.random.choice(options or [((self.random.choice([2, 5]), *shape), 0)])

    def reduced(self, shape, dtype, depth):
        whole, axis = self._with_one_more_axis(shape)
        x = self.make(whole, dtype, depth)
        function = self.random.choice([jnp.sum, jnp.sum, jnp.max, jnp.min, jnp.argmax])
        return clamp_floats(convert(function(x, axis), dtype))

    def dot(self, shape, dtype, depth):
        inner = self.random.choice([1, 3, *(x.shape[0] for x in self.values if x.ndim)])
        kind = np.dtype("int32") if dtype.kind == "b" else dtype
        left = self.make((*shape[:1], inner), kind, depth)
        right = self.make((inner, *shape[1:]), kind, depth)
        return convert(clamp_floats(jnp.tensordot(left, right, 1)), dtype)

    def gathered(self, shape, dtype, depth):
        mode = self.random.choice(["clip", "fill"])
        if shape and self.random.random() < 0.4:
            x = self.random.choice([x for x in self.values if x.size]).ravel()
            return convert(x.at[self.index(x.size, shape)].get(mode=mode, fill_value=1), dtype)
        whole, axis = self._with_one_more_axis(shape)
        x = self.make(whole, dtype, depth)
        return lax.dynamic_index_in_dim(x, self.index(whole[axis]), axis, keepdims=False)

    def cumulative(self, shape, dtype, depth):
        x, axis = self.make(shape, dtype, depth), self.random.randrange(len(shape))
        function = self.random.choice([jnp.cumsum, jnp.cumsum, jnp.sort, jnp.argsort])
        return clamp_floats(convert(function(x, axis), dtype))

    def random_bits(self, shape, dtype, depth):
        if self.random.random() < 0.8:  # it is expensive to compile
            return self.binary(shape, dtype, depth)
        key = jax.random.key(self.make((), np.dtype("uint32"), depth))
        return convert(jax.random.bits(key, shape, np.uint32), dtype)
