"""A sheet as LaTeX or as Markdown. Users' text is escaped, so that it reads as they typed it."""

import re

from bwcro_jax.stats.ranking import Entry, Sheet

# pdfLaTeX has Greek letters only as mathematics.
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωϵΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma "
        "tau upsilon varphi chi psi omega epsilon Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi "
        "Omega".split(),
        strict=True,
    )
)
_MATHS = _GREEK | {"±": "pm", "≤": "leq", "≥": "geq", "∞": "infty", "√": "surd"}
_LATEX = str.maketrans(
    {symbol: rf"\{symbol}" for symbol in "&%$#_{}"}
    # At the start of a row, these would be read as options of the line break before them.
    | {symbol: f"{{{symbol}}}" for symbol in "[*"}
    | {symbol: f"${symbol}$" for symbol in "<>|"}
    | {symbol: rf"$\{name}$" for symbol, name in _MATHS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "−": "$-$",
    }
)
_NEGATIVE_NUMBER = re.compile(r"^-(?=[\d,.]+( ±|$))")


def _latex_text(text: str) -> str:
    escaped = _NEGATIVE_NUMBER.sub("−", text).translate(_LATEX)
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # or "--" would be set as a dash


def _markdown_text(text: str) -> str:
    # An underscore inside a word marks nothing up, and most names have one.
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _note(sheet: Sheet, tie: str) -> str:
    marks = f" Bold: the best. {tie}: not shown to be worse than it, by {sheet.method}."
    return sheet.note + (marks if sheet.method else "")


def latex(sheet: Sheet) -> str:
    """A `tabular` with the rules of the booktabs package, under its caption as a comment."""
    forms = {"best": r"\textbf{{\boldmath {}}}", "tie": r"\underline{{{}}}", "": "{}"}

    def row(entries: list[Entry]) -> str:
        return " & ".join(forms[mark].format(_latex_text(text)) for text, mark in entries) + r" \\"

    lines = [f"% {_latex_text(_note(sheet, 'Underlined'))}"] if sheet.note else []
    lines += [rf"\begin{{tabular}}{{{sheet.aligns.translate(str.maketrans('<>', 'lr'))}}}"]
    lines += [r"\toprule", row([*map(Entry, sheet.headings)]), r"\midrule", *map(row, sheet.rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def markdown(sheet: Sheet) -> str:
    """A pipe table, over its caption."""
    forms = {"best": "**{}**", "tie": "*{}*", "": "{}"}
    rules = [{"<": ":---", ">": "---:"}[align] for align in sheet.aligns]
    body = [[forms[mark].format(_markdown_text(text)) for text, mark in row] for row in sheet.rows]
    rows = [[*map(_markdown_text, sheet.headings)], rules, *body]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines += ["", _markdown_text(_note(sheet, "Italic"))] if sheet.note else []
    return "\n".join([*lines, ""])
