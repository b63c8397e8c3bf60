"""Runs a policy one call at a time, on NumPy arrays that it updates in place.

A jitted call costs more in dispatch than most policies do in arithmetic, so native code is called
directly. A copy of a large state would cost more still, so a call that fails is undone by going
back to a checkpoint, and repeating the calls that were committed since.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from bwcro_jax import compiler
from bwcro_jax.agent import stepping
from bwcro_jax.agent.inputs import Label
from bwcro_jax.agent.stepping import RunnerConfig, RunnerState
from bwcro_jax.agent.tickets import AgentProgress, Purchase
from bwcro_jax.atomic import Change, commit
from bwcro_jax.compiler.codegen.memory import ALIGNMENT
from bwcro_jax.compiler.cpu import aligned_zeros
from bwcro_jax.compiler.rewriting import as_words, with_keys
from bwcro_jax.compiler.tiles import Engine, no_native_rule
from bwcro_jax.core import InputError
from bwcro_jax.engine.batch.devices import choose_devices
from bwcro_jax.engine.batch.job import Precision, cast, numerics
from bwcro_jax.engine.batch.kernels import Kernel, Traced, per_lane, traced_once
from bwcro_jax.engine.scope import Scope

Function = Callable[[RunnerConfig, RunnerState, Any], tuple[RunnerState, Array]]

_LOG_ENTRIES = 16, 256  # the fewest and the most between checkpoints


def _in_one_block(like: object) -> tuple[memoryview, Any]:
    """A block of bytes, and zeros like these arrays in it, each at the start of a cache line."""
    leaves, structure = jax.tree.flatten(like)
    lines = [-(-leaf.size * leaf.dtype.itemsize // ALIGNMENT) for leaf in leaves]
    *starts, size = ALIGNMENT * np.cumsum([0, *lines])
    block = aligned_zeros(size)
    arrays = (np.ndarray(x.shape, x.dtype, block, at) for x, at in zip(leaves, starts, strict=True))
    return block.data, jax.tree.unflatten(structure, arrays)


class CompiledCall:
    """A kernel on one memory, which `run` updates. Its inputs are `given`, which lie in `block`."""

    def __init__(
        self,
        kernel: compiler.CpuKernel | Kernel[Any],
        fixed: Sequence[np.ndarray],
        memory: Sequence[np.ndarray],
        like: tuple[Any, Any],
    ) -> None:
        self.on = functools.partial(CompiledCall, kernel, fixed, like=like)  # another memory
        self.block, (given, numbers) = _in_one_block(like)
        # A number is set through a view of its bytes, in half of NumPy's time.
        self.given, self.numbers = jax.tree.map(lambda x: x if x.ndim else x.data, (given, numbers))
        results = [array[None, ..., None] for array in (*memory, numbers)]  # of one lane
        varying = [*results[:-1], *jax.tree.leaves(given)]
        if isinstance(kernel, Kernel):
            resident = kernel.resident(list(fixed))

            def on_xla() -> None:
                list(map(np.copyto, results, jax.tree.leaves(kernel(resident, varying, count=1))))

            self.writes, self.run = True, on_xla
        else:
            region = kernel.program.region
            old, new = region.arguments[len(fixed) :], region.results[:-1]
            self.writes = any(map(operator.is_not, old, new))
            self.run = kernel.bind([*fixed, *varying], results)


class Runner:
    """Holds the arrays that compiled calls read: the config, the memory, and their inputs.

    A transaction is `recover`, any number of steps, and `commit`. The committed memory
    is `_checkpoint` after the first `_committed` calls of `_log`. Any further entry means that the
    working memory has gone past that. A log of more than `_room` entries has stopped recording.
    """

    def __init__(self, config: RunnerConfig, precision: Precision, engine: Engine) -> None:
        self.config: RunnerConfig = jax.tree.map(lambda x: cast(x, precision).copy(), config)
        self.precision, self._asked = precision, engine
        self._scope = Scope.of(config.policy, config.problem)
        late = config.problem.label_model.is_delayed
        self.like, inputs, self._feedback = self.checked_shapes(late)
        with numerics(precision):
            self._block, self._memory = _in_one_block(
                jax.eval_shape(as_words, jax.tree.leaves(self.like))
            )
        self._compile(inputs)
        self._checkpoint, self._committed = memoryview(bytearray(self._block)), 0
        self._log: list[tuple[CompiledCall, bytes]] = []
        # A checkpoint is due when the log is as large as the memory, so each costs about the same.
        entries = len(self._block) // max(len(self._act.block), len(self._learn.block))
        # On xla a replay could repeat a user's callbacks.
        self._room = int(np.clip(entries, *_LOG_ENTRIES)) if self.engine == "native" else 0
        self._new_checkpoint: list[Change] = [
            (operator.setitem, self._checkpoint, slice(None), self._block),
            (setattr, self, "_committed", 0),
            (operator.delitem, self._log, slice(None)),
        ]
        if self._run(self._call(stepping.start, None))[0]:
            raise InputError("`init` puts a NaN in the policy's state")
        commit(self._new_checkpoint)

    def checked_shapes(self, late: bool) -> tuple[Any, ...]:
        with numerics(self.precision), self._scope.entered():
            check = functools.partial(stepping.checked_blanks, late=late)
            return jax.eval_shape(check, self.config)

    def _compile(self, inputs: object) -> None:
        """`obstacle` is what keeps the steps off the native engine, unless xla was asked for."""
        work = (stepping.act, inputs), (stepping.learn, self._feedback)
        with numerics(self.precision):
            found = () if self._asked == "xla" else [self._traced(*pair).program for pair in work]
        self.obstacle = next((str(x) for x in found if isinstance(x, compiler.Unsupported)), None)
        if self.obstacle and self._asked == "native":
            raise no_native_rule(self.obstacle)
        self.engine = "xla" if self.obstacle or self._asked == "xla" else "native"
        self._act, self._learn = (self._call(*pair) for pair in work)

    def _traced(self, function: Function, given: object) -> Traced[Any]:
        like = self.config, per_lane(self.like), given
        return traced_once(self._scope, function, *like, updates=1)

    def _call(self, function: Function, given: object) -> CompiledCall:
        kernel: compiler.CpuKernel | Kernel[Any]
        with numerics(self.precision):
            traced = self._traced(function, given)
            if self.engine == "native" and isinstance(program := traced.program, compiler.Program):
                compile = functools.partial(compiler.CpuKernel, program, 1)
                kernel = traced.entry.compiled("native", ("agent", traced.signature), compile)
            else:
                kernel = traced.kernel("xla", choose_devices("auto")[0], 1, 1)
        fixed = jax.tree.leaves(self.config)
        return CompiledCall(kernel, fixed, self._memory, (given, traced.shapes[1]))

    def _run(self, call: CompiledCall) -> list[int]:
        if call.writes and len(self._log) <= self._room:
            self._log.append((call, call.block.tobytes()))
        call.run()
        return call.numbers.tolist()

    def commit(self, changes: list[Change]) -> None:
        """Commit the working memory together with these changes, to which it adds its own."""
        if (calls := len(self._log)) > self._room:
            changes += self._new_checkpoint
        elif calls != self._committed:
            changes.append((setattr, self, "_committed", calls))
        commit(changes)

    def _committed_memory(self) -> list[np.ndarray]:
        """It leaves the working memory alone: a signal handler may ask in the middle of a call."""
        if len(self._log) == self._committed:
            return self._memory
        block, memory = _in_one_block(self._memory)
        block[:] = self._checkpoint
        moved = functools.cache(lambda call: call.on(memory))
        for call, inputs in self._log[: self._committed]:
            moved(call).block[:] = inputs
            moved(call).run()
        return memory

    def recover(self) -> None:
        """Drop an unfinished transaction. If this is interrupted too, it can be done again."""
        if len(self._log) > self._committed:
            self.__setstate__(self._committed_memory())

    def __reduce__(self) -> tuple[object, ...]:
        """A copy gets arrays of its own, and calls that point to them."""
        return Runner, (self.config, self.precision, self._asked), self._committed_memory()

    def __setstate__(self, memory: list[np.ndarray]) -> None:
        list(map(np.copyto, self._memory, memory))
        commit(self._new_checkpoint)

    @property
    def state(self) -> Any:
        """A copy of the policy's state after the last call that finished."""
        return self._state_in(self._committed_memory())

    @property
    def working_state(self) -> Any:
        """A copy of the state that the next step would start from."""
        return self._state_in(self._memory)

    @working_state.setter
    def working_state(self, state: object) -> None:
        self._log += [(self._act, b"")] * (self._room + 1)  # no replay could repeat this
        list(map(np.copyto, self._memory[:-1], jax.tree.leaves(as_words(state))))

    def _state_in(self, memory: list[np.ndarray]) -> Any:
        arrays = jax.tree.unflatten(jax.tree.structure(self.like), map(np.copy, memory))
        return with_keys(arrays.state, self.like.state)

    def act(self, progress: AgentProgress, contexts: np.ndarray | None) -> tuple[int, int]:
        """The next step: its action, and its source or 0."""
        inputs, t = self._act.given, progress.steps + 1
        inputs.t[()] = t
        if contexts is not None:
            inputs.contexts[...] = contexts
        if pending := inputs.pending:
            pending.counts[...] = progress.outstanding
            if orders := pending.orders:
                orders.left[()], orders.size[()] = progress.orders
        has_nan, action, source = self._run(self._act)
        sources, arms = progress.outstanding.shape
        if has_nan:
            raise InputError(f"step {t} would put a NaN in the policy's state")
        if not 0 <= action < arms:
            cause = ", as `obs.argmax` does if a score is NaN" if action == -1 else ""
            raise InputError(
                f"the policy plays arm {action}{cause}, but the arms are 0 to {arms - 1}"
            )
        if not 0 <= source <= sources:
            raise InputError(f"the policy buys from source {source}, but there are {sources}")
        return action, source

    def played(self, action: int) -> np.ndarray:
        """`[dim]`, an arm's context on the last step."""
        return self._act.given.contexts[action].copy()

    def learn(self, purchase: Purchase, label: Label, age: int) -> None:
        call = self._learn
        if purchase.context is not None:
            call.given.context[...] = purchase.context
        elif self.config.problem.dim:
            call = self._call(stepping.update, self._feedback)
        feedback = call.given
        feedback.action[()], feedback.source[()] = purchase.action, purchase.source
        feedback.reward[()], feedback.age[()] = label.reward, age
        if feedback.rewards is not None:
            feedback.rewards[...] = label.rewards
        if feedback.item is not None:
            feedback.item[()] = purchase.item
        if self._run(call)[0]:
            raise InputError(f"reward = {label.reward} would put a NaN in the policy's state")
