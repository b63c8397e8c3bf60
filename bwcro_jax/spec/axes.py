"""Grid axes: finding them in a component, naming them, and giving each one value."""

import dataclasses
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import cast

from bwcro_jax.core import Component, InputError
from bwcro_jax.core.component import AnyComponent, Tree, with_fields
from bwcro_jax.spec.values import Axis, Scalar

# Names that a result or its tables use, which an axis therefore cannot.
RESERVED = (
    "policy trial point step horizon cost trials se low high "
    "regret action_regret labels reward ended_on_best final_arm arm_name spent steps events"
).split()

Point = Mapping[str, Scalar]  # a value for each of some axes, by name


def _inside(value: object) -> Mapping[str, object]:
    """A component's fields, or the sources of some labels."""
    if isinstance(value, Component):
        return vars(value)
    return value if isinstance(value, OrderedDict) else {}


def placed_axes(
    value: object, place: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Axis]]:
    """Each axis in a value, after the keys that lead to it."""
    if isinstance(value, Axis):
        yield place, value
    for key, item in _inside(value).items():
        yield from placed_axes(item, (*place, key))


def axes_in(*values: object) -> list[Axis]:
    return [axis for value in values for _, axis in placed_axes(value)]


def without_axes(component: AnyComponent) -> AnyComponent:
    for axis in axes_in(component):
        raise InputError(f"{axis.name} is a list, but only a sweep has grid axes; give one value")
    return component


def _map_axes(value: Tree, replace: Callable[[Axis], object]) -> Tree:
    """A component's own axes come before those of the components inside it."""
    inside = _inside(value)
    changes = {key: replace(item) for key, item in inside.items() if isinstance(item, Axis)}
    changes |= {key: _map_axes(item, replace) for key, item in inside.items() if _inside(item)}
    if changes and isinstance(value, Component):
        return with_fields(value, **changes)
    return cast(Tree, OrderedDict(inside) | changes) if changes else value


def prefixed(component: AnyComponent, stem: str) -> AnyComponent:
    return _map_axes(component, lambda axis: dataclasses.replace(axis, name=f"{stem}_{axis.name}"))


def bound(component: Tree, point: Point) -> Tree:
    """The component with one value in place of each axis."""
    return _map_axes(component, lambda axis: point[axis.name])


def points(axes: list[Axis]) -> Iterator[Point]:
    names = [axis.name for axis in axes]
    for values in itertools.product(*(axis.values for axis in axes)):
        yield dict(zip(names, values, strict=True))


class AxisNames:
    """An axis takes its key's name. Rivals that list the same values for a key share it."""

    def __init__(self, *reserved: str) -> None:
        self._taken = {*RESERVED, *reserved}

    def given_to(self, rivals: Mapping[str, Tree], prefix: str) -> dict[str, Tree]:
        """`prefix` goes before a key whose name is reserved, or went to an earlier call."""
        shared: dict[str, tuple[Scalar, ...]] = {}
        used: set[str] = set()

        def named(axis: Axis) -> Axis:
            stem = f"{prefix}_{axis.name}" if axis.name in self._taken else axis.name
            names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
            free = (name for name in names if name not in used and name not in self._taken)
            name = next(n for n in free if shared.setdefault(n, axis.values) == axis.values)
            used.add(name)
            return dataclasses.replace(axis, name=name)

        renamed = {}
        for key, component in rivals.items():
            used.clear()
            renamed[key] = _map_axes(component, named)
        self._taken.update(shared)
        return renamed
