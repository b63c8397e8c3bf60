"""Selecting cells, policies and variables from a result, with errors that list the choices."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bwcro_jax.errors import InputError, unknown

Value = str | bool | int | float  # one coordinate of an axis
Selection = Value | Sequence[Value] | ArrayLike
Better = Literal["less", "more"]

DIRECTIONS: dict[str, Better] = {
    **dict.fromkeys(("regret", "action_regret", "hindsight_regret", "spent"), "less"),
    **dict.fromkeys(("labels", "labels_by_arm", "labels_by_source"), "less"),
    **dict.fromkeys(("reward", "ended_on_best"), "more"),
}
PROPORTIONS = ("ended_on_best", "stopped")
NOT_TOTALS = (*PROPORTIONS, "steps", "final_arm", "last_label")
_NOT_AXES = ("policy", "trial", "point")


def format_value(value: Value) -> str:
    """An axis's value as a person would type it."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def axes_of(results: xr.Dataset, *variables: str) -> list[str]:
    """The grid's axes, then any further dimensions of the `variables`, such as `arm`."""
    plain = ["labels"] if "labels" in results else variables_of(results)[:1]
    dims = dict.fromkeys(dim for name in (*plain, *variables) for dim in results[name].dims)
    return [str(dim) for dim in dims if dim not in _NOT_AXES]


def fixed_values(results: xr.Dataset) -> dict[str, Value]:
    """The settings that have one value, and are not dimensions."""
    return {str(name): values.item() for name, values in results.coords.items() if not values.ndim}


def policies_of(results: xr.Dataset) -> list[str]:
    return results["policy"].values.tolist()


def variables_of(results: xr.Dataset) -> list[str]:
    """The per-trial variables, apart from curves."""
    return [
        str(name)
        for name, values in results.data_vars.items()
        if "trial" in values.dims and "point" not in values.dims
    ]


def resolve_variable(results: xr.Dataset, name: str | None) -> str:
    """Validate a variable's name. None stands for regret, or for reward where there is none."""
    known = variables_of(results)
    if name is None:
        name = "reward" if "regret" not in known and "reward" in known else "regret"
    if name in known:
        return name
    if name in ("regret", "action_regret") and "events" in known:
        raise InputError(f"a replayed log has no {name}, since its means are unknown; use 'reward'")
    raise InputError(unknown("variable", name, known))


def resolve_variables(results: xr.Dataset, names: str | Sequence[str] | None) -> list[str]:
    """Validate one variable's name, or several."""
    listed = np.asarray(names, object).ravel().tolist() or [None]
    return [resolve_variable(results, name) for name in dict.fromkeys(listed)]


def check_names(names: object) -> Mapping[str, str]:
    """Validate the user's own text, such as mathematics, for axes, variables and policies."""
    names = {} if names is None else names
    if not isinstance(names, Mapping) or not all(isinstance(x, str) for x in names.values()):
        raise InputError(rf"names = {names!r}: should be text by name, as {{'gap': r'$\Delta$'}}")
    return names


def check_choice(name: str, value: object, choices: object) -> None:
    """Raise `InputError` unless `value` is a member of the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise InputError(unknown(name, value, get_args(choices)))


def loss_sign(variable: str, better: Better | None = None) -> int:
    """1 if less of a variable is better and −1 if more is, so that sign · value is a loss."""
    direction = DIRECTIONS.get(variable) if better is None else better
    if direction is None:
        raise InputError(
            f'is less or more {variable} better? Say so with better="less" or "more" (--better)'
        )
    check_choice("better", direction, Better)
    return 1 if direction == "less" else -1


def _find_index(name: str, values: list[Value], wanted: Value) -> int:
    """The index of a value, or of its text, on an axis. Floats match to six digits."""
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
    listed = ", ".join(map(format_value, values[:30])) + (", ..." if len(values) > 30 else "")
    raise InputError(f"{name} = {wanted} was not run; choose from {listed}")


def select(results: xr.Dataset, at: Mapping[str, Selection]) -> xr.Dataset:
    """Keep the named values of some axes, or of `policy`. No dimension is dropped."""
    if not isinstance(results, xr.Dataset) or not {"policy", "trial"} <= set(results.coords):
        raise InputError(
            "results should be a Dataset from `run` or `load`, with its `policy` and `trial`"
        )
    # Put back what `results.sel(...)` has dropped. A mean curve has no trials.
    if "policy" not in results.dims:
        results = results.expand_dims("policy")
    if "trial" not in results.dims:
        means = {
            name: values.variable
            for name, values in results.data_vars.items()
            if "point" in values.dims and not str(name).endswith("_trial_curve")
        }
        results = results.drop_vars(means).expand_dims("trial").assign(means)
    fixed = fixed_values(results)
    axes = axes_of(results, *variables_of(results))
    results = results.assign_coords({name: results[name] for name in axes if name not in results})
    # Noted first, because a selection hides which axes make a difference.
    results = results.assign_attrs(lacked_axes=lacked_axes(results))
    known = ["policy", *axes, *fixed]
    for name, wanted in at.items():
        if name not in known:
            raise InputError(unknown("axis", name, known))
        values = np.atleast_1d(results[name].values).tolist()
        if not (requested := np.asarray(wanted, object).ravel().tolist()):
            raise InputError(f"{name} is an empty list; select at least one value")
        positions = list(dict.fromkeys(_find_index(name, values, one) for one in requested))
        if name not in fixed:
            results = results.isel({name: positions})
    return results


def split_policies(results: xr.Dataset, versus: str, variable: str) -> tuple[list[str], str]:
    """The other policies, and the baseline `versus`, which must have the variable."""
    name, *more = policies_of(drop_unreported(select(results, {"policy": versus}), variable))
    if more:
        raise InputError(f"compare against one policy, not {versus!r}")
    if not (others := [other for other in policies_of(results) if other != name]):
        raise InputError(f"versus needs a second policy, and there is only {name!r}")
    return others, name


def varying_axes(results: xr.Dataset, axes: Iterable[str]) -> list[str]:
    """Those of the `axes` along which the results differ."""

    def varies(axis: str) -> bool:
        arrays = (x for x in results.variables.values() if axis in x.dims and x.dims != (axis,))
        # The horizon always matters, since per-step values are divided by it.
        return axis == "horizon" or not all(x.broadcast_equals(x.isel({axis: 0})) for x in arrays)

    return [axis for axis in axes if results.sizes[axis] > 1 and varies(axis)]


def lacked_axes(results: xr.Dataset) -> dict[tuple[str, str], list[str]]:
    """By `("policy", axis)` or `("env", axis)`, those that are only repeated along the axis.

    The attribute `axes` says so for policies. Otherwise it is inferred from equal results, along
    the axes that are named after a list in the spec of some policy, or of some environment.
    """
    if "lacked_axes" in results.attrs:
        return results.attrs["lacked_axes"]
    spec, ran = (json.loads(results.attrs.get(key, "{}")) for key in ("spec", "axes"))
    axes, listed = set(axes_of(results)) - {"env", "horizon", "cost"}, set().union(*ran.values())
    lacks: dict[tuple[str, str], list[str]] = {}
    for owner, table in {"policy": "policies", "env": "env"}.items():
        keys = "|".join(re.findall(r'"(\w+)": \[', json.dumps(spec.get(table)))) if spec else ".*"
        named = [x for x in axes if re.fullmatch(rf"({owner}_)?({keys})(_\d+)?", x)]
        for place, name in enumerate(np.atleast_1d(results.coords.get(owner, [])).tolist()):
            part = results.isel({owner: place}, missing_dims="ignore")
            if owner == "policy" and name in ran:
                found = axes & listed - set(ran[name])
            else:
                begun = any(part[variable].count() for variable in variables_of(part))
                found = {x for x in named if begun and part.sizes[x] > 1}
                found -= set(varying_axes(part, found))
            for axis in found:
                lacks.setdefault((owner, axis), []).append(name)
    return dict(sorted(lacks.items()))


def squeeze_axes(results: xr.Dataset, keep: Sequence[str] = (), *variables: str) -> xr.Dataset:
    """Drop every axis but those to `keep`. Each must have one value, or constant results.

    The further dimensions of the `variables` count as axes.
    """
    axes = axes_of(results, *variables)
    for name in keep:
        if name in fixed_values(results):
            raise InputError(f"{name} has one value in these results, so it is not an axis")
        if name not in axes:
            raise InputError(unknown("axis", name, axes))
    others = [name for name in axes if name not in keep]
    if left := varying_axes(results, others):
        example = ", ".join(f"{name}={results[name].values.tolist()[0]!r}" for name in left)
        raise InputError(f"select one value of {' and of '.join(left)}, such as {example}")
    several = [name for name in others if results.sizes[name] > 1]
    return results.isel(dict.fromkeys(others, 0)).drop_vars(several, errors="ignore")


def drop_unreported(results: xr.Dataset, variable: str, along: str = "policy") -> xr.Dataset:
    """Drop the policies (or environments) that have finished trials but lack this variable."""

    def has_any(name: str) -> xr.DataArray:
        return results[name].notnull().any([dim for dim in results[name].dims if dim != along])

    kept = has_any(variable) | ~has_any("labels" if "labels" in results else variable)
    if not kept.any():
        names = ", ".join(map(str, results[along].values))
        raise InputError(f"these results have no {variable} for {names}")
    return results.isel({along: kept.values})


def trial_values(results: xr.Dataset, variable: str, per_step: bool) -> xr.DataArray:
    """A variable's totals, or those divided by the steps that each trial had."""
    values = results[variable]
    if not per_step or variable in NOT_TOTALS:
        return values
    steps = results["horizon"]
    if "steps" in results:  # NaN in any environment that is not a replay
        steps = results["steps"].fillna(steps)
    return (values / steps.where(steps > 0)).rename(variable)
