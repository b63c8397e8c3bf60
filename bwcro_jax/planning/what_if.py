"""What faster or better labels would be worth, and what each source alone would lose."""

from collections.abc import Iterator

import pandas as pd
import xarray as xr

from bwcro_jax.core import Labels, Source
from bwcro_jax.core.component import with_fields
from bwcro_jax.limits import MAX_HORIZON
from bwcro_jax.planning.pilot import Sellers
from bwcro_jax.planning.question import Question
from bwcro_jax.planning.simulation import Simulated, Simulator
from bwcro_jax.policies import VoI

# Stands for none. At exactly 0 the key would drop out of the program, which would compile again.
_TRACE = 1e-9
# Each key that can be improved, and what is said of a share of it.
_BETTER = {
    "delay": {0.5: "half the delay", 0: "no delay"},
    "flip": {0.5: "half the errors", _TRACE: "no errors"},
    "noise_var": {0.5: "half the noise variance", _TRACE: "no noise"},
    "lost": {_TRACE: "none lost"},
}


def _labels(sellers: Sellers, rounds: int | None) -> Labels:
    if "" in sellers:
        keys = {key: value for key, value in vars(sellers[""]).items() if key != "price"}
        return Labels(**keys, rounds=rounds)
    return Labels(sources=sellers, rounds=rounds)


def _scaled(seller: Source, key: str, share: float) -> Source:
    now = getattr(seller, key)
    return with_fields(seller, **{key: type(now)(now * share)})


def _changes(question: Question) -> Iterator[tuple[str, str, Labels]]:
    """Each change in words, the source that it concerns, and the labels after it."""
    sellers, rounds = dict(question.sellers), question.labels and question.labels.rounds
    for name, seller in sellers.items():
        for key, shares in _BETTER.items():
            for share, words in shares.items() if getattr(seller, key) else ():
                yield words, name, _labels(sellers | {name: _scaled(seller, key, share)}, rounds)
    if rounds is not None and rounds < MAX_HORIZON:
        yield "one more round", "", _labels(sellers, rounds + 1)
    for name, seller in sellers.items() if len(sellers) > 1 else ():
        yield "no other source", name, _labels({name: seller}, rounds)


def what_if(simulator: Simulator, simulated: Simulated) -> pd.DataFrame:
    """See `Plan.what_if`."""

    def or_nothing(outcome: xr.Dataset) -> xr.DataArray:
        return min(outcome.regret, simulated.unlabelled.regret, key=lambda r: float(r.mean()))

    now, rows = or_nothing(simulated.adaptive), []
    for change, source, labels in _changes(simulator.question):
        then = or_nothing(simulator.asking(labels=labels).run(VoI()))
        rows.append({"change": change, "source": source, **simulator.money("worth", now - then)})
    return pd.DataFrame(rows, columns=["change", "source", "worth", "worth_margin"])
