"""Each arm's code, which multiplies an encoded row to give the arm's context."""

from typing import Literal

import numpy as np

from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_CONTEXT_SIZE, MAX_DIM

Coding = Literal["contrast", "block"]


def simplex(arms: int) -> np.ndarray:
    """`[arms, arms − 1]` unit vectors that are equally far apart and sum to zero.

    >>> simplex(2).tolist()
    [[-1.0], [1.0]]
    """
    arm, axis = np.arange(arms)[:, None], np.arange(1, arms)
    helmert = np.where(arm == axis, axis, -1.0 * (arm < axis))
    return helmert * np.sqrt(arms / ((arms - 1) * axis * (axis + 1.0)))


def arm_codes(arms: int, coding: Coding, components: int) -> np.ndarray:
    """Each arm's code. Its context is the Kronecker product of that and an encoded row."""
    width = arms - 1 if coding == "contrast" else arms
    check_context_size(arms, width, components)
    return (simplex(arms) if coding == "contrast" else np.eye(arms)).astype(np.float32)


def check_context_size(arms: int, width: int, components: int) -> None:
    largest = min(MAX_DIM, MAX_CONTEXT_SIZE // arms)
    if width * components > largest:
        fix = (
            f"set components = {largest // width} or fewer"
            if width <= largest
            else "use fewer arms"
        )
        raise InputError(
            f"{arms:,} arms and {components:,} features give contexts of length "
            f"{width * components:,}; the limit is {largest:,}: {fix}"
        )
