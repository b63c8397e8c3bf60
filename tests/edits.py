"""A user's notebook and helper module, and the ways in which they get edited between runs.

The policy pays for as many steps as all the edited numbers add up to, so the labels that a run must
buy are known without running anything.
"""

import contextlib
import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

HORIZON = 80
HELPERS = """
import dataclasses, functools
import jax

LIMIT = LATE = JITTED = 1

def bonus(): return 1
def limit(): return LIMIT

@jax.jit
def jitted(x): return x + JITTED

@functools.cache
def zero(): return 0

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Tally:
    paid: jax.Array
"""
NOTEBOOK = """
import argparse
import jax, jax.numpy as jnp, numpy as np, optax, scipy.stats
import bwcro_jax as bw
import edited_helpers

N = BRANCH = CONTEXT = SOLVED = 1
HIDDEN = argparse.Namespace(inner=argparse.Namespace(n=1))
ARGS = argparse.Namespace(lr=1)
SCHEDULE = optax.constant_schedule(1)
NOISE = scipy.stats.norm(1)
TABLE = np.arange(20_000, dtype=np.float32) % 2
FIELD = np.arange(20_000, dtype=np.float32) % 2
RATE = 1

def make(level):
    return lambda: level

enclosed = make(1)

def branch(): return jnp.float32(BRANCH)
def other(): return jnp.float32(0)

@jax.jit
def solve(x): return x + SOLVED

def hidden(): return HIDDEN.inner.n

class Lenient(bw.Env):
    def problem(self): return bw.Problem(arms=2, dim=1)
    def round(self, instance, t, noise):
        return bw.Round(jnp.array([0.3, 0.6]), jnp.full((2, 1), CONTEXT))

class Paying(bw.Policy):
    EXTRA = 1
    field: np.ndarray
    solved: float = 0.0
    optimiser: optax.GradientTransformation = bw.static()

    def prepare(self, problem, cost, horizon):
        return Paying(field=self.field, optimiser=self.optimiser, solved=float(solve(0.0)))

    def init(self, problem):
        return edited_helpers.Tally(jnp.int32(edited_helpers.zero()))

    def step(self, state, key, obs):
        from edited_helpers import LATE

        one = jnp.minimum(obs.t, 1)
        step, _ = self.optimiser.update(-1.0, self.optimiser.init(0.0))
        steps = (
            N + LATE + self.EXTRA + self.solved + enclosed() + hidden() + obs.contexts[0, 0]
            + edited_helpers.bonus() + edited_helpers.limit() + edited_helpers.jitted(0 * one)
            + ARGS.lr + SCHEDULE(obs.t) + NOISE.mean() + step
            + jnp.asarray(TABLE)[one] + jnp.asarray(self.field)[one]
            + jax.lax.cond(obs.t > 0, branch, other)
        )
        return state, jax.random.randint(key, (), 0, 2), obs.t <= steps

    def update(self, state, action, reward):
        return edited_helpers.Tally(state.paid + 1)

def policy(): return Paying(field=FIELD, optimiser=optax.sgd(RATE))
"""

# Each cell that a user might run, and what a folder's refusal then says.
EDITS = {
    "a global": ("N = {}", "`N`"),
    "a helper": ("exec('def bonus(): return {}', vars(edited_helpers))", "`bonus`"),
    "a helper's global": ("edited_helpers.LIMIT = {}", "`LIMIT`"),
    "a jitted helper's global": ("edited_helpers.JITTED = {}", "`JITTED`"),
    "a late import": ("edited_helpers.LATE = {}", "`LATE`"),
    "a branch's global": ("BRANCH = {}", "`BRANCH`"),
    "a closure": ("enclosed.__closure__[0].cell_contents = {}", "`level`"),
    "a class attribute": ("Paying.EXTRA = {}", "`EXTRA`"),
    "an attribute": ("ARGS.lr = {}", "`ARGS.lr`"),
    "a nested attribute": ("HIDDEN.inner.n = {}", "runs another program"),
    "a schedule": ("SCHEDULE = optax.constant_schedule({})", "`SCHEDULE.value`"),
    "an optimiser": ("RATE = {}", "`self.optimiser.step_size`"),
    "a distribution": ("NOISE = scipy.stats.norm({})", "`NOISE.args`"),
    "a global array": ("TABLE[1] = {}", "`TABLE`"),
    "a field's array": ("FIELD[1] = {}", "policies.Paying.field was"),
    "the environment": ("CONTEXT = {}", "`CONTEXT`, which env uses"),
    "what prepare solves": ("SOLVED = {}", "`SOLVED`"),
}


def write(folder):
    Path(folder, "edited_helpers.py").write_text(HELPERS)
    Path(folder, "edited_notebook.py").write_text(NOTEBOOK)


class World:
    def __init__(self, folder):
        self.folder, self.values = folder, dict.fromkeys(EDITS, 1)
        self.notebook = importlib.import_module("edited_notebook")

    def edit(self, name, value):
        self.values[name] = value
        exec(EDITS[name][0].format(value), vars(self.notebook))

    def edited_at_random(self, seed, count):
        """Makes edits one at a time, and yields each name. Every kind comes before any repeats."""
        random = np.random.default_rng(seed)
        for name in np.concatenate([random.permutation(list(EDITS)) for _ in range(3)])[:count]:
            self.edit(name, int(random.choice(list({1, 2, 3} - {self.values[name]}))))
            yield str(name)

    @property
    def labels(self):
        return sum(self.values.values())

    @property
    def keys(self):
        return {"env": self.notebook.Lenient(), "horizon": HORIZON, "cost": 0.5}

    def in_a_fresh_process(self, engine, trials):
        """The regret of each trial."""
        arguments = [self.folder, json.dumps(self.values), engine, str(trials)]
        command, root = [sys.executable, "-m", __spec__.name, *arguments], Path(__file__).parents[1]
        return json.loads(subprocess.check_output(command, cwd=root))


@contextlib.contextmanager
def world_in(folder):
    write(folder)
    sys.path.insert(0, str(folder))
    try:
        yield World(str(folder))
    finally:
        sys.path.remove(str(folder))
        del sys.modules["edited_notebook"], sys.modules["edited_helpers"]


if __name__ == "__main__":
    import bwcro_jax as bw

    folder, values, engine, trials = sys.argv[1:]
    with world_in(folder) as world:
        for name, value in json.loads(values).items():
            world.edit(name, value)
        keys = world.keys | {"trials": int(trials), "engine": engine, "progress": False}
        print(bw.run(policies=world.notebook.policy(), **keys).regret.values.ravel().tolist())
