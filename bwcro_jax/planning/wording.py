"""The question and the recommendation, in words."""

import math
import textwrap

import numpy as np

from bwcro_jax.core.labels import ResolvedSource
from bwcro_jax.planning.advice import Advice
from bwcro_jax.planning.belief import TableBelief
from bwcro_jax.planning.question import Question

_MAX_LISTED = 10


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
    if question.names and len(arms) > _MAX_LISTED:
        arms, which = np.argsort(-means)[:_MAX_LISTED], f"The {_MAX_LISTED} highest {noun}s"
    listed = ", ".join(f"{arm_name(question, arm)} {beliefs[arm]}" for arm in arms.tolist())
    return f"{which} are believed to be: {listed}."


def _describe_source(source: ResolvedSource, prices: np.ndarray) -> str:
    low, high = prices.min(), prices.max()
    average = "" if source.delay_law == "fixed" else " on average"
    terms = {
        f"costs {low:,.12g}" + (f" to {high:,.12g}" if high > low else ""): True,
        f"takes {counted(source.delay, 'decision')} to arrive{average}": source.delay,
        **dict.fromkeys(source.noise.in_words, True),
        f"is biased by ± {rough(source.bias_sd or 0, 2)} for each arm": source.bias_sd,
        f"is lost {100 * source.lost:g}% of the time": source.lost,
    }
    *others, last = (words for words, applies in terms.items() if applies)
    return f"{', '.join(others)} and {last}" if others else last


def describe_question(question: Question) -> list[str]:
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
        f"A label{f' from {name}' if name else ''} {_describe_source(source, prices)}."
        for (name, source), prices in zip(question.sources.items(), question.prices, strict=True)
    ]
    limit = [f"At most {counted(labels.rounds, 'order')} can be placed."] if labels.rounds else []
    return [f"{size} A {worth}", *origin, *offers, *limit]


def _spread(plan: Advice) -> list[str]:
    if not isinstance(believed := plan.question.believed, TableBelief):
        return []
    low, high = (rough(spread, 2) for spread in believed.spread_range)
    learnt = f"Net of noise, the arms' means have a spread of {low} to {high} (a 90% interval)."
    small = (
        "The pilot is too small to tell whether they differ. Rating each on about "
        f"{counted(plan.more_items, 'more item')} would probably show it."
    )
    return [learnt] * (low != high) + [small] * (plan.more_items > 0)


def _from(source: str) -> str:
    return f" from {source}" if source else ""


def _nothing(plan: Advice) -> list[str]:
    means = plan.question.believed.moments[0]
    arm = "any arm" if np.ptp(means) == 0 else arm_name(plan.question, int(means.argmax()))
    return [
        f"Buy no labels, and use {arm} throughout.",
        "No way of labelling showed a net gain larger than the simulation's error.",
    ]


def _batch(plan: Advice) -> list[str]:
    each, source = plan.choice["setting"], plan.choice["source"]
    return [
        f"Label each arm {each:,.0f} times, then keep to the best.",
        f"That is {plan.labels_range[1]:,} labels{_from(source)}, costing {rough(plan.spent)}.",
    ]


def _order_now(plan: Advice) -> list[str]:
    order, prefix = plan.order, "" if plan.question.names else "arm "
    if (total := int(order.labels.sum())) == 1:
        return [f"Start with a label of {prefix}{order.arm[0]}{_from(order.source[0])}."]
    lines = [
        f"Order {total:,} labels now, costing {rough(order.cost.sum())}: one for each of the next "
        f"{total:,} decisions."
    ]
    for source, rows in order.groupby("source", sort=False):
        pairs = zip(rows.labels, rows.arm, strict=True)
        listed = ", ".join(f"{labels:,} of {prefix}{arm}" for labels, arm in pairs)
        lines.append(f"  {source!s}: {listed}" if source else f"  {listed}")
    return lines


def _adaptive(plan: Advice) -> list[str]:
    labels, (low, high) = plan.question.labels, plan.labels_range
    shares = [f"{rough(n)}{_from(name)}" for name, n in plan.labels_by_source.items()]
    expected = (
        f"Expect about {rough(plan.labels)} labels{' in all' * (labels is not None)}"
        f"{' (' + ', '.join(shares) + ')' if len(shares) > 1 else ''}, costing "
        f"{rough(plan.spent)}; 9 runs in 10 buy between {low:,} and {high:,}."
    )
    kind = "paired_voi" if plan.question.paired else "voi"
    if labels is None or not labels.is_delayed:
        rule = "it buys labels one at a time while they pay, then keeps to the best arm."
        return [f"Use the {kind} policy: {rule}", expected, *_order_now(plan)]
    if labels.rounds == 1:
        return [*_order_now(plan), "When they are in, keep to the arm that then looks best."]
    return [
        *_order_now(plan),
        "While you wait, use the arm that looks best. Then plan again with the counts, or let the "
        f"{kind} policy place the later orders.",
        expected,
    ]


def _steps(plan: Advice) -> list[str]:
    if plan.steps.empty:
        return []
    believed, name = plan.question.believed, plan.steps.source[0]
    score = "average" if believed.is_real else "share of successes"
    lines = [
        f"To do it by hand{', with no judge' * bool(plan.question.judges)}, "
        f"label every arm that is left{',' * bool(name)}{_from(name)}"
        f"{', on the same items' * bool(plan.problem.items)}. Drop an arm when its {score} is too "
        f"far behind the leader's, and stop when one is left."
        f"{' Counts and averages include the pilot.' * bool(believed.pilot)}"
    ]
    if any(counts.source.noise != plan.question.sources[name].noise for counts in believed.pilot):
        _, totals, labels = believed.pooled(plan.question.sources[name])
        pairs = ", ".join(f"{rough(t)}/{rough(n)}" for t, n in zip(totals, labels, strict=True))
        lines.append(f"From {name}, the pilot is worth these totals/labels: {pairs}.")
    for each, lead in zip(plan.steps.labels_an_arm, plan.steps.lead, strict=True):
        gap = rough(lead, 2) if believed.is_real else f"{rough(100 * lead, 2)} points"
        action = f"drop those more than {gap} behind" if lead else "keep only the leader"
        lines.append(f"  at {counted(each, 'label')} an arm, {action}")
    return lines


def _judges(plan: Advice) -> list[str]:
    if not (names := " and ".join(plan.question.judges)):
        return []
    amount, margin = plan.judge_worth
    verdict = "That is worth having." if amount > margin else "It is unclear: you may leave it out."
    return [f"Using {names} adds {money(amount, margin)} to the gain. {verdict}"]


def _gains(plan: Advice) -> list[str]:
    choice, batch, labels = plan.choice, plan.best("batch"), plan.question.labels
    gains = {"nothing": money(plan.gain_over_nothing, choice["gain_margin"])}
    if plan.way != "nothing":
        low, high = map(rough, plan.gain_range)
        gains["nothing"] += f"; 9 runs in 10 gain between {low} and {high}"
    if labels is None:
        margin = math.hypot(plan.table.loss_margin.iloc[-1], choice["loss_margin"])
        gains["everything"] = money(plan.gain_over_everything, margin)
    lines = [f"Expected net gain over labelling {way}: {gain}" for way, gain in gains.items()]
    if plan.way != "voi" or (labels is not None and labels.rounds == 1):
        return lines
    if batch and batch["gain"] > batch["gain_margin"]:
        size = (
            f"about {batch['setting']:,.0f} an arm{_from(batch['source'])} "
            f"({batch['labels']:,.0f} in all), for a net gain of "
            f"{money(batch['gain'], batch['gain_margin'])} over labelling nothing"
        )
    else:
        size = "none: no size showed a gain"
    return [*lines, f"If labels must be ordered in one batch, order {size}."]


def _worth(amount: float, margin: float) -> str:
    if not amount and not margin:
        return "nothing"
    return money(amount, margin) + " (within chance)" * (abs(amount) < margin)


def _other_terms(plan: Advice) -> list[str]:
    lines = [
        f"  {row['source']}{' with ' * bool(row['source'])}{row['change']}: "
        + _worth(row["worth"], row["worth_margin"])
        for row in plan.what_if.to_dict("records")
    ]
    return ["What other terms would add to that gain, at the same prices:", *lines] if lines else []


def _wrapped(line: str) -> str:
    indent = "    " if line.startswith(" ") else ""
    return textwrap.fill(line, 100, subsequent_indent=indent, break_on_hyphens=False)


def describe(plan: Advice) -> str:
    advice = {"nothing": _nothing, "batch": _batch, "voi": _adaptive}[plan.way](plan)
    basis = (
        f"Gains are averages over {plan.trials:,} simulated runs drawn from that belief, ± a 95% "
        "interval."
    )
    parts = (
        describe_question(plan.question) + _spread(plan),
        advice,
        _steps(plan),
        _gains(plan) + _judges(plan),
        _other_terms(plan),
    )
    return "\n\n".join("\n".join(map(_wrapped, lines)) for lines in (*parts, [basis]) if lines)
