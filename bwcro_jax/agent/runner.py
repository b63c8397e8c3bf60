"""Runs a policy one call at a time, on NumPy arrays that stay in place.

A jitted call costs more in dispatch than most policies do in arithmetic. Native code is called
directly, reads the arrays where they are, and writes only those that the policy changes. A call
that fails changes nothing.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bwcro_jax import compiler
from bwcro_jax.agent import stepping
from bwcro_jax.agent.inputs import Label
from bwcro_jax.agent.stepping import RunnerConfig, RunnerState
from bwcro_jax.agent.tickets import AgentProgress, Purchase
from bwcro_jax.atomic import Change, commit
from bwcro_jax.compiler.fingerprint import bytes_of
from bwcro_jax.compiler.rewriting import as_words, with_keys
from bwcro_jax.compiler.tiles import Engine, no_native_rule
from bwcro_jax.core import InputError
from bwcro_jax.engine.batch.devices import choose_devices
from bwcro_jax.engine.batch.job import Precision, cast, numerics
from bwcro_jax.engine.batch.kernels import Traced, traced_once
from bwcro_jax.engine.scope import Scope

Function = Callable[[RunnerConfig, RunnerState, Any], tuple[RunnerState, Array]]


class InPlaceKernel(NamedTuple):
    """Machine code that gives the memory's arrays at the `changed` places, then the integers."""

    kernel: compiler.CpuKernel
    changed: list[int]


def _native(traced: Traced[Any], fixed: int) -> InPlaceKernel:
    """The memory follows `fixed` arrays of the config."""
    if isinstance(lowered := traced.program, compiler.Unsupported):
        raise lowered

    def compiled() -> InPlaceKernel:
        old, (*new, numbers) = lowered.region.arguments[fixed:], lowered.region.results
        changed = [place for place, value in enumerate(new) if value is not old[place]]
        region = dataclasses.replace(lowered.region, results=[*(new[x] for x in changed), numbers])
        return InPlaceKernel(
            compiler.CpuKernel(dataclasses.replace(lowered, region=region), 1), changed
        )

    return traced.entry.compiled("native", ("in place", fixed), compiled)


class CompiledCall:
    """A program on one agent's arrays. `run` alters nothing: `changes` keep what it found.

    Make it under `numerics`.
    """

    def __init__(
        self,
        traced: Traced[Any],
        engine: str,
        config: RunnerConfig,
        memory: Sequence[np.ndarray],
        given: object,
    ) -> None:
        fixed, varying = jax.tree.leaves(config), [*memory, *jax.tree.leaves(given)]
        native = None if engine == "xla" else _native(traced, len(fixed))
        old = list(memory) if native is None else [memory[x] for x in native.changed]
        new = list(map(np.zeros_like, old))
        # As views of bytes, which copy in half of NumPy's time.
        self.changes: list[Change] = [
            (operator.setitem, bytes_of(kept), slice(None), bytes_of(found))
            for kept, found in zip(old, new, strict=True)
        ]
        self._numbers = np.zeros(list[Any](traced.entry.jaxpr.out_avals)[-1].shape, np.int32)
        results = [array[None, ..., None] for array in (*new, self._numbers)]  # of one lane
        if native is None:
            self._fill = _on_xla(traced, fixed, varying, results)
        else:
            self._fill = native.kernel.bind([*fixed, *varying], results)

    def run(self) -> list[int]:
        self._fill()
        return self._numbers.tolist()


def _on_xla(
    traced: Traced[Any],
    fixed: Sequence[np.ndarray],
    varying: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
) -> Callable[[], None]:
    kernel = traced.kernel("xla", choose_devices("auto")[0], 1, 1)
    resident = kernel.resident(list(fixed))

    def fill() -> None:
        values = jax.tree.leaves(kernel(resident, varying, count=1))
        for result, value in zip(results, values, strict=True):
            result[...] = value

    return fill


class Runner:
    """Holds the arrays that compiled calls read: the config, the memory, and their inputs.

    A call of many steps is a transaction: it works on the memory while `_checkpoint` holds the last
    committed one. If it fails or is interrupted, the next call `recover`s that.
    """

    def __init__(
        self, config: RunnerConfig, precision: Precision, engine: Engine, late: bool
    ) -> None:
        self.config: RunnerConfig = jax.tree.map(lambda x: cast(x, precision).copy(), config)
        self.precision, self._asked, self._late = precision, engine, late
        self._scope = Scope.of(config.policy, config.problem)
        self._like, inputs, feedback = self.checked_shapes(late)
        with numerics(precision):
            blanks = jax.eval_shape(as_words, (jax.tree.leaves(self._like), inputs, feedback))
        arrays = jax.tree.map(lambda blank: np.zeros(blank.shape, blank.dtype), blanks)
        self._memory, self._inputs, self._feedback = arrays
        self._checkpoint: list[np.ndarray] | None = None
        self._compile()
        if self._start.run()[0]:
            raise InputError("`init` puts a NaN in the policy's state")
        commit(self._start.changes)

    def checked_shapes(self, late: bool) -> tuple[Any, ...]:
        with numerics(self.precision), self._scope.entered():
            check = functools.partial(stepping.checked_blanks, late=late)
            return jax.eval_shape(check, self.config)

    def _compile(self) -> None:
        """`obstacle` is what keeps the policy off the native engine, unless xla was asked for."""
        work = (
            (stepping.start, None),
            (stepping.act, self._inputs),
            (stepping.learn, self._feedback),
        )
        with numerics(self.precision):
            found = () if self._asked == "xla" else [self._traced(*pair).program for pair in work]
        self.obstacle = next((str(x) for x in found if isinstance(x, compiler.Unsupported)), None)
        if self.obstacle and self._asked == "native":
            raise no_native_rule(self.obstacle)
        self.engine = "xla" if self.obstacle or self._asked == "xla" else "native"
        self._start, self._act, self._learn = (self._call(*pair) for pair in work)

    def _traced(self, function: Function, given: object) -> Traced[Any]:
        return traced_once(self._scope, function, self.config, self._like, given)

    def _call(self, function: Function, given: object) -> CompiledCall:
        with numerics(self.precision):
            traced = self._traced(function, given)
            return CompiledCall(traced, self.engine, self.config, self._memory, given)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy gets arrays of its own, and calls that point to them."""
        arguments = self.config, self.precision, self._asked, self._late
        return Runner, arguments, self._checkpoint or self._memory

    def __setstate__(self, memory: list[np.ndarray]) -> None:
        list(map(np.copyto, self._memory, memory))

    @property
    def state(self) -> Any:
        """A copy of the policy's state after the last call that finished."""
        return self._state_in(self._checkpoint or self._memory)

    @property
    def working_state(self) -> Any:
        """A copy of the state that the next step would start from."""
        return self._state_in(self._memory)

    @working_state.setter
    def working_state(self, state: object) -> None:
        leaves = jax.tree.leaves(as_words(state))
        list(map(np.copyto, self._memory[:-1], leaves))

    def _state_in(self, memory: list[np.ndarray]) -> Any:
        arrays = jax.tree.unflatten(jax.tree.structure(self._like), map(np.copy, memory))
        return with_keys(arrays.state, self._like.state)

    def recover(self) -> None:
        """Drop an unfinished transaction. If this is interrupted too, it can be done again."""
        if self._checkpoint is not None:
            self.__setstate__(self._checkpoint)
            self._checkpoint = None

    def begin_transaction(self) -> Change:
        """Returns the change that commits the transaction."""
        self.recover()
        self._checkpoint = list(map(np.copy, self._memory))
        return setattr, self, "_checkpoint", None

    def act(
        self, progress: AgentProgress, contexts: np.ndarray | None
    ) -> tuple[int, int, list[Change]]:
        """The next step: its action, its source or 0, and its changes."""
        inputs, t = self._inputs, progress.steps + 1
        inputs.t[()] = t
        if contexts is not None:
            inputs.contexts[...] = contexts
        if pending := inputs.pending:
            pending.counts[...] = progress.outstanding
            if orders := pending.orders:
                orders.left[()], orders.size[()] = progress.orders
        has_nan, action, source = self._act.run()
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
        return action, source, self._act.changes

    def played(self, action: int) -> np.ndarray:
        """`[dim]`, an arm's context on the last step."""
        return self._inputs.contexts[action].copy()

    def learn(self, purchase: Purchase, label: Label, age: int) -> list[Change]:
        feedback, call = self._feedback, self._learn
        feedback.action[()], feedback.source[()] = purchase.action, purchase.source
        feedback.reward[()], feedback.age[()] = label.reward, age
        if feedback.rewards is not None:
            feedback.rewards[...] = label.rewards
        if feedback.item is not None:
            feedback.item[()] = purchase.item
        if purchase.context is not None:
            feedback.context[...] = purchase.context
        elif feedback.context.size:
            call = self._call(stepping.update, feedback)
        if call.run()[0]:
            raise InputError(f"reward = {label.reward} would put a NaN in the policy's state")
        return call.changes
