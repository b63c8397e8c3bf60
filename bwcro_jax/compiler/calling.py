"""Checks the arrays of a call against a program, since compiled code takes them on trust."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bwcro_jax.compiler.codegen.kernel import Program
from bwcro_jax.compiler.ir import DType, Shape, Value


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


def check_argument(array: Shaped, value: Value, lanes: Shape) -> None:
    if array.shape != (*value.shape, *lanes) or array.dtype != value.dtype:
        raise ValueError(
            f"expected {value.dtype}{[*value.shape, *lanes]}, not {array.dtype}{list(array.shape)}"
        )


def _check(array: np.ndarray, value: Value, lanes: Shape) -> None:
    check_argument(array, value, lanes)
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError("arrays must be contiguous and aligned")


def check_arrays(
    program: Program, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray], lanes: int
) -> None:
    for array, value, own in zip(
        arguments, program.region.arguments, program.per_trial, strict=True
    ):
        _check(array, value, (lanes,) if own else ())
    for array, value in zip(results, program.region.results, strict=True):
        _check(array, value, (lanes,))
        if not array.flags.writeable:
            raise ValueError("a result must be writeable")


def empty_results(program: Program, lanes: int) -> list[np.ndarray]:
    return [np.empty((*value.shape, lanes), value.dtype) for value in program.region.results]
