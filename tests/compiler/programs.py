"""Random programs: variables that are assigned, swapped and updated, in branches and loops.

That is the style in which a buffer is reused, changed in place, or written under a mask. The
programs of odd seeds also take derivatives of such statements.
"""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.compiler.expressions import Expressions, clamp_floats, convert, mix, numbers

TRIALS = 21
# On each side of the sizes at which loops are unrolled, arrays leave the stack, and lanes gather.
SHAPES = [(1,), (3,), (7,), (26,), (40,), (130,), (2, 3), (5, 5), (6, 7), (26, 2), (2, 3, 4), (0,)]
# For vectors within a trial: rows that are short, long, and no multiple of a vector.
WIDE_SHAPES = [(33,), (64,), (67,), (211,), (5, 81), (70, 3), (18, 19), (2, 3, 66), (65, 70)]
DTYPES = "int32 int32 int32 float32 float32 bool uint8 int8 int16 uint32".split()
WIDE_DTYPES = ["int64", "uint64", "float64"]
INT32 = np.dtype("int32")


class Block:
    """Statements over `variables`. Those at the `shared` positions are uniform across trials.

    `nesting` names the forms of statement that may hold others.
    """

    def __init__(self, random, variables, shared, nesting, extra=(), depth=0):
        self.random, self.variables, self.shared = random, list(variables), shared
        self.nesting, self.extra, self.depth = nesting, list(extra), depth

    def run(self, targets, statements):
        forms = [self.assign, self.update, self.update, self.update, self.swap]
        forms += [getattr(self, name) for name in self.nesting] * (self.depth < 3)
        for _ in range(statements):
            self.random.choice(forms)(self.random.choice(targets))

    def expressions(self, shared=False):
        if shared:
            return Expressions(self.random, [self.variables[i] for i in self.shared])
        return Expressions(self.random, [*self.variables, *self.extra])

    def _for(self, target):
        return self.expressions(target in self.shared and self.random.random() < 0.9)

    def _either(self):
        return self.expressions(self.random.random() < 0.3)

    def _set(self, target, value, source):
        """Now and then the old value, or a part of the new, is used by a later statement."""
        if self.random.random() < 0.3:
            self.extra.append(self.random.choice([self.variables[target], source.values[-1]]))
        self.variables[target] = value

    def assign(self, target):
        old, source = self.variables[target], self._for(target)
        new = source.make(old.shape, old.dtype, self.random.randint(0, 2))
        self._set(target, mix(old, new) if self.random.random() < 0.6 else new, source)

    def swap(self, target):
        old = self.variables[target]
        alike = [i for i, x in enumerate(self.variables) if jax.typeof(x) == jax.typeof(old)]
        other = self.random.choice(alike)
        self.variables[target] = self.variables[other]
        if self.random.random() < 0.7:
            self.variables[other] = old

    def update(self, target):
        old, source, random = self.variables[target], self._for(target), self.random
        if not old.shape or not old.size:
            return self.assign(target)
        if random.random() < 0.3:
            source.values = [old, *source.values[-1:], self.variables[0]]
        places = source if random.random() < 0.7 else self.expressions(shared=True)
        if random.random() < 0.3:
            block = tuple(random.choice([1, size, random.randint(1, size)]) for size in old.shape)
            starts = [places.index(size) for size in old.shape]
            new = lax.dynamic_update_slice(old, source.make(block, old.dtype, 1), starts)
            return self._set(target, new, source)
        many, axis = random.choice([(), (), (3,), old.shape[:1]]), random.randrange(old.ndim)
        where = (*[slice(None)] * axis, places.index(old.shape[axis], many))
        value = source.make((*old.shape[:axis], *many, *old.shape[axis + 1 :]), old.dtype, 1)
        if not many and random.random() < 0.4:  # of a slice, which may be the one that it replaces
            index = random.choice([where[-1], places.index(old.shape[axis])])
            value = mix(value, lax.dynamic_index_in_dim(old, index, axis, keepdims=False))
        method = random.choice(
            ["set", "set", "max", "min", *["add"] * 2 * (old.dtype.kind in "iu")]
        )
        if method in ("max", "min") and old.dtype.kind == "f":
            # Out of bounds, JAX's derivative is 0·∞, which XLA sometimes simplifies to 0.
            where = (*where[:-1], where[-1] % old.shape[axis])
        new = getattr(old.at[where], method)(value, mode=random.choice(["drop", "clip"]))
        return self._set(target, new, source)

    def _inner(self, target):
        """Some variables' positions, and a function that runs an inner block on their values."""
        count = len(self.variables)
        changed = sorted({target, *self.random.sample(range(count), self.random.randint(0, 4))})

        def body(values, *extra, statements=None, nesting=self.nesting):
            variables = list(self.variables)
            for position, value in zip(changed, values, strict=True):
                variables[position] = value
            outer = [self.variables[target]] if self.random.random() < 0.2 else []
            seen = [*self.extra, *outer, *extra]
            block = Block(self.random, variables, self.shared, nesting, seen, self.depth + 1)
            block.run(changed, self.random.randint(1, 3) if statements is None else statements)
            return [block.variables[position] for position in changed], block

        return changed, [self.variables[position] for position in changed], body

    def _finish(self, changed, values):
        for position, value in zip(changed, values, strict=True):
            self.variables[position] = value

    def branch(self, target):
        changed, values, body = self._inner(target)
        counts = [self.random.choice([0, 1, 1, 2]) for _ in range(self.random.choice([2, 2, 3]))]
        branches = [lambda values, n=n: body(values, statements=n)[0] for n in counts]
        index = lax.rem(lax.abs(self._either().make((), INT32, 1)), np.int32(len(counts)))
        self._finish(changed, lax.switch(index, branches, values))

    def loop(self, target):
        """An inactive lane must not run: the test is for equality, so an overshoot never ends."""
        changed, values, body = self._inner(target)
        trip_count = self._either().make((), INT32, 1) & np.int32(3)

        def predicate(carry):
            if self.random.random() < 0.7:
                return carry[0] != trip_count
            block = body(carry[1], statements=self.random.randint(0, 1))[1]
            return (carry[0] != trip_count) & (block.expressions().make((), INT32, 1) & 3 != 0)

        def step(carry):
            return carry[0] + np.int32(1), body(carry[1], carry[0])[0]

        self._finish(changed, lax.while_loop(predicate, step, (np.int32(0), values))[1])

    def scan(self, target):
        changed, values, body = self._inner(target)
        rows = self.random.choice([x for x in self.variables if x.ndim and len(x) <= 7] or [None])

        def step(carry, row):
            carry, block = body(carry, *([] if row is None else [row]))
            return carry, self.random.choice([x for x in block.variables if x.size < 50])

        length, reverse = 2 if rows is None else len(rows), self.random.random() < 0.3
        values, stacked = lax.scan(step, values, rows, length, reverse)
        self._finish(changed, values)
        self.extra.append(stacked)
        first = self.variables[1]
        self.variables[1] = mix(first, clamp_floats(convert(jnp.sum(stacked), first.dtype)))

    def derivative(self, _):
        """A JVP or a VJP of an inner block. It is rounded, so that all stays exact."""
        floats = [i for i, x in enumerate(self.variables) if x.dtype.kind == "f"]
        changed, values, body = self._inner(self.random.choice(floats))
        moving, back = [i for i in changed if i in floats], self.random.random() < 0.75
        # JAX has no reverse mode for a `while_loop`.
        nesting = ["branch", "scan", *(x for x in self.nesting if x != "loop" or not back)]

        def function(*inputs):
            given = dict(zip(changed, values, strict=True)) | dict(zip(moving, inputs, strict=True))
            block = body(given.values(), statements=self.random.randint(3, 5), nesting=nesting)[1]
            return [block.variables[i] for i in moving]

        if self.random.random() < 0.3:
            function = jax.checkpoint(function, policy=jax.checkpoint_policies.dots_saveable)
        inputs = [self.variables[i] for i in moving]
        seeds = [self.expressions().make(x.shape, x.dtype, 0) for x in inputs]
        derivatives = (
            jax.vjp(function, *inputs)[1](seeds) if back else jax.jvp(function, inputs, seeds)[1]
        )
        # Ties split a derivative into simple fractions, which this offset keeps off an integer.
        rounded = (clamp_floats(jnp.floor(2 * derivative + 0.4321)) for derivative in derivatives)
        self._finish(moving, list(map(mix, inputs, rounded)))


class Generated(NamedTuple):
    function: object
    arguments: list
    shared: list


def generated(seed, statements=6):
    """A function of one trial, and arguments. It has 64-bit types if JAX has them switched on."""
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    dtypes = choose.sample(DTYPES + WIDE_DTYPES * jax.config.jax_enable_x64, 2)
    shapes = choose.sample(SHAPES, 2)
    if seed % 13 % 2:
        shapes = [choose.choice(WIDE_SHAPES), choose.choice(WIDE_SHAPES + SHAPES)]
    kinds = [(shape, np.dtype(choose.choice(dtypes))) for shape in shapes]
    nesting = ["branch", "branch", "loop", "scan"]
    if seed % 2:
        kinds[0] = kinds[0][0], np.dtype("float64" if jax.config.jax_enable_x64 else "float32")
        nesting.append("derivative")
    types = [((), INT32), ((), INT32), *kinds, *choose.choices([*kinds, ((), kinds[0][1])], k=3)]
    shared = [0, *(i for i in range(2, len(types)) if choose.random() < 0.3)]
    arguments = [
        numbers(generator, shape if position in shared else (TRIALS, *shape), dtype)
        for position, (shape, dtype) in enumerate(types)
    ]
    for x in (x for position, x in enumerate(arguments) if position not in shared):
        x[1:4] = x[0]  # so that a whole vector sometimes takes one branch, or one index

    def function(*variables):
        block = Block(random.Random(seed), variables, shared, nesting)
        block.run(range(len(variables)), statements - 3 * (seed % 2))
        if seed % 2:
            block.derivative(None)
        return [x for x in block.variables + block.extra[-1:] if block.random.random() < 0.9]

    return Generated(jax.jit(function), arguments, shared)
