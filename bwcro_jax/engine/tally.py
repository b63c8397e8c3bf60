"""What a sweep adds up over a trial's steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.engine.setting import Setting
from bwcro_jax.engine.step import Outcome

Quantities = dict[str, Array]


class Tally(NamedTuple):
    """A float total is `sums + residuals + recent`: float32 alone stalls after 2²⁴ equal steps.

    The floats are `gap`, `mean` and, under `[labels]`, `fee`. `counts` has `labels` and whatever
    else is asked for. `last` has the last step's `action` and `gap`.
    """

    sums: Quantities
    residuals: Quantities
    recent: Quantities
    counts: Quantities
    last: Quantities

    @classmethod
    def empty(cls, setting: Setting) -> "Tally":
        problem, labels, keep = setting.problem, setting.labels, setting.mechanics.keep
        shapes: dict[str, tuple[int, ...]] = {"labels": ()}
        if labels is not None and labels.sources:
            shapes["labels_by_source"] = (len(labels.sources),)
        if "arm_counts" in keep:
            shapes |= {"pulls_by_arm": (problem.arms,), "labels_by_arm": (problem.arms,)}
        if "confusion" in keep and problem.payoffs is not None:
            shapes["confusion"] = problem.payoffs.shape
        zeros = {name: jnp.zeros(()) for name in ("gap", "mean", *["fee"] * (labels is not None))}
        counts = {name: jnp.zeros(shape, jnp.int32) for name, shape in shapes.items()}
        return cls(zeros, zeros, zeros, counts, {"action": jnp.int32(0), "gap": jnp.zeros(())})

    def add(self, setting: Setting, step: Outcome) -> "Tally":
        arm, paid = step.action.astype(jnp.uint32), (step.source != 0).astype(jnp.int32)
        counts = self.counts | {"labels": self.counts["labels"] + paid}
        if "labels_by_source" in counts:
            seller = (step.source - 1).astype(jnp.uint32)
            counts["labels_by_source"] = counts["labels_by_source"].at[seller].add(1)
        if "pulls_by_arm" in counts:
            counts["pulls_by_arm"] = counts["pulls_by_arm"].at[arm].add(1)
            counts["labels_by_arm"] = counts["labels_by_arm"].at[arm].add(paid)
        if "confusion" in counts:
            truth = setting.problem.class_of(step.means).astype(jnp.uint32)
            counts["confusion"] = counts["confusion"].at[truth, arm].add(1)
        return self._replace(
            recent={name: total + getattr(step, name) for name, total in self.recent.items()},
            counts=counts,
            last={"action": step.action, "gap": step.gap},
        )

    def settled(self) -> "Tally":
        """Move `recent` into the sums, by Knuth's two-sum."""
        sums, residuals = {}, {}
        for name, total in self.sums.items():
            addend = self.residuals[name] + self.recent[name]
            sums[name] = total + addend
            absorbed = sums[name] - total
            residuals[name] = (total - (sums[name] - absorbed)) + (addend - absorbed)
        zeros = dict.fromkeys(sums, jnp.zeros(()))
        return self._replace(sums=sums, residuals=residuals, recent=zeros)

    @property
    def so_far(self) -> Quantities:
        """The totals that have curves."""
        floats = {
            name: self.sums[name] + (self.residuals[name] + self.recent[name]) for name in self.sums
        }
        return floats | {"labels": self.counts["labels"]}
