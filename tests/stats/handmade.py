"""Small results whose every figure can be worked out on paper."""

import json

import numpy as np
import xarray as xr

AWKWARD = ["=1+1", "$x_$", "_x", "../a"]
# Student's 97.5% points, from a printed table.
T_1, T_2, T_3 = 12.7062, 4.3027, 3.1824


def handmade(regret, *, axes=None, policies=None, labels=2, steps=(5, 10), spec=None, **variables):
    """`regret` is `[policy, *axes, trial]`. A label costs 0.5, and curves are straight lines."""
    regret, axes = np.array(regret, float), axes or {}
    totals = {"regret": regret, "labels": labels + 0 * regret, "reward": 10 - regret}
    totals["action_regret"] = regret - 0.5 * totals["labels"]
    dims = ("policy", *axes, "trial")
    coords = {"horizon": steps[-1], "cost": 0.5, "step": ("point", list(steps))} | axes
    coords |= {"policy": np.array(policies or list("abcd"[: len(regret)]), object)}
    results = xr.Dataset(
        {name: (dims, np.array(values)) for name, values in (totals | variables).items()},
        coords | {"trial": np.arange(regret.shape[-1])},
        {"format_version": 1, "finished": np.isfinite(regret).mean()},
    )
    for name in totals:
        sample = results[name] * results.step / steps[-1]
        count = sample.count("trial")
        mean = sample.sum("trial") / count.where(count > 0)
        squares = ((sample - mean) ** 2).sum("trial")
        results[f"{name}_curve"] = mean
        results[f"{name}_curve_se"] = (squares / (count * (count - 1)).where(count > 1)) ** 0.5
    return results.assign_attrs({"spec": json.dumps({"policies": spec})} if spec else {})


def two_gaps():
    """Means 2, 5 for a and 3, 5 for b. At the first gap b is worse by 1 in every trial."""
    regret = [[[1, 2, 3], [3, 5, 7]], [[2, 3, 4], [4, 5, 6]]]
    return handmade(regret, axes={"gap": [0.1, 0.2]})


def replayed():
    """Rewards of 4 in 8 steps and 5 in 10 for a; 1 in 4 and 0 in no step for b."""
    results = handmade([[6, 5], [9, 10]], events=[[30, 30]] * 2)
    results["steps"] = (("policy", "trial"), [[8, 10], [4, 0]])
    results["reward_curve"][1] = np.nan
    return results.drop_vars([name for name in results.data_vars if "regret" in name])


def with_metrics():
    """Two environments. Only b reports `score`, and only a its `pulls` of two arms."""
    regret = [[[1, 2, 3], [3, 5, 7]], [[2, 3, 4], [4, 5, 6]]]
    results = handmade(regret, axes={"env": ["calm", "wild"]}, final_arm=np.ones((2, 2, 3), int))
    results["spent"] = 0.5 * results.labels
    results["score"] = (10 * results.regret).where(results.policy == "b")
    pulls = xr.concat([results.regret, 10 - results.regret], "arm").where(results.policy == "a")
    results["pulls"] = pulls.transpose(..., "arm")
    return with_trial_curves(results)


def with_trial_curves(results):
    return results.assign(
        {
            f"{name}_trial_curve": results[name] * results.step / results.horizon
            for name in ("regret", "labels")
        }
    )


def with_an_own_axis():
    """Only b has the parameter `lead`, so a is repeated along it."""
    regret = [[[[1, 2, 3]] * 2, [[3, 5, 7]] * 2], [[[2, 3, 5], [4, 4, 9]], [[4, 5, 6], [9, 8, 8]]]]
    return handmade(regret, axes={"gap": [0.1, 0.2], "lead": [1, 2]})


def with_two_own_axes(stated=True):
    """a has `lead`, b has `mode`, and c neither. Each mean is 10 more at the second gap.

    At the first, the means are 2 and 8 for a, 3 and 20 for b, and 30 for c, with as many labels.
    """
    spread = np.array([[-1, 0, 1], [1, 0, -1], [-1, 0, 1]]).reshape(3, 1, 1, 1, 3)
    means = np.array([[[2, 2], [8, 8]], [[3, 20], [3, 20]], [[30, 30], [30, 30]]])
    regret = means[:, None, :, :, None] + np.reshape([0, 10], (2, 1, 1, 1)) + spread
    axes = {"gap": [0.1, 0.2], "lead": [1, 2_000_000], "mode": ["x", "y"]}
    results = handmade(regret, axes=axes, labels=regret)
    ran = {"a": ["gap", "lead"], "b": ["gap", "mode"], "c": ["gap"]}
    return results.assign_attrs({"axes": json.dumps(ran)} if stated else {})
