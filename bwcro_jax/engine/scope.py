"""Makes each call, such as one sweep, trace a user's code as it stands at that moment.

JAX remembers a trace by the function's identity, so it misses a global that has changed since:
in the engine's jitted calls, in a user's own jitted helper, and in the body of any loop or branch.
A value of JAX's user context that was never used before finds none of those traces.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType

import jax

from bwcro_jax.compiler.cache import Made, Memo
from bwcro_jax.core.component import Component, parts

_context = jax.make_user_context(default_value=None)
_unused = itertools.count()


def _is_packages(member: object) -> bool:
    """Whether a class's member is data, or a function that the package defined."""
    function = getattr(member, "fget", getattr(member, "__func__", member))
    if isinstance(function, FunctionType):
        return function.__globals__.get("__name__", "").startswith("bwcro_jax.")
    return not callable(function)


def _is_built_in(component: Component) -> bool:
    """Whether it runs only the package's code: no subclass, and no method put in from outside."""
    owners = (
        cls for cls in type(component).__mro__ if cls.__module__ not in ("builtins", "typing")
    )
    return all(
        owner.__module__.startswith("bwcro_jax.")
        and all(_is_packages(x) for name, x in vars(owner).items() if not name.startswith("__"))
        for owner in owners
    ) and all(map(_is_built_in, parts(component).values()))


class Scope:
    """A time in which code does not change: one call for a user's, and for ever for `BUILT_IN`."""

    def __init__(self, *, lasting: bool = False) -> None:
        self._value, self._traced = None if lasting else next(_unused), Memo()

    @staticmethod
    def of(*components: Component | None) -> "Scope":
        given = (component for component in components if component is not None)
        return BUILT_IN if all(map(_is_built_in, given)) else Scope()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Whatever calls the components' methods does so in here."""
        with _context(self._value):
            yield

    def once(self, key: Hashable, trace: Callable[[], Made]) -> Made:
        """Within a scope, arguments of one structure and shape give one program."""
        return self._traced.get((key, jax.enable_x64.value), trace)


BUILT_IN = Scope(lasting=True)
