"""The `bwcro` command. Each command imports what it needs when it runs, so that help is quick."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from bwcro_jax.cli import plan, results, run
from bwcro_jax.errors import InputError

app = typer.Typer(
    help="Simulate bandits whose rewards are seen only if a label is paid for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_READERS = (results.table, results.compare, results.trials, results.plot)
for command in (run.sweep, run.tune, *_READERS, run.paper, plan.plan, run.check):
    app.command()(command)


def _show_warning(message: Warning | str, *where: Any, **stream: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 2 after bad input, and 1 after a failing disk or cluster."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="bwcro")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
