"""User-facing errors. Advice is structured data, so that a command shows only the advice its options support."""

from collections.abc import Callable, Collection
from typing import NamedTuple


class Advice(NamedTuple):
    """A suggested fix. Code shared by several commands declares the options it requires; a plain string needs none."""

    text: str
    requires: str = ""
    """Space-separated options that a command must have for the advice to apply."""


class Message:
    """A summary of a problem or decision, with advice on it."""

    def __init__(self, summary: str, *advice: str | Advice) -> None:
        self.summary = summary
        self.advice = [Advice(item) if isinstance(item, str) else item for item in advice if item]

    def _filter_advice(self, option_names: Collection[str] | None) -> list[Advice]:
        return [
            item
            for item in self.advice
            if option_names is None or all(name in option_names for name in item.requires.split())
        ]

    def rewrite(self, rewrite_text: Callable[[str], str], option_names: Collection[str] | None = None) -> "Message":
        """Return a copy with `rewrite_text` applied, keeping only the advice that `option_names` supports."""
        return Message(
            rewrite_text(self.summary),
            *(item._replace(text=rewrite_text(item.text)) for item in self._filter_advice(option_names)),
        )

    def format_advice(self, option_names: Collection[str] | None = None) -> str:
        """Join the advice that `option_names` supports, or all advice if it is None."""
        return "; ".join(item.text for item in self._filter_advice(option_names))

    def format_line(self, option_names: Collection[str] | None = None) -> str:
        """Return the summary and the supported advice as one line."""
        return "; ".join(filter(None, (self.summary, self.format_advice(option_names))))

    def __str__(self) -> str:
        return self.format_line()


class MlkitError(Exception):
    """Base class of mlkit's errors. `cause` describes the problem and `remedy` suggests fixes."""

    status = 1

    def __init__(self, cause: str, *advice: str | Advice) -> None:
        super().__init__(cause, *advice)
        self.message = Message(cause, *advice)

    @property
    def cause(self) -> str:
        """The description of the problem."""
        return self.message.summary

    @property
    def remedy(self) -> str:
        """The suggested fixes."""
        return self.message.format_advice()

    def reword(self, rewrite_text: Callable[[str], str], option_names: Collection[str] | None) -> None:
        """Apply `rewrite_text` to the message in place, keeping only the advice that `option_names` supports."""
        self.message = self.message.rewrite(rewrite_text, option_names)
        self.args = (self.cause, *self.message.advice)

    def __str__(self) -> str:
        return str(self.message)


class DataError(MlkitError):
    """Invalid or unusable input data."""


class UsageError(MlkitError):
    """Options that conflict with each other or with the input."""

    status = 2


class StepError(UsageError):
    """A pipeline step that cannot be parsed."""

    def reword(self, rewrite_text: Callable[[str], str], option_names: Collection[str] | None) -> None:
        """Leave the message unchanged, since steps use command-line syntax even in Python."""


class GateError(MlkitError):
    """A failed quality gate, raised after the work has completed."""

    status = 3
    result: object = None
    """The value that the Python call would have returned."""


class ClosedPipeError(MlkitError):
    """An output pipe closed by its reader, such as `head`. The exit status matches termination by SIGPIPE."""

    status = 141
