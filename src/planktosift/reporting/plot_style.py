"""The style of all plots, and their conversion to SVG."""

import io
import warnings
from collections.abc import Generator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

COLOURS = {"known": "#0072b2", "particle": "#d55e00", "novel": "#009e73"}
RC_PARAMS = {
    # Text is not converted to paths, so the browser renders any writing system with its own fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "planktosift",
    # A class name that contains $ is not a formula.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def use_plot_style() -> Generator[None]:
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render_svg(figure: Figure) -> bytes:
    """Return the SVG without a date, so that the same data gives the same bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
