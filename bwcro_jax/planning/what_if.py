"""What faster or better labels would be worth, and what each source alone would lose.

Each change keeps the keys and the longest delay that the plan's program was compiled for.
"""

from collections.abc import Iterator

import pandas as pd
import xarray as xr

from bwcro_jax.core import Labels, Source
from bwcro_jax.core.component import with_fields
from bwcro_jax.limits import MAX_HORIZON, MAX_MAGNITUDE
from bwcro_jax.planning.simulation import Simulated, Simulator

_TRACE = 1e-9  # stands for none: at exactly 0 the key would drop out of the program
# Each key that can be improved, and what is said of a share of it.
_BETTER = {
    "flip": {"half the errors": 0.5, "no errors": _TRACE},
    "noise_var": {"half the noise variance": 0.5, "no noise": _TRACE},
    "lost": {"none lost": _TRACE},
}

Changed = Iterator[tuple[str, xr.Dataset]]


def _run(simulator: Simulator, labels: Labels) -> xr.Dataset:
    return simulator.asking(labels=labels).run(adapts=1)


def _with_terms(labels: Labels, source: str, **keys: object) -> Labels:
    if labels.sources is None:
        return with_fields(labels, **keys)
    changed = {source: with_fields(labels.sources[source], **keys)}
    return with_fields(labels, sources={**labels.sources, **changed})


def _improved(simulator: Simulator, labels: Labels, name: str, seller: Source) -> Changed:
    if delay := seller.delay:
        sooner = {"half the delay": delay // 2} if delay > 1 else {}
        sooner["no delay"] = 0
        found = _run(simulator, _with_terms(labels, name, delay=[delay, *sooner.values()]))
        (axis,) = set(found.regret.dims) - {"trial"}
        yield from ((words, found.sel({axis: steps})) for words, steps in sooner.items())
    for key, shares in _BETTER.items():
        for words, share in shares.items() if (now := getattr(seller, key)) else ():
            yield words, _run(simulator, _with_terms(labels, name, **{key: now * share}))


def _alone(simulator: Simulator, labels: Labels, name: str) -> xr.Dataset:
    """The other sources are priced beyond all that a run could earn."""
    question = simulator.question
    reach = question.horizon * (1 + question.believed.moments[1].max())
    for other, seller in question.sellers.items():
        if other != name:
            prices = None if seller.prices is None else [1.0] * question.arms
            price = min(100 * reach / question.cost, MAX_MAGNITUDE)
            labels = _with_terms(labels, other, price=price, prices=prices)
    return _run(simulator, labels)


def _changes(simulator: Simulator) -> Iterator[tuple[str, str, xr.Dataset]]:
    """The source that each change concerns, the change in words, and voi's trials after it."""
    labels, sellers = simulator.question.labels, simulator.question.sellers
    if labels is None:
        return
    for name, seller in sellers.items():
        yield from ((name, *change) for change in _improved(simulator, labels, name, seller))
    for name in sellers if len(sellers) > 1 else ():
        yield name, "no other source", _alone(simulator, labels, name)
    if labels.rounds is not None and labels.rounds < MAX_HORIZON:
        yield "", "one more round", _run(simulator, with_fields(labels, rounds=labels.rounds + 1))


def what_if(simulator: Simulator, simulated: Simulated) -> pd.DataFrame:
    """See `Plan.what_if`."""

    def or_nothing(outcome: xr.Dataset) -> xr.DataArray:
        return min(outcome.regret, simulated.unlabelled.regret, key=lambda r: float(r.mean()))

    now = or_nothing(simulated.adaptive)
    rows = [
        {"source": source, "change": change, **simulator.money("worth", now - or_nothing(then))}
        for source, change, then in _changes(simulator)
    ]
    return pd.DataFrame(rows, columns=["source", "change", "worth", "worth_margin"])
