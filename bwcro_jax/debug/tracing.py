"""One trial of a sweep, step by step."""

import jax
import numpy as np
import psutil
import xarray as xr
from jax.typing import ArrayLike

from bwcro_jax.compiler.tiles import Engine
from bwcro_jax.core import InputError
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.engine.batch.job import Precision
from bwcro_jax.engine.batch.recording import Recording, record
from bwcro_jax.engine.trial.setting import Pairing, Setting
from bwcro_jax.spec.cell import single_cell
from bwcro_jax.spec.components import EnvLike, LabelsLike, PolicyLike
from bwcro_jax.spec.keys import TrialNumber

Variables = dict[str, tuple[str | tuple[str, ...], ArrayLike]]


def trace(
    policy: PolicyLike,
    env: EnvLike,
    *,
    horizon: int,
    cost: float,
    labels: LabelsLike | None = None,
    trial: int = 0,
    seed: int = 0,
    precision: Precision = "float32",
    pairing: Pairing = "step",
    engine: Engine = "auto",
) -> xr.Dataset:
    """Run one trial, on the draws that a sweep gives it, and keep each step along `t`.

    The result has each step's `action`, `label`, drawn `reward` (seen or not, before any cost),
    `regret` and `contexts`, and each array of the state after that step as `state.<field>`.

    With `labels` it also has each step's `source` (0 for none), its `fee` as a multiple of the
    cost, and what is `outstanding` after it. A paid step has what its label `reported` (the class,
    where labels reveal it), whether it is `lost`, and the step at whose end it `arrives`.

    >>> import bwcro_jax as bw
    >>> steps = bw.trace("ucb", bw.envs.TwoArmed(gap=0.2), horizon=50, cost=1)
    >>> int(steps.label.sum()), int(steps["state.count"].sel(t=10).sum())
    (50, 10)
    """
    options = {"seed": seed, "precision": precision, "pairing": pairing, "engine": engine}
    cell = single_cell(policy, env=env, horizon=horizon, cost=cost, labels=labels, **options)
    trial = checked_scalar("trial", trial, TrialNumber)
    setting = cell.setting
    needed = 3 * setting.horizon * cell.size.step
    if needed > psutil.virtual_memory().available:
        raise InputError(
            f"horizon = {setting.horizon:,}: a trace would need {needed / 1e9:,.0f} GB of memory"
        )
    spec = cell.spec
    recording = record(setting, cell.size, spec.seed, trial, precision, spec.engine, cell.scope)
    outcomes = recording.outcomes
    variables: Variables = {
        "action": ("t", outcomes.action),
        "label": ("t", outcomes.source != 0),
        "reward": ("t", outcomes.reward),
    }
    if setting.env.knows_means:
        variables["regret"] = ("t", outcomes.gap + np.float64(setting.cost) * outcomes.fee)
    if outcomes.contexts.shape[-1]:
        variables["contexts"] = (("t", "arm", "feature"), outcomes.contexts)
    if setting.labels is not None:
        variables |= _label_variables(setting, recording)
    coords = {
        "t": np.arange(1, len(outcomes.action) + 1),
        "horizon": setting.horizon,
        "cost": setting.cost,
    }
    return xr.Dataset(
        variables | _state_variables(recording), coords, {"seed": seed, "trial": trial}
    )


def _label_variables(setting: Setting, recording: Recording) -> Variables:
    outcomes, receipt = recording.outcomes, recording.outcomes.receipt
    assert receipt is not None and recording.outstanding is not None and setting.labels is not None
    paid, steps = np.asarray(outcomes.source) != 0, np.arange(1, len(outcomes.source) + 1)
    arrives = steps + np.asarray(receipt.delay)
    if setting.labels.rounds is not None:
        edges = np.flatnonzero(np.diff(paid, prepend=False, append=False))
        for first, sent in edges.reshape(-1, 2):
            arrives[first:sent] = sent + 1 + receipt.delay[first:sent].max()
    reported = receipt.reported.reward
    if receipt.reported.rewards is not None:
        reported = jax.vmap(setting.problem.class_of)(receipt.reported.rewards)
    return {
        "source": ("t", outcomes.source),
        "fee": ("t", outcomes.fee),
        "outstanding": (("t", "arm"), recording.outstanding.sum(axis=1)),
        "reported": ("t", np.where(paid, reported, np.nan)),
        "lost": ("t", paid & receipt.lost),
        "arrives": ("t", np.where(paid, arrives, 0)),
    }


def _state_variables(recording: Recording) -> Variables:
    variables: Variables = {}
    for path, values in jax.tree.leaves_with_path(recording.states):
        name = ".".join(["state", *(jax.tree_util.keystr((key,), simple=True) for key in path)])
        variables[name] = (("t", *(f"{name}[{axis}]" for axis in range(values.ndim - 1))), values)
    return variables
