"""Grid axes: finding them in a component, naming them, and replacing each with its values."""

import dataclasses
import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np

from bwcro_jax.core import Component, InputError
from bwcro_jax.core.component import AnyComponent, Tree, stored, with_fields

# Names that a result or its tables use, which an axis therefore cannot.
RESERVED = (
    "policy trial point step horizon cost trials se low high "
    "regret action_regret labels reward ended_on_best final_arm arm_name spent steps events"
).split()

Scalar = int | float | bool | str
Point = Mapping[str, int]  # a position along each dimension
KeyPath = tuple[str, ...]  # the keys that lead to a value, such as ("policy", "base", "delta")

# In a batch each trial has a copy of its entry. Copies of a larger one would overflow the cache.
_MAX_BATCHED_BYTES = 2**14


@dataclasses.dataclass(frozen=True, eq=False)
class Each:
    """A grid axis whose entries are whole values: numbers, arrays or pytrees.

    Axes with one `name` move together, along one dimension of that name. Its coordinate counts
    from 0, as does that of an axis whose entries are not numbers or words.

    >>> import bwcro_jax as bw
    >>> a, b = bw.Each([1, 2, 9], name="prior"), bw.Each([1, 8, 1], name="prior")
    >>> voi = bw.policies.VoI(prior_a=a, prior_b=b)
    >>> env = bw.envs.Bernoulli(means=bw.Each([[0.4, 0.6], [0.1, 0.2]]))
    >>> dict(bw.run(env=env, policies=voi, horizon=100, cost=1, trials=5).regret.sizes)
    {'policy': 1, 'means': 2, 'prior': 3, 'trial': 5}
    """

    values: Any
    name: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """A placeholder in a field for the values that a sweep gives it.

    Attributes:
        name: of the coordinate that holds its values, if they are scalars.
        static: whether its key is compiled in.
        shared: the dimension on which it moves together with others, if `Each` named one.
    """

    name: str
    values: tuple[Any, ...]
    static: bool = False
    shared: str | None = None

    @property
    def dim(self) -> str:
        return self.shared or self.name

    @functools.cached_property
    def is_scalar(self) -> bool:
        """Whether its values can be a coordinate."""
        return len(set(map(type, self.values))) == 1 and isinstance(self.values[0], Scalar)

    @property
    def coordinate(self) -> list[Scalar]:
        """Of its dimension."""
        return list(self.values if self.is_scalar and not self.shared else range(len(self.values)))

    @functools.cached_property
    def flattened(self) -> list[tuple[list[Any], Hashable]]:
        """Each entry's leaves, with its arrays on the host, and its structure."""
        return [
            ([np.asarray(x) if hasattr(x, "dtype") else x for x in leaves], form)
            for leaves, form in map(jax.tree.flatten, self.values)
        ]

    @functools.cached_property
    def stacked(self) -> Any:
        """One entry's pytree with `[entries, ...]` arrays. None if they cannot share a batch."""
        if self.static:
            return None
        if self.is_scalar:
            return np.array(self.values)
        rows, forms = zip(*self.flattened, strict=True)
        if (
            len(set(forms)) > 1
            or sum(getattr(x, "nbytes", 0) for x in rows[0]) > _MAX_BATCHED_BYTES
        ):
            return None
        columns = list(zip(*rows, strict=True))
        if not columns or any(len(set(map(_compiled_in, column))) > 1 for column in columns):
            return None
        stacks = [column[0] if callable(column[0]) else np.array(column) for column in columns]
        return stored(jax.tree.unflatten(forms[0], stacks))

    def same_as(self, other: "Axis") -> bool:
        (ours, form), (theirs, other_form) = map(jax.tree.flatten, (self.values, other.values))
        alike = (self.shared, form) == (other.shared, other_form)
        return alike and all(map(np.array_equal, ours, theirs))


def _compiled_in(leaf: object) -> object:
    """What a program depends on."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    return leaf if callable(leaf) else type(leaf)


def make_axis(key: str, values: list[Any], static: bool, shared: str | None = None) -> Axis:
    if not values:
        raise InputError(f"{key} = []: a grid axis needs at least one value")
    axis, seen = Axis(key, tuple(values), static, shared), set()
    for value in axis.coordinate:
        if value in seen:
            raise InputError(f"{key} lists {value!r} twice")
        seen.add(value)
    return axis


def _children(value: object) -> Mapping[str, object]:
    """A component's fields, or the entries of `Labels.sources`."""
    if isinstance(value, Component):
        return vars(value)
    return value if isinstance(value, OrderedDict) else {}


def axes_with_path(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Axis]]:
    if isinstance(value, Axis):
        yield path, value
    for key, item in _children(value).items():
        yield from axes_with_path(item, (*path, key))


def find_axes(*values: object) -> list[Axis]:
    return [axis for value in values for _, axis in axes_with_path(value)]


def without_axes(value: Tree) -> Tree:
    """Return `value`, or raise `InputError` if it holds an axis."""
    for axis in find_axes(value):
        raise InputError(f"{axis.name} is a list, but only a sweep has grid axes; give one value")
    return value


def _with_children(value: Tree, changes: Mapping[str, object]) -> Tree:
    if changes and isinstance(value, Component):
        return with_fields(value, **changes)
    return cast(Tree, OrderedDict(_children(value)) | dict(changes)) if changes else value


def value_at(value: Any, path: Sequence[str]) -> Any:
    return value_at(_children(value)[path[0]], path[1:]) if path else value


def with_value(value: Any, path: Sequence[str], new: object) -> Any:
    """A copy with `new` at the end of these keys."""
    if not path:
        return new
    return _with_children(value, {path[0]: with_value(_children(value)[path[0]], path[1:], new)})


def _map_axes(value: Tree, replace: Callable[[Axis], Any]) -> Tree:
    """Replace each axis: a component's own first, then those of the components inside it."""
    if isinstance(value, Axis):
        return replace(value)
    children = _children(value)
    changes = {key: replace(item) for key, item in children.items() if isinstance(item, Axis)}
    changes |= {key: _map_axes(item, replace) for key, item in children.items() if _children(item)}
    return _with_children(value, changes)


def prefix_axes(component: AnyComponent, stem: str) -> AnyComponent:
    return _map_axes(component, lambda axis: dataclasses.replace(axis, name=f"{stem}_{axis.name}"))


def bind_axes(component: Any, point: Point) -> Any:
    """The component, or a bare axis, with the point's value in place of each axis."""
    return _map_axes(component, lambda axis: axis.values[point[axis.dim]])


def grid_points(axes: list[Axis]) -> Iterator[Point]:
    sizes = {axis.dim: len(axis.values) for axis in axes}
    for positions in itertools.product(*map(range, sizes.values())):
        yield dict(zip(sizes, positions, strict=True))


def shared_dims(axes: list[Axis], reserved: set[str]) -> set[str]:
    """The dimensions that `Each` has named. The axes along one must be equally long."""
    first: dict[str, Axis] = {}
    for axis in (axis for axis in axes if axis.shared):
        if axis.dim in reserved:
            raise InputError(
                f"the result has another use for the name {axis.dim!r}; rename the axis"
            )
        if len((other := first.setdefault(axis.dim, axis)).values) != len(axis.values):
            raise InputError(
                f"{other.name} has {len(other.values):,} entries and {axis.name} has "
                f"{len(axis.values):,}, but they move together along {axis.dim!r}"
            )
    return set(first)


def name_axes(components: Mapping[str, Tree], prefix: str, taken: set[str]) -> dict[str, Tree]:
    """Give each axis a name of its own, and add those names to `taken`.

    An axis is named after its key, with `prefix` in front if that is taken. Components that list
    the same values for a key share its axis, and another list gets a suffix, as in `delta_2`.
    """
    named: dict[str, Axis] = {}
    used: set[str] = set()

    def rename(axis: Axis) -> Axis:
        stem = f"{prefix}_{axis.name}" if axis.name in taken else axis.name
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        free = (name for name in names if name not in used and name not in taken)
        name = next(n for n in free if named.setdefault(n, axis) is axis or axis.same_as(named[n]))
        used.add(name)
        return dataclasses.replace(axis, name=name)

    renamed = {}
    for key, component in components.items():
        used.clear()
        renamed[key] = _map_axes(component, rename)
    taken.update(named)
    return renamed
