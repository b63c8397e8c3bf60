"""Writes api.md from the docstrings, whose examples the tests run."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bwcro_jax

_PREAMBLE = """# API reference

Every export, with `import bwcro_jax as bw`. An example also assumes the names of its own section,
as after `from bwcro_jax.policies import *`. `make api` builds this page from the docstrings.
"""
_WITH_METHODS = ("Agent", "Env", "Obs", "Policy")


def exports() -> Iterator[tuple[str, str, Any]]:
    """The section, name and value of each export, with the top level first."""
    members = {name: getattr(bwcro_jax, name) for name in bwcro_jax.__all__}
    modules = {f"bw.{name}": value for name, value in members.items() if inspect.ismodule(value)}
    for section, module in {"bw": bwcro_jax, **modules}.items():
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield section, name, value


def _parameters(value: Any) -> str:
    if isinstance(value, type) and issubclass(value, Exception):
        return "message"
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare))[1:-1])


def _methods(cls: type) -> Iterator[str]:
    """The documented methods and properties, a class's own first."""
    names = dict.fromkeys(name for owner in cls.__mro__ for name in vars(owner) if name[0] != "_")
    for name in names:
        member = getattr(cls, name)
        is_property = isinstance(member, property)
        if (is_property or inspect.isroutine(member)) and member.__doc__:
            call = name if is_property else f"{name}({_parameters(member)})"
            yield f"- `{call}`: {' '.join(member.__doc__.partition('>>>')[0].split())}"


def _markdown(docstring: str) -> str:
    prose, prompt, example = docstring.partition(">>>")
    listed = re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", prose, flags=re.MULTILINE)
    listed = re.sub(r"^ {4,}", "  ", listed, flags=re.MULTILINE)
    return f"{listed.strip()}\n\n```pycon\n{prompt}{example}\n```\n"


def render() -> str:
    pieces, current = [_PREAMBLE], ""
    for section, name, value in exports():
        if section != current:
            pieces.append(f"## {section}\n")
            current = section
        pieces += [f"### {name}\n", f"`{section}.{name}({_parameters(value)})`\n"]
        pieces.append(_markdown(inspect.cleandoc(value.__doc__)))
        if section == "bw" and name in _WITH_METHODS:
            pieces.append("\n".join(_methods(value)) + "\n")
    return "\n".join(pieces)


if __name__ == "__main__":
    (Path(__file__).parent / "reference" / "api.md").write_text(render(), encoding="utf-8")
