"""Reads what each answer is worth, for each true class."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bwcro_jax.data.frames import InMemory
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_ARMS, MAX_MAGNITUDE


def payoff_frame(given: InMemory) -> pd.DataFrame:
    """From a matrix, a frame or rows by class. Rows without names have a `RangeIndex`."""
    try:
        if isinstance(given, Mapping):
            frame = pd.DataFrame(list(given.values()), index=pd.Index(list(map(str, given))))
        else:
            frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame(np.asarray(given))
        frame = frame.astype(float)
    except (TypeError, ValueError):
        raise InputError(
            "payoffs must be a matrix of numbers, with a row for each class and a column for each "
            "answer"
        ) from None
    return frame if isinstance(frame.index, pd.RangeIndex) else frame.rename(index=str)


def read_payoffs(frame: pd.DataFrame, classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """`[classes, answers]` from a `payoff_frame`, and the answers' names.

    Named rows, and columns that are named after classes, are put in the order of `classes`.
    """
    shape = f"a row for each class, in the order {list(classes[:20])}, and a column for each answer"
    if not isinstance(frame.index, pd.RangeIndex):
        if set(frame.index) != set(classes):
            raise InputError(f"payoffs names the rows {list(frame.index[:20])}, but needs {shape}")
        frame = frame.loc[list(classes)]
    if len(frame) != len(classes) or not 2 <= frame.shape[1] <= MAX_ARMS:
        hint = ". To add a class that has not occurred, name the rows" * (len(frame) > len(classes))
        raise InputError(f"payoffs has shape {frame.shape}, but needs {shape}{hint}")
    if isinstance(frame.columns, pd.RangeIndex):
        answers = [classes[at] if at < len(classes) else f"answer {at}" for at in frame.columns]
        if len(answers) < len(classes):
            answers = [f"answer {at}" for at in frame.columns]
    else:
        places = {name: place for place, name in enumerate(classes)}
        names = list(map(str, frame.columns))
        order = sorted(range(len(names)), key=lambda at: places.get(names[at], len(classes)))
        frame, answers = frame.iloc[:, order], [names[at] for at in order]
    payoffs = frame.to_numpy(copy=True)
    if not np.all(np.abs(payoffs) <= MAX_MAGNITUDE):
        raise InputError(f"payoffs must be filled with numbers within ±{MAX_MAGNITUDE:g}")
    if not np.ptp(payoffs, axis=1).any():
        raise InputError("payoffs gives every answer the same reward: there is nothing to choose")
    return payoffs, answers
