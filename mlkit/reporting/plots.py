"""--plot: SVG and PNG files, through matplotlib."""

import io
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlkit.errors import Message, UsageError
from mlkit.log_messages import escape_controls, log_warning
from mlkit.reporting.formatting import truncate_text

DrawFunction = Callable[[Any], None]
"""Function that draws on a matplotlib `Axes`."""

MAX_PLOT_LABELS = 40
"""Maximum number of classes, clusters or columns labelled in a plot. Heuristic."""
MAX_PLOT_POINTS = 5000
"""Number of points to which longer lines and scatters are subsampled. Heuristic."""
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "mlkit",
    "svg.fonttype": "none",
}
"""Matplotlib settings that keep dollar signs in labels literal and make the output byte-for-byte reproducible."""


def require_matplotlib(path: Path | None) -> None:
    """Raise `UsageError` if a plot `path` is given and matplotlib is not installed."""
    if path and not find_spec("matplotlib"):
        raise UsageError("--plot needs the plot extra", 'install it from the checkout with: pip install ".[plot]"')


def format_label(name: str) -> str:
    """Truncate `name` to fit an axis or a legend."""
    return escape_controls(truncate_text(name, 24))


def render_plot(path: Path, draw: DrawFunction) -> bytes:
    """Return the image drawn by `draw`, in the format given by the suffix of `path`."""
    from matplotlib import style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    image_format = path.suffix[1:].lower()
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure((6, 5.5), layout="constrained")
        draw(figure.subplots())
        figure.savefig(image, format=image_format, dpi=130, metadata={"Date": None} if image_format == "svg" else None)
    if image_format == "png" and any(str(warning.message).startswith("Glyph") for warning in caught):
        log_warning(Message(f"{path} shows boxes for characters that its font lacks", "an .svg keeps them as text"))
    return image.getvalue()


def set_plain_ticks(axes: Any) -> None:
    """Label both axes with plain numbers instead of an offset and an exponent."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axes.locator_params(axis="x", nbins=5)
