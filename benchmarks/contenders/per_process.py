"""Gives the Python-loop libraries every core, by running their trials in forked processes."""

import multiprocessing
from collections.abc import Callable

import numpy as np

from benchmarks.contenders import Run


def on_every_core(trial: Callable[[np.random.Generator], float], trials: int) -> Run:
    def regrets(seed: int) -> np.ndarray:
        with multiprocessing.get_context("fork").Pool() as pool:
            return np.array([pool.map(trial, np.random.default_rng(seed).spawn(trials))])

    return regrets
