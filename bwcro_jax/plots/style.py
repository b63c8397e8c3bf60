"""One style for each policy, the same in every figure.

The colours come from Okabe and Ito's and Paul Tol's colour-blind-safe sets. Markers and dashes
carry the same distinctions in grey.
"""

import itertools
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import cbook, colors
from matplotlib.lines import Line2D

from bwcro_jax.errors import InputError, naming
from bwcro_jax.stats.selection import policies_of, select

_FAMILIES = {
    ("ucb", "linucb"): ("#777777", "v"),
    ("fixed_n",): ("#e69f00", "s"),
    ("wiw", "one_armed_wiw"): ("#0072b2", "o"),
    ("dmr", "linear_dmr"): ("#d55e00", "D"),
    ("mcch",): ("#009e73", "^"),
    ("ucb_until_separated",): ("#56b4e9", "<"),
    ("pair_until_separated",): ("#332288", ">"),
    ("voi", "linear_voi"): ("#cc79a7", "P"),
    ("wald",): ("#882255", "X"),
    ("bamcp",): ("#999933", "p"),
    ("thompson", "lin_thompson"): ("#44aa99", "h"),
    ("logistic",): ("#117733", "d"),
    ("forgetting_voi",): ("#661100", "P"),
    ("sliding_window_ucb",): ("#444444", "v"),
    ("fixed_rate",): ("#997700", "s"),
    ("bayes_optimal", "skyline"): ("#000000", "*"),
}
_KIND_STYLES = {kind: style for kinds, style in _FAMILIES.items() for kind in kinds}
# For users' own policies.
_SPARE_STYLES = [("#aa4499", "H"), ("#225555", "8"), ("#5d3a9b", "X"), ("#ee6677", "p")]
_WRAPPER_DASHES = {"doubling": "--", "budget": ":"}
# These vary policies that would look alike. Coprime lengths make combinations repeat late.
_SHADES = (-0.45, 0.4, -0.7, 0.6, -0.25)
_DASHES = ("-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
_MARKERS = ("X", "^", "s", "o", "v", "D", "P")
_MAX_CANDIDATES = 60


class Style(NamedTuple):
    """How a policy is drawn. `fill` colours areas, where no dash can distinguish a wrapper."""

    color: str
    marker: str
    linestyle: str | tuple[int, tuple[int, ...]]
    fill: str
    extra: Mapping[str, object] = {}  # the user's keywords, which override the others

    @property
    def line(self) -> dict[str, Any]:
        """Keywords for `Axes.plot`."""
        face = "auto" if self.linestyle == "-" else "white"
        return {
            "color": self.color,
            "linestyle": self.linestyle,
            "linewidth": 1.6,
            "marker": self.marker,
            "markersize": {"*": 7.5, "P": 6, "X": 6}.get(self.marker, 4.5),
            "markeredgewidth": 0.8,
            "markerfacecolor": face,
            **self.extra,
        }


# By policy name: a colour, matplotlib's keywords for a line, or a style from `styles`.
Styles = Mapping[str, str | Mapping[str, object] | Style]


def shade(color: str, amount: float) -> str:
    """Mix a colour with white, or with black if `amount` is negative."""
    rgb = np.array(colors.to_rgb(color))
    red, green, blue = rgb + abs(amount) * (float(amount > 0) - rgb)
    return colors.to_hex((red, green, blue))


def _base_kind_and_dash(spec: Mapping[str, Any]) -> tuple[str, str]:
    """The kind that gives a policy its colour, and its outermost wrapper's dash."""
    kind = spec["kind"]
    if kind in _WRAPPER_DASHES and "base" in spec:
        return _base_kind_and_dash(spec["base"])[0], _WRAPPER_DASHES[kind]
    return kind, "-"


def _candidate_styles(kind: str, dash: str) -> Iterator[Style]:
    """Styles for a policy of this kind, in order of preference and without end."""
    start = zlib.crc32(kind.encode()) % len(_SPARE_STYLES)
    spare = _SPARE_STYLES[start:] + _SPARE_STYLES[:start]
    bases = [_KIND_STYLES[kind]] if kind in _KIND_STYLES else spare
    for color, marker in bases:
        yield Style(color, marker, dash, shade(color, {"-": 0, "--": 0.5, ":": 0.7}[dash]))
    for turn in itertools.count():
        amount = _SHADES[turn % len(_SHADES)] / (1 + turn // len(_SHADES) / 4)
        color = shade(bases[0][0], amount)
        own_dash = _DASHES[turn % len(_DASHES)] if dash == "-" else dash
        yield Style(color, _MARKERS[turn % len(_MARKERS)], own_dash, color)


def _policy_specs(results: xr.Dataset) -> dict[str, Mapping[str, object]]:
    """The specs of the whole sweep's policies, so that selecting some changes no style."""
    specs = json.loads(results.attrs.get("spec", "{}")).get("policies", {})
    present = policies_of(results)
    names = specs if set(present) <= set(specs) else present
    return {name: specs.get(name, {"kind": name.lower()}) for name in names}


def default_styles(specs: Mapping[str, Mapping[str, object]]) -> dict[str, Style]:
    """Give each policy the first of its candidate styles whose fill is still unused."""
    assigned: dict[str, Style] = {}
    fills: set[str] = set()
    # A policy that is named for its kind has that kind's style, wherever it is in the spec.
    for name in sorted(specs, key=lambda name: name.lower() != specs[name]["kind"]):
        kind, dash = _base_kind_and_dash(specs[name])
        candidates = list(itertools.islice(_candidate_styles(kind, dash), _MAX_CANDIDATES))
        unused = (style for style in candidates if style.fill not in fills)
        assigned[name] = next(unused, candidates[len(assigned) % _MAX_CANDIDATES])
        fills.add(assigned[name].fill)
    return {name: assigned[name] for name in specs}


def styles(*results: xr.Dataset) -> dict[str, Style]:
    """One style for each policy of some sweeps, to pass as `styles` to every plot of any of them.

    Policies with the same name share a style, and all others differ. A style's `line` holds
    keywords for `Axes.plot`, and its `color` the colour alone.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> mine = bw.plots.styles(results) | {"ucb": {"color": "black", "label": "UCB"}}
    >>> [line.get_color() for line in bw.plots.against(results, "gap", styles=mine).lines]
    ['black', '#0072b2']
    """
    specs: dict[str, Mapping[str, object]] = {}
    for one in results:
        for name, spec in _policy_specs(select(one, {})).items():
            specs.setdefault(name, spec)
    return default_styles(specs)


def _override(default: Style, wanted: str | Mapping[str, object] | Style) -> Style:
    if isinstance(wanted, Style):
        return wanted
    try:
        keywords = dict(wanted) if isinstance(wanted, Mapping) else {"color": wanted}
        extra = cbook.normalize_kwargs(keywords, Line2D)
        line = Line2D([], [], **extra)
        color = colors.to_hex(line.get_color())
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(str(error)) from None
    if "color" in extra:
        default = default._replace(color=color, fill=color)
    return default._replace(extra=extra)


def resolve_styles(cell: xr.Dataset, overrides: Styles | None) -> dict[str, Style]:
    """These policies' styles, with the user's overrides, which may name other policies too."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"styles = {overrides!r}: should be by name, such as {{'wiw': 'red'}}")
    resolved = default_styles(_policy_specs(cell))
    for name, wanted in (overrides or {}).items():
        if name in resolved:
            with naming(f"the style of {name!r}"):
                resolved[name] = _override(resolved[name], wanted)
    return {name: resolved[name] for name in policies_of(cell)}
