"""One look for each policy, the same in every figure.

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
from bwcro_jax.plots.canvas import literal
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
_LOOKS = {kind: look for kinds, look in _FAMILIES.items() for kind in kinds}
# For users' own policies.
_SPARE_LOOKS = [("#aa4499", "H"), ("#225555", "8"), ("#5d3a9b", "X"), ("#ee6677", "p")]
_WRAPPER_DASHES = {"doubling": "--", "budget": ":"}
# What sets apart policies that would otherwise look alike. The lengths are coprime.
_SHADES = (-0.45, 0.4, -0.7, 0.6, -0.25)
_DASHES = ("-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
_MARKERS = ("X", "^", "s", "o", "v", "D", "P")
_MOST_ALIKE = 60


class Style(NamedTuple):
    """`fill` colours areas, where a dash cannot tell a wrapper from its base."""

    color: str
    marker: str
    linestyle: str | tuple[int, tuple[int, ...]]
    fill: str
    extra: Mapping[str, object] = {}  # the user's keywords, which overrule the others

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

    def keywords(self, name: str) -> dict[str, Any]:
        """With the legend's text too, which is the policy's name unless the user gave another."""
        return {"label": literal(name)} | self.line


# By policy name: a colour, matplotlib's keywords for a line, or a style from `styles`.
Styles = Mapping[str, str | Mapping[str, object] | Style]


def shaded(color: str, amount: float) -> str:
    """Mixed with white, or with black if `amount` is negative."""
    rgb = np.array(colors.to_rgb(color))
    red, green, blue = rgb + abs(amount) * (float(amount > 0) - rgb)
    return colors.to_hex((red, green, blue))


def _unwrapped(spec: Mapping[str, Any]) -> tuple[str, str]:
    """The kind that gives a policy its colour, and its outermost wrapper's dash."""
    kind = spec["kind"]
    if kind in _WRAPPER_DASHES and "base" in spec:
        return _unwrapped(spec["base"])[0], _WRAPPER_DASHES[kind]
    return kind, "-"


def _candidates(name: str, dash: str) -> Iterator[Style]:
    start = zlib.crc32(name.encode()) % len(_SPARE_LOOKS)
    looks = [_LOOKS[name]] if name in _LOOKS else _SPARE_LOOKS[start:] + _SPARE_LOOKS[:start]
    for color, marker in looks:
        yield Style(color, marker, dash, shaded(color, {"-": 0, "--": 0.5, ":": 0.7}[dash]))
    for turn in itertools.count():
        shade = _SHADES[turn % len(_SHADES)] / (1 + turn // len(_SHADES) / 4)
        color = shaded(looks[0][0], shade)
        own_dash = _DASHES[turn % len(_DASHES)] if dash == "-" else dash
        yield Style(color, _MARKERS[turn % len(_MARKERS)], own_dash, color)


def _specs(results: xr.Dataset) -> dict[str, Mapping[str, object]]:
    """The whole sweep's policies, so that selecting some of them changes no look."""
    specs = json.loads(results.attrs.get("spec", "{}")).get("policies", {})
    present = policies_of(results)
    names = specs if set(present) <= set(specs) else present
    return {name: specs.get(name, {"kind": name.lower()}) for name in names}


def default_styles(specs: Mapping[str, Mapping[str, object]]) -> dict[str, Style]:
    found: dict[str, Style] = {}
    fills: set[str] = set()
    # A policy that is named for its kind has that kind's look, wherever it stands in the spec.
    for name in sorted(specs, key=lambda name: name.lower() != specs[name]["kind"]):
        candidates = list(itertools.islice(_candidates(*_unwrapped(specs[name])), _MOST_ALIKE))
        fresh = (style for style in candidates if style.fill not in fills)
        found[name] = next(fresh, candidates[len(found) % _MOST_ALIKE])
        fills.add(found[name].fill)
    return {name: found[name] for name in specs}


def styles(*results: xr.Dataset) -> dict[str, Style]:
    """One look for each policy of some sweeps, to pass as `styles` to every plot of any of them.

    Policies with the same name share a look, and all others differ. A look's `line` holds keywords
    for `Axes.plot`, and its `color` the colour alone.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> looks = bw.plots.styles(results) | {"ucb": {"color": "black", "label": "UCB"}}
    >>> [line.get_color() for line in bw.plots.against(results, "gap", styles=looks).lines]
    ['black', '#0072b2']
    """
    specs: dict[str, Mapping[str, object]] = {}
    for one in results:
        specs |= {name: spec for name, spec in _specs(select(one, {})).items() if name not in specs}
    return default_styles(specs)


def _restyled(default: Style, wanted: str | Mapping[str, object] | Style) -> Style:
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


def looks_for(cell: xr.Dataset, chosen: Styles | None) -> dict[str, Style]:
    """The defaults, under the user's choices. Those may name policies of other sweeps too."""
    if not isinstance(chosen, Mapping | None):
        raise InputError(f"styles = {chosen!r}: should be by name, such as {{'wiw': 'red'}}")
    looks = default_styles(_specs(cell))
    for name, wanted in (chosen or {}).items():
        if name in looks:
            with naming(f"the style of {name!r}"):
                looks[name] = _restyled(looks[name], wanted)
    return looks
