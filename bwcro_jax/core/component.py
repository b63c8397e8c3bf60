"""The frozen, pytree-registered dataclass that policies and environments are made of."""

import copy
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

import jax
import numpy as np
from annotated_types import Ge, Interval

from bwcro_jax.limits import MAX_HORIZON, MIN_POSITIVE

AnyComponent = TypeVar("AnyComponent", bound="Component")
Tree = TypeVar("Tree")  # a pytree that comes back with the same structure

# A sweep checks these ranges on the host; inside `step` the values are traced scalars.
Finite = float
Positive = Annotated[float, Ge(MIN_POSITIVE)]
NonNegative = Annotated[float, Ge(0)]
Probability = Annotated[float, Interval(ge=0, le=1)]
Count = Annotated[int, Interval(ge=0, le=MAX_HORIZON)]

# Not a field, but a policy holds it during `learn`, and must keep it through a jitted `update`.
_FEEDBACK = "_feedback"


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as part of the compiled program, such as a number that sets a shape.

    Each value compiles once. Fields annotated `str`, `bool` or `Literal`, with or without
    `| None`, are static already.

    >>> import bwcro_jax as bw
    >>> class Windowed(bw.Policy):
    ...     window: int = bw.static(10)
    ...     bonus: float = 2.0
    >>> jax.tree.leaves(Windowed())
    [2.0]
    """
    return dataclasses.field(default=default, metadata={"static": True})


def _is_switch(annotation: object) -> bool:
    """Whether it is `str`, `bool` or a `Literal`, or a union of those with None."""
    if isinstance(annotation, str):  # postponed annotations
        words = set(re.findall(r"\w+", re.sub(r"Literal\[.*?\]", "str", annotation)))
        return words - {"None", "Optional", "Union", "typing"} in (
            {"str"},
            {"bool"},
            {"str", "bool"},
        )
    if get_origin(annotation) in (Union, UnionType):
        return all(member is NoneType or _is_switch(member) for member in get_args(annotation))
    return annotation in (str, bool) or get_origin(annotation) is Literal


def is_static(field: dataclasses.Field[Any]) -> bool:
    """Whether a field is compiled in, as opposed to traced."""
    return _is_switch(field.type) or bool(field.metadata.get("static"))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Component:
    """Subclasses become frozen dataclasses whose numbers are pytree leaves."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))


_HOLDS_NO_FUNCTION = int | float | None | np.ndarray | Component  # or stores its own


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Constant:
    """Carries through `jit` a Python bool, so that a branch on it compiles away, or a function."""

    value: Any

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self.value(*arguments, **keywords)


def stored(tree: Tree) -> Tree:
    """With each function, such as a model's activation, moved from the leaves to the structure."""
    if isinstance(tree, _HOLDS_NO_FUNCTION):
        return tree
    return jax.tree.map(lambda x: Constant(x) if callable(x) else x, tree)


def as_written(tree: Tree) -> Tree:
    """The inverse of `stored`."""
    if isinstance(tree, _HOLDS_NO_FUNCTION):
        return tree
    leaves, form = jax.tree.flatten(tree, lambda x: isinstance(x, Constant))
    return jax.tree.unflatten(form, (x.value if isinstance(x, Constant) else x for x in leaves))


# Looked up on first use, not when the class is made: one that is sent to a cluster's worker by
# value gets its fields only afterwards. That rules out `jax.tree_util.register_dataclass`.
@functools.cache
def _traced_and_static(cls: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    fields = dataclasses.fields(cls)
    return (
        tuple(field.name for field in fields if not is_static(field)),
        tuple(field.name for field in fields if is_static(field)),
    )


def _flatten(component: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    traced, fixed = _traced_and_static(component.__class__)
    if _FEEDBACK in vars(component):
        traced = (*traced, _FEEDBACK)
    children = [(jax.tree_util.GetAttrKey(x), stored(getattr(component, x))) for x in traced]
    return children, tuple(getattr(component, name) for name in fixed)


def _unflatten(cls: Any, fixed_values: tuple[Any, ...], children: Any) -> Any:
    traced, fixed = _traced_and_static(cls)
    traced = (*traced, _FEEDBACK)[: len(children)]
    component = object.__new__(cls)
    values = *map(as_written, children), *fixed_values
    vars(component).update(zip((*traced, *fixed), values, strict=True))
    return component


def with_fields(component: AnyComponent, **changes: Any) -> AnyComponent:
    """A copy with other values, which unlike `dataclasses.replace` runs no `__post_init__`."""
    changed = copy.copy(component)
    vars(changed).update(changes)
    return changed


def parts(component: Component) -> dict[str, Component]:
    """The fields that hold other components, such as a wrapper's `base`."""
    values = {field.name: getattr(component, field.name) for field in dataclasses.fields(component)}
    return {name: value for name, value in values.items() if isinstance(value, Component)}


def nested(component: Component) -> Iterator[Component]:
    """The component, then those inside it at any depth."""
    yield component
    for part in parts(component).values():
        yield from nested(part)


def overrides(component: Component, default: Callable[..., object]) -> bool:
    """Whether a component, or one inside it, replaces a default method such as `Env.load`.

    Only the host asks this, where it must know before it can call the method.
    """
    name = default.__name__
    return any(getattr(type(part), name, default) is not default for part in nested(component))
