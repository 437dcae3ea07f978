"""HTML renderer. The output has no scripts or external resources, and the templates escape every value."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mlkit import __version__
from mlkit.log_messages import escape_controls
from mlkit.reporting.base import Page
from mlkit.reporting.blocks import TableBlock, get_cell_text
from mlkit.reporting.chart_layout import compute_bar_layout, compute_plot_layout

MAX_UNWRAPPED_PHRASE = 14
"""Maximum length of multi-word text that is never wrapped. Heuristic, for a phone's width."""
MAX_UNWRAPPED_WORD = 32
"""Maximum length of a single word that is never wrapped. Heuristic, for a phone's width."""


def _should_wrap(text: str) -> bool:
    return len(text) > (MAX_UNWRAPPED_PHRASE if " " in text else MAX_UNWRAPPED_WORD)


def _find_wrapped_columns(table: TableBlock) -> list[int]:
    """Return the indices of the columns whose text is long enough to wrap."""
    return [index for index in table.left if any(_should_wrap(get_cell_text(row[index])) for row in table.rows)]


def _sanitize_value(value: object) -> object:
    return escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("mlkit.reporting"),
        autoescape=True,
        finalize=_sanitize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        version=__version__,
        compute_bar_layout=compute_bar_layout,
        compute_plot_layout=compute_plot_layout,
        find_wrapped_columns=_find_wrapped_columns,
    )
    environment.filters.update(type_name=lambda block: type(block).__name__, cell_text=get_cell_text)
    return environment


def render_document(page: Page) -> str:
    """Render `page` as a standalone HTML document."""
    return _get_environment().get_template("document.html").render(page=page)


def render_fragment(page: Page) -> str:
    """Render `page` as a notebook element with scoped styles."""
    return _get_environment().get_template("page.html").render(page=page)
