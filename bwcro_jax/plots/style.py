"""One look for each policy, the same in every figure.

The colours come from Okabe and Ito's and Paul Tol's colour-blind-safe sets. Markers and dashes
carry the same distinctions in grey.
"""

import itertools
import json
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colors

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
    linestyle: Any
    fill: str

    @property
    def line(self) -> dict[str, Any]:
        """Keywords for `Axes.plot`."""
        face = self.color if self.linestyle == "-" else "white"
        return {
            "color": self.color,
            "linestyle": self.linestyle,
            "linewidth": 1.6,
            "marker": self.marker,
            "markersize": {"*": 7.5, "P": 6, "X": 6}.get(self.marker, 4.5),
            "markeredgewidth": 0.8,
            "markerfacecolor": face,
        }


def shaded(color: str, amount: float) -> str:
    """Mixed with white, or with black if `amount` is negative."""
    rgb = np.array(colors.to_rgb(color))
    red, green, blue = rgb + abs(amount) * (float(amount > 0) - rgb)
    return colors.to_hex((red, green, blue))


def _unwrapped(spec: dict[str, Any]) -> tuple[str, str]:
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


def styles(results: xr.Dataset) -> dict[str, Style]:
    """Each label's style. The whole spec counts, so selecting some policies changes none."""
    specs = json.loads(results.attrs.get("spec", "{}")).get("policies", {})
    present = np.atleast_1d(results["policy"].values).tolist()
    labels = list(specs) if set(present) <= set(specs) else present
    found: dict[str, Style] = {}
    fills: set[str] = set()
    for label in labels:
        kind, dash = _unwrapped(specs.get(label, {"kind": label.lower()}))
        candidates = list(itertools.islice(_candidates(kind, dash), _MOST_ALIKE))
        fresh = (style for style in candidates if style.fill not in fills)
        found[label] = next(fresh, candidates[len(found) % _MOST_ALIKE])
        fills.add(found[label].fill)
    return found
