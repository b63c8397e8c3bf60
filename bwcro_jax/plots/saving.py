"""Saving figures with TrueType fonts, since journals refuse matplotlib's default of Type 3."""

import functools
import io
import warnings
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from bwcro_jax.atomic import write_atomically

_TRUETYPE = 42
# Without these, each format would record when it was written.
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def _savefig(figure: Figure, fname: object, **options: object) -> None:
    fonts = mpl.rc_context({"pdf.fonttype": _TRUETYPE, "ps.fonttype": _TRUETYPE})
    if isinstance(fname, PdfPages):
        # It writes its fonts when it is closed, and they must be of the type that its pages used.
        fonts = mpl.rc_context()
        if mpl.rcParams["pdf.fonttype"] != _TRUETYPE:
            warnings.warn(
                "this PdfPages will have Type 3 fonts; to avoid them, open and close it inside "
                f"`with matplotlib.rc_context({{'pdf.fonttype': {_TRUETYPE}}})`",
                stacklevel=2,
            )
    with fonts:
        type(figure).savefig(figure, fname, **options)  # type: ignore[arg-type]


def embed_truetype(ax: Axes) -> None:
    """Make `savefig` do so for this one figure. matplotlib has only a global setting for it."""
    figure = ax.figure.figure  # the whole figure, if the axes are in a subfigure
    vars(figure).setdefault("savefig", functools.partial(_savefig, figure))


def save_figure(figure: Figure, path: Path) -> None:
    """In the format of the path's suffix. The same figure always gives the same bytes."""
    file_format, buffer = path.suffix.removeprefix("."), io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "bwcro"}):
        _savefig(figure, buffer, format=file_format, dpi=160, metadata=_UNDATED.get(file_format))
    write_atomically(path, buffer.getbuffer(), durable=False)
