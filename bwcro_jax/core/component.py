"""The frozen, pytree-registered dataclass that policies and environments are made of."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal, dataclass_transform, get_origin

import jax
from annotated_types import Ge, Gt, Interval

from bwcro_jax.limits import MAX_HORIZON, MIN_POSITIVE

# A sweep checks these ranges on the host; inside `step` the values are traced scalars.
Finite = float
Positive = Annotated[float, Gt(0), Ge(MIN_POSITIVE)]
NonNegative = Annotated[float, Ge(0)]
Probability = Annotated[float, Interval(ge=0, le=1)]
Count = Annotated[int, Interval(ge=0, le=MAX_HORIZON)]


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as part of the compiled program, such as a number that sets a shape.

    Each value compiles once. Fields annotated `str`, `bool` or `Literal` are static already.

    >>> import bwcro_jax as bw
    >>> class Windowed(bw.Policy):
    ...     window: int = bw.static(10)
    ...     bonus: float = 2.0
    >>> jax.tree.leaves(Windowed())
    [2.0]
    """
    return dataclasses.field(default=default, metadata={"static": True})


def is_static(field: dataclasses.Field[Any]) -> bool:
    """Whether a field is compiled in, as opposed to traced."""
    annotation = field.type
    if isinstance(annotation, str):  # postponed annotations
        is_switch = annotation in ("str", "bool") or annotation.startswith("Literal[")
    else:
        is_switch = annotation in (str, bool) or get_origin(annotation) is Literal
    return is_switch or bool(field.metadata.get("static"))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Component:
    """Subclasses become frozen dataclasses whose numbers are pytree leaves."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        fields = dataclasses.fields(cls)
        jax.tree_util.register_dataclass(
            cls,
            data_fields=[field.name for field in fields if not is_static(field)],
            meta_fields=[field.name for field in fields if is_static(field)],
        )
