"""The agent: one trial of a policy, whose contexts and rewards come from its user."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from bwcro_jax import __version__
from bwcro_jax.agent import files, stepping
from bwcro_jax.agent.inputs import Outside, checked_contexts, checked_reward
from bwcro_jax.agent.saved_policy import saved_policy
from bwcro_jax.core import Env, InputError, Policy, Problem
from bwcro_jax.core.component import overriding
from bwcro_jax.engine.job import Precision, cast_setting, numerics
from bwcro_jax.engine.streams import trial_keys
from bwcro_jax.errors import naming
from bwcro_jax.limits import MAX_HORIZON
from bwcro_jax.spec.cell import checked_problem, single_cell
from bwcro_jax.spec.components import PolicyLike, build
from bwcro_jax.spec.identity import describe
from bwcro_jax.spec.keys import TrialNumber
from bwcro_jax.spec.values import checked_scalar

_OPTIONS = ("horizon", "cost", "seed", "trial", "precision")


class Decision(NamedTuple):
    """The arm to play, and whether to pay for its reward."""

    action: int
    pay: bool


class _Progress(NamedTuple):
    """All that changes. It is replaced in one assignment, so no error leaves half a step."""

    state: Any
    steps: int = 0
    labels: int = 0
    pending: int | None = None


class Agent:
    """Runs any policy in your own loop: `act`, then `learn` or `skip` if it asked to pay.

    Args:
        policy: as for `run`, without grid axes.
        problem: a `Problem`, or an environment to take one from.
        horizon: the number of steps. None, if it is not known, puts the policy under `Doubling`.
        cost: the price of a label, in units of reward.
        seed, trial: the random stream, which is the one that `trace` gives the same trial.

    Misuse raises `InputError`, and leaves the agent as it was.

    >>> import bwcro_jax as bw
    >>> agent = bw.Agent("ucb", bw.Problem(arms=2), horizon=50, cost=1)
    >>> action, pay = agent.act()
    >>> if pay:
    ...     agent.learn(1.0)
    >>> agent.steps, agent.labels
    (1, 1)
    """

    def __init__(
        self,
        policy: PolicyLike,
        problem: Problem | Env,
        *,
        horizon: int | None,
        cost: float,
        seed: int = 0,
        trial: int = 0,
        precision: Precision = "float32",
    ) -> None:
        with naming("problem"):
            self._problem = checked_problem(problem)
        self._policy = build(policy, Policy)
        cell = single_cell(
            {"kind": "doubling", "base": policy} if horizon is None else policy,
            env=Outside(told=self._problem),
            horizon=MAX_HORIZON if horizon is None else horizon,
            cost=cost,
            seed=seed,
            precision=precision,
        )
        setting = cell.setting
        seed, trial = cell.spec.seed, checked_scalar("trial", trial, TrialNumber)
        values = (
            None if horizon is None else setting.horizon,
            setting.cost,
            seed,
            trial,
            precision,
        )
        self._options: dict[str, Any] = dict(zip(_OPTIONS, values, strict=True))
        self._last_step, self._precision = setting.horizon, precision
        with numerics(precision):
            self._setting = jax.device_put(cast_setting(setting, precision))
            self._trial, state = stepping.start(self._setting, trial_keys(seed, np.array([trial])))
        self._progress = _Progress(state)
        self._context = np.zeros(self._problem.dim, precision)

    @property
    def steps(self) -> int:
        """How many times it has acted."""
        return self._progress.steps

    @property
    def labels(self) -> int:
        """How many rewards it has been given."""
        return self._progress.labels

    @property
    def pending(self) -> int | None:
        """The arm whose reward it is waiting for, if any."""
        return self._progress.pending

    @property
    def state(self) -> Any:
        """A copy of the policy's state, as NumPy arrays."""
        with numerics(self._precision):
            return jax.device_get(jax.tree.map(lambda leaf: leaf[..., 0], self._progress.state))

    def __repr__(self) -> str:
        return f"<Agent {self._policy}: steps={self.steps}, labels={self.labels}>"

    def act(self, contexts: ArrayLike | None = None) -> Decision:
        """Take a step. `contexts` is `[arms, dim]`, if the problem has any."""
        now, arms = self._progress, self._problem.arms
        if now.pending is not None:
            raise InputError(
                f"step {now.steps} paid for a reward: give it to `learn`, or call `skip` if it "
                "will not arrive"
            )
        if now.steps >= self._last_step:
            raise InputError(
                f"all {self._last_step:,} steps of the horizon are taken; an agent made with "
                "horizon = None needs no end"
            )
        seen = checked_contexts(contexts, self._problem).astype(self._precision)
        t = np.int32(now.steps + 1)
        with numerics(self._precision):
            state, answer = stepping.act(self._setting, self._trial, now.state, t, seen)
        action, pay, spoilt = np.asarray(answer).tolist()
        if spoilt:
            raise InputError(f"step {t} would put a NaN in the policy's state")
        if not 0 <= action < arms:
            raise InputError(f"the policy plays arm {action}, but the arms are 0 to {arms - 1}")
        self._context = seen[action]
        self._progress = _Progress(state, now.steps + 1, now.labels, action if pay else None)
        return Decision(action, bool(pay))

    def learn(self, reward: float) -> None:
        """Give the reward that the last step paid for, before any cost."""
        now, action = self._progress, np.int32(self._awaited())
        value = np.asarray(checked_reward(reward, self._problem), self._precision)
        with numerics(self._precision):
            state, spoilt = stepping.absorb(self._setting, now.state, action, value, self._context)
        if spoilt:
            raise InputError(f"reward = {value} would put a NaN in the policy's state")
        self._progress = _Progress(state, now.steps, now.labels + 1)

    def skip(self) -> None:
        """Go on without the reward that the last step paid for. The step counts; no label does."""
        self._awaited()
        self._progress = self._progress._replace(pending=None)

    def _awaited(self) -> int:
        if self.pending is None:
            raise InputError("no reward is awaited: one follows each `act` that says to pay")
        return self.pending

    def _arrays(self) -> dict[str, Any]:
        # A state may point into a solved table, which another machine could solve in another order.
        solved = self._setting.policy if overriding(self._policy, "prepare") else None
        return {"state": self._progress.state, "solved": solved}

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file, atomically. It replaces a saved agent, and other files if `overwrite`."""
        if not overwrite and files.holds_something_else(Path(path)):
            raise InputError(f"{path} is not a saved agent; pass overwrite=True to replace it")
        header = {
            "version": __version__,
            "policy": describe(self._policy),
            "problem": {key: np.asarray(one).tolist() for key, one in vars(self._problem).items()},
            "options": self._options,
            "progress": {"steps": self.steps, "labels": self.labels, "pending": self.pending},
        }
        files.write(Path(path), header, self._arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str], policy: PolicyLike | None = None) -> "Agent":
        """Go on from a saved agent. A policy with a class of your own must be passed again."""
        with naming(str(path)):
            header, leaves = files.read(Path(path))
            try:
                described, problem = header["policy"], Problem(**header["problem"])
                options = {key: header["options"][key] for key in _OPTIONS}
                progress = _Progress(None, **header["progress"])
            except (KeyError, TypeError) as error:
                raise InputError(f"its header is damaged: {error}") from None
            agent = cls(saved_policy(described, policy), problem, **options)
            with numerics(agent._precision):
                arrays = files.restore(agent._arrays(), header["layout"], leaves)
        if arrays["solved"] is not None:
            agent._setting = agent._setting._replace(policy=arrays["solved"])
        agent._progress = progress._replace(state=arrays["state"])
        return agent
