"""The rules in plain float64 NumPy, from their definitions and sharing no code with the package.

`options(t, horizon, contexts)` is the set of acceptable (action, label) pairs. It has more than one
only on a tie, or on a near-tie that float32 could round either way.
"""

import itertools
import math

import numpy as np
from scipy import integrate, stats

NEAR = 1e-5


def best(scores, near=NEAR):
    top = np.max(scores)
    return np.flatnonzero(scores >= (top if np.isinf(top) else top - near * max(1, abs(top))))


def exceeds(left, right, near=NEAR):
    """The set of answers to `left > right` that rounding could give."""
    if (
        np.isfinite(left)
        and np.isfinite(right)
        and abs(left - right) < near * max(abs(left), abs(right))
    ):
        return {True, False}
    return {bool(left > right)}


class Arms:
    def __init__(self, arms, cost, delta=0.5, constants="main", spread=1, **modes):
        self.spread = spread
        self.k, self.c, self.delta, self.main = arms, cost, delta, constants == "main"
        self.n, self.total, self.modes = np.zeros(arms), np.zeros(arms), modes

    def learn(self, action, reward, contexts):
        self.n[action] += 1
        self.total[action] += reward

    def log(self, horizon, arms=None):
        return math.log((2 if self.main else 1) * (arms or self.k) * horizon / self.delta)

    def radius(self, n, horizon, arms=None):
        with np.errstate(divide="ignore"):
            squared = (2 if self.main else 1) * self.log(horizon, arms) / np.asarray(n, float)
        return self.spread * np.sqrt(squared)

    def width(self, horizon, arms=None):
        cubed = (8 if self.main else 4) * self.c * self.log(horizon, arms) / horizon
        return (self.spread**2 * cubed) ** (1 / 3)

    @property
    def mean(self):
        return self.total / np.maximum(self.n, 1)

    def bounds(self, horizon):
        radius = self.radius(self.n, horizon)
        return self.mean + radius, self.mean - radius

    def greedy(self, contexts):
        return best(np.where(self.n > 0, self.mean, -np.inf))

    def constant(self, horizon, printed):
        return 8 * self.spread * math.sqrt(self.k * math.log(horizon * self.k / self.delta))

    def standings(self, horizon, printed):
        """Every (holdout, arm to label, gap) that some way of breaking ties gives."""
        upper, lower = self.bounds(horizon)
        for holdout in best(lower):
            for rival in best(np.where(np.arange(self.k) == holdout, -np.inf, upper)):
                for partner in best(upper) if printed else [rival]:
                    arm = holdout if self.n[holdout] < self.n[partner] else partner
                    yield holdout, arm, upper[rival] - lower[holdout]


class UCB(Arms):
    def options(self, t, horizon, contexts):
        return {(arm, True) for arm in best(self.bounds(horizon)[0])}


class WiW(Arms):
    def options(self, t, horizon, contexts):
        return {
            (arm if label else holdout, label)
            for holdout, arm, gap in self.standings(horizon, self.modes.get("pair") == "printed")
            for label in exceeds(gap, self.width(horizon))
        }


class PairUntilSeparated(WiW):
    def width(self, horizon, arms=None):
        return 0.0


class UCBUntilSeparated(Arms):
    def options(self, t, horizon, contexts):
        return {
            (arm if gap > 0 else holdout, bool(gap > 0))
            for holdout, _, gap in self.standings(horizon, False)
            for arm in best(self.bounds(horizon)[0])
        }


class OneArmedWiW(Arms):
    def options(self, t, horizon, contexts):
        radius, known = self.radius(self.n[0], horizon, 1), self.modes["holdout"]
        upper, lower = self.mean[0] + radius, self.mean[0] - radius
        separated = lower > known or upper < known
        too_close = max(upper - known, known - lower) < self.width(horizon, 1)
        if separated or too_close:
            return {(arm, False) for arm in best(np.array([self.mean[0], known]))}
        return {(0, True)}


class DMR(Arms):
    def saving(self, arm, horizon):
        if self.modes.get("bound") != "printed":
            return self.radius(self.n[arm], horizon) - self.radius(self.n[arm] + 1, horizon)

        def largest_gap(counts):
            radius = self.radius(counts, horizon)
            return np.max(self.mean + radius) - np.max(self.mean - radius)

        return largest_gap(self.n) - largest_gap(self.n + (np.arange(self.k) == arm))

    def options(self, t, horizon, contexts):
        printed, found = self.modes.get("bound") == "printed", set()
        for holdout, arm, gap in self.standings(horizon, printed):
            pays = (
                {True}
                if self.n[arm] == 0
                else exceeds((horizon - t) * self.saving(arm, horizon), self.c, 1e-3)
            )
            wide = {True} if printed else exceeds(gap, self.width(horizon))
            found |= {(arm, True) if a and b else (holdout, False) for a in pays for b in wide}
        return found


def expected_maximum(means, deviations):
    def below(x):
        return np.prod(stats.norm.cdf(x, means, deviations))

    low, high = np.min(means - 8 * deviations), np.max(means + 8 * deviations)
    return high - integrate.quad(below, low, high, points=means, epsabs=1e-11)[0]


class MCCH(Arms):
    known = (None, None)

    def options(self, t, horizon, contexts):
        a, b = 1 + self.total, 1 + self.n - self.total
        means, found = a / (a + b), set()
        if self.known[0] != self.n.sum():
            self.known = self.n.sum(), expected_maximum(means, stats.beta.std(a, b))
        for leader in best(means):
            leads = [
                (self.n[i] + 1) * (means[leader] - means[i]) for i in range(self.k) if i != leader
            ]
            needed = max(1, math.ceil(2 * min(leads) ** 2 - 1e-9))
            needed = 1 if self.modes.get("mind_change") == "one" else needed
            worth = 0.1 * (horizon - t + 1) * (self.known[1] - means[leader])
            for label in exceeds(worth, self.c * needed, 2e-3):
                found |= {
                    (arm, label) for arm in (best(self.bounds(horizon)[0]) if label else [leader])
                }
        return found


class LinUCB:
    def __init__(self, dim, cost, noise_var, delta=0.5, **modes):
        self.d, self.c, self.noise_var, self.delta, self.modes = dim, cost, noise_var, delta, modes
        self.sigma, self.b, self.labels = noise_var * np.eye(dim), np.zeros(dim), 0

    def learn(self, action, reward, contexts):
        self.sigma += np.outer(contexts[action], contexts[action])
        self.b += reward * contexts[action]
        self.labels += 1

    def beta(self, t):
        return self.noise_var * (
            2 + 4 * self.d * math.log(1 + t / self.d) + 8 * math.log(4 / self.delta)
        )

    def constant(self, horizon, printed):
        squared = (
            8 * self.beta(horizon) * self.d * math.log(1 + horizon / (self.d * self.noise_var))
        )
        return squared if printed else math.sqrt(squared)

    def greedy(self, contexts):
        return best(contexts @ np.linalg.solve(self.sigma, self.b))

    def optimistic(self, t, contexts):
        inverse = np.linalg.inv(self.sigma)
        widths = np.sqrt(self.beta(t) * np.einsum("ki,ij,kj->k", contexts, inverse, contexts))
        return best(contexts @ inverse @ self.b + widths)

    def options(self, t, horizon, contexts):
        return {(arm, True) for arm in self.optimistic(t, contexts)}


class LinearDMR(LinUCB):
    seen = 0

    def largest_width(self, t, sigma):
        if self.modes.get("width") == "mean":
            return math.sqrt(self.beta(t) * np.trace(np.linalg.solve(sigma, self.moment)))
        return math.sqrt(self.beta(t) / np.linalg.eigvalsh(sigma)[0])

    def options(self, t, horizon, contexts):
        self.seen = self.seen + contexts.T @ contexts / len(contexts)
        self.moment, found = self.seen / t, set()
        now = self.largest_width(t, self.sigma)
        for arm in self.optimistic(t, contexts):
            if self.modes.get("warm_up", True) and self.labels < self.d:
                labels = exceeds((horizon - t) * now, self.c * (self.d - self.labels))
            else:
                then = self.largest_width(
                    t + 1, self.sigma + np.outer(contexts[arm], contexts[arm])
                )
                labels = exceeds(now, then + self.c / max(horizon - t, 1e-9), 2e-6)
            for label in labels:
                exploit = not label and self.modes.get("unlabelled") == "greedy"
                found |= {
                    (played, label) for played in (self.greedy(contexts) if exploit else [arm])
                }
        return found


class FixedN:
    def __init__(self, base, then="base", constant="root"):
        self.base, self.then, self.printed, self.labels = base, then, constant == "printed", 0

    def learn(self, action, reward, contexts):
        self.base.learn(action, reward, contexts)
        self.labels += 1

    def options(self, t, horizon, contexts):
        ratio = horizon * self.base.constant(horizon, self.printed) / (2 * self.base.c)
        label = self.labels < min(horizon, math.ceil(ratio ** (2 / 3)))
        if not label and self.then == "greedy":
            return {(arm, False) for arm in self.base.greedy(contexts)}
        return {(arm, label) for arm, _ in self.base.options(t, horizon, contexts)}


class Doubling:
    def __init__(self, base, first_horizon):
        self.base, self.first, self.learn = base, first_horizon, base.learn

    def options(self, t, horizon, contexts):
        told = next(self.first * 2**i for i in itertools.count() if self.first * 2**i >= t)
        return self.base.options(t, told, contexts)
