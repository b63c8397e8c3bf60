"""Picks cells and variables out of a result, and words the refusal when that fails."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bwcro_jax.errors import InputError, unknown

Value = str | bool | int | float  # one place on an axis
Selection = Value | Sequence[Value] | ArrayLike

_SMALLER_IS_BETTER = ("regret", "action_regret", "labels")
_NOT_AXES = ("policy", "trial", "point")


def value_text(value: Value) -> str:
    """An axis's value as a person would type it."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def axes_of(results: xr.Dataset) -> list[str]:
    """The grid's axes, in the order of the variables' dimensions."""
    dims = dict.fromkeys(dim for values in results.data_vars.values() for dim in values.dims)
    return [str(dim) for dim in dims if dim not in _NOT_AXES]


def fixed_values(results: xr.Dataset) -> dict[str, Value]:
    """The settings that have one value, and are not dimensions."""
    return {str(name): values.item() for name, values in results.coords.items() if not values.ndim}


def policies_of(results: xr.Dataset) -> list[str]:
    return results["policy"].values.tolist()


def variables_of(results: xr.Dataset) -> list[str]:
    """The per-trial variables."""
    return [str(name) for name, values in results.data_vars.items() if "trial" in values.dims]


def checked_variable(results: xr.Dataset, name: str | None) -> str:
    """By default regret, or reward where there is none."""
    known = variables_of(results)
    if name is None:
        name = "reward" if "regret" not in known and "reward" in known else "regret"
    if name in known:
        return name
    if name in ("regret", "action_regret") and "events" in known:
        raise InputError(f"a replayed log has no {name}, since its means are unknown; use 'reward'")
    raise InputError(unknown("variable", name, known))


def loss_sign(variable: str) -> int:
    """The factor that makes a smaller value a better one."""
    return 1 if variable in _SMALLER_IS_BETTER else -1


def _position(name: str, values: list[Value], wanted: Value) -> int:
    """Takes a value, or its text from a command line. Six digits of a float are enough."""
    texts = [str(value) for value in values]
    if str(wanted) in texts:
        return texts.index(str(wanted))
    if isinstance(values[0], str | bool):
        raise InputError(unknown(name, wanted, values))
    try:
        distances = np.abs(np.array(values) - float(wanted))
    except (TypeError, ValueError):
        raise InputError(f"{name} = {wanted!r}: should be a number") from None
    nearest = int(distances.argmin())
    tolerance = 1e-5 * abs(float(values[nearest])) if isinstance(values[0], float) else 0
    if distances[nearest] <= tolerance:
        return nearest
    listed = ", ".join(map(value_text, values[:30])) + (", ..." if len(values) > 30 else "")
    raise InputError(f"{name} = {wanted} was not run; choose from {listed}")


def select(results: xr.Dataset, at: Mapping[str, Selection]) -> xr.Dataset:
    """Keep the named values of some axes, or of `policy`. No dimension is dropped."""
    if not isinstance(results, xr.Dataset) or not {"policy", "trial"} <= set(results.coords):
        raise InputError(
            "results should be a Dataset from `run` or `load`, with its `policy` and `trial`"
        )
    # Put back what `results.sel(...)` has dropped. Curves have no trials.
    if "policy" not in results.dims:
        results = results.expand_dims("policy")
    if "trial" not in results.dims:
        totals = [name for name, values in results.data_vars.items() if "point" not in values.dims]
        results = results[totals].expand_dims("trial")
    fixed = fixed_values(results)
    known = ["policy", *axes_of(results), *fixed]
    for name, wanted in at.items():
        if name not in known:
            raise InputError(unknown("axis", name, known))
        values = np.atleast_1d(results[name].values).tolist()
        several = np.asarray(wanted, object).ravel().tolist()
        if not several:
            raise InputError(f"{name} is an empty list; select at least one value")
        positions = list(dict.fromkeys(_position(name, values, one) for one in several))
        if name not in fixed:
            results = results.isel({name: positions})
    return results


def single_valued(results: xr.Dataset, keep: Sequence[str] = ()) -> xr.Dataset:
    """Drop every axis but those to `keep`. Each must be down to one value."""
    axes = axes_of(results)
    for name in keep:
        if name not in axes:
            if name in results.coords and results[name].ndim == 0:
                raise InputError(f"{name} has one value in these results, so it is not an axis")
            raise InputError(unknown("axis", name, axes))
    others = [name for name in axes if name not in keep]
    if left := [name for name in others if results.sizes[name] > 1]:
        example = ", ".join(f"{name}={results[name].values.tolist()[0]!r}" for name in left)
        raise InputError(f"select one value of {' and of '.join(left)}, such as {example}")
    return results.isel(dict.fromkeys(others, 0))


def trial_values(results: xr.Dataset, variable: str, per_step: bool) -> xr.DataArray:
    """A variable's totals, or those divided by the steps that each trial had."""
    values = results[variable]
    if not per_step or variable in ("ended_on_best", "steps"):
        return values
    steps = results["steps"] if "steps" in results else results["horizon"]
    return (values / steps.where(steps > 0)).rename(variable)
