"""The question in words, so that the user can see that it was understood; and numbers in words."""

import math

import numpy as np

from bwcro_jax.core import Source
from bwcro_jax.planning.question import Question

_MOST_LISTED = 10


def money(amount: float, margin: float = 0.0) -> str:
    """To the margin's second digit, or else to the amount's fourth."""
    unit = max(margin / 10, abs(amount) / 10_000)
    decimals = min(max(-math.floor(math.log10(unit)), 0), 12) if unit else 0
    return f"{amount:z,.{decimals}f}" + (f" ± {margin:,.{decimals}f}" if margin else "")


def rough(amount: float, digits: int = 3) -> str:
    """To so many digits, without an exponent."""
    if abs(amount) >= 10 ** (digits - 1):
        return f"{amount:,.0f}"
    return np.format_float_positional(amount, digits, fractional=False, trim="-")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def arm_name(question: Question, arm: int) -> str:
    return question.names[arm] if question.names else f"arm {arm}"


def _beliefs(question: Question) -> str:
    means, spreads = question.believed.moments
    pairs, real = list(zip(means, spreads, strict=True)), question.believed.is_real
    noun = "mean reward" if real else "success rate"
    beliefs = [
        money(m, s) if real else f"{100 * m:.3g}% ± {100 * s:.2g}%".replace("1e+02", "100")
        for m, s in pairs
    ]
    if len(set(beliefs)) == 1:
        return f"Each arm's {noun} is believed to be {beliefs[0]}."
    arms, which = np.arange(question.arms), f"{noun.capitalize()}s"
    if question.names and len(arms) > _MOST_LISTED:
        arms, which = np.argsort(-means)[:_MOST_LISTED], f"The {_MOST_LISTED} highest {noun}s"
    listed = ", ".join(f"{arm_name(question, arm)} {beliefs[arm]}" for arm in arms.tolist())
    return f"{which} are believed to be: {listed}."


def _terms(seller: Source, prices: np.ndarray) -> str:
    low, high = prices.min(), prices.max()
    average = "" if seller.delay_law == "fixed" else " on average"
    terms = {
        f"costs {low:,.12g}" + (f" to {high:,.12g}" if high > low else ""): True,
        f"takes {counted(seller.delay or 0, 'decision')} to arrive{average}": seller.delay,
        f"is wrong {100 * (seller.flip or 0):g}% of the time": seller.flip,
        f"has noise of variance {seller.noise_var:g}": seller.noise_var,
        f"is lost {100 * (seller.lost or 0):g}% of the time": seller.lost,
    }
    *others, last = (words for words, applies in terms.items() if applies)
    return f"{', '.join(others)} and {last}" if others else last


def setting(question: Question) -> list[str]:
    believed, labels = question.believed, question.labels
    size = f"{question.arms} arms, {question.horizon:,} decisions."
    worth = f"{'unit of reward' if believed.is_real else 'success'} is worth"
    worth = f"{worth} {question.reward_value:,.12g}. {_beliefs(question)}"
    if believed.is_real:
        worth += f" One reward varies by ± {rough(believed.reward_var[0] ** 0.5)}."
    origin = [question.origin] if question.origin else []
    if labels is None:
        return [f"{size} A label costs {question.label_cost:,.12g} and a {worth}", *origin]
    offers = [
        f"A label{f' from {name}' if name else ''} {_terms(seller, prices)}."
        for (name, seller), prices in zip(question.sellers.items(), question.prices, strict=True)
    ]
    limit = [f"At most {counted(labels.rounds, 'order')} can be placed."] if labels.rounds else []
    return [f"{size} A {worth}", *origin, *offers, *limit]
