"""The syntax for selecting columns and classes by name."""

import difflib
import fnmatch
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from mlkit.core.lazy import lazy
from mlkit.data.levels import match_labels
from mlkit.errors import UsageError
from mlkit.log_messages import format_list, quote_text
from mlkit.options.base import StringList, format_option, parse_assignment


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find_closest_name(requested: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` most similar to `requested`, or None if none is close."""
    by_key = {_normalize_name(name): name for name in names}
    closest = difflib.get_close_matches(_normalize_name(requested)[:200], by_key, n=1, cutoff=0.5)
    return by_key[closest[0]] if closest else None


def suggest_name(requested: str, names: Sequence[str]) -> str:
    """Return advice for the unknown name `requested`: the closest of `names`, otherwise a list of them."""
    closest = find_closest_name(requested, names)
    return f"did you mean {quote_text(closest, 80)}?" if closest else f"there are: {format_list(names, 12)}"


def find_class(name: str, classes: tuple[str, ...], option: str) -> int:
    """Return the code of the class `name`, or raise a UsageError that cites `option`."""
    code = match_labels([name], classes)[0]
    if np.isnan(code):
        raise UsageError(f"{option}: there is no class {quote_text(name)}", suggest_name(name, classes))
    return int(code)


class NameResolver:
    """A resolver of user input to column names. An exact match wins; otherwise case and extra spaces are ignored."""

    def __init__(self, names: Iterable[str], source: str) -> None:
        self.names = list(names)
        self.source = source
        self._index_by_name = {name: index for index, name in enumerate(self.names)}

    @lazy
    def _names_by_key(self) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name in self.names:
            names_by_key.setdefault(_normalize_name(name), []).append(name)
        return names_by_key

    def find(self, requested: str) -> str | None:
        """Return the name that matches `requested`, or None. Raise UsageError if it is ambiguous."""
        if (exact := unicodedata.normalize("NFC", requested.strip())) in self._index_by_name:
            return exact
        candidates = self._names_by_key.get(_normalize_name(requested), [])
        if len(candidates) > 1:
            raise UsageError(
                f"{quote_text(requested)} could mean {format_list(candidates)} in {self.source}", "spell it exactly"
            )
        return candidates[0] if candidates else None

    def require(self, requested: str, option: str) -> str:
        """Return the name that matches `requested`, or raise a UsageError that cites `option`."""
        if (name := self.find(requested)) is None:
            raise self._make_unknown_error(requested, option)
        return name

    def _make_unknown_error(self, requested: str, option: str) -> UsageError:
        cause = f"{format_option(option)}: {self.source} has no column {quote_text(requested)}"
        return UsageError(cause, suggest_name(requested, self.names))

    def select(self, items: StringList, option: str) -> dict[str, bool]:
        """Return the columns that the names, ranges and globs in `items` match, each with whether it was named."""
        selected: dict[str, bool] = {}
        for item in items or ():
            for part in self._split_item(item):
                if name := self.find(part):
                    selected[name] = True
                elif names := self._expand_range(part) or self._expand_glob(part):
                    selected = dict.fromkeys(names, False) | selected
                else:
                    ends = [end for end in part.split(":") if end.strip() and not self.find(end)]
                    raise self._make_unknown_error(ends[0] if ends else part, option)
        return selected

    def select_in_order(self, items: StringList, option: str) -> list[str]:
        """Return the columns that `select` matches, in the order of `items`."""
        parts = (part for item in items or () for part in self._split_item(item))
        return list(dict.fromkeys(name for part in parts for name in self.select([part], option)))

    def _split_item(self, item: str) -> list[str]:
        parts = [part for part in item.split(",") if part.strip()]
        return [item] if self.find(item) or not parts else parts

    def _expand_range(self, part: str) -> list[str]:
        for colon in (index for index, character in enumerate(part) if character == ":"):
            sides = (part[:colon], self.names[0]), (part[colon + 1 :], self.names[-1])
            first, last = (self.find(text) if text.strip() else open_end for text, open_end in sides)
            if first and last:
                low, high = sorted((self._index_by_name[first], self._index_by_name[last]))
                return self.names[low : high + 1]
        return []

    def _expand_glob(self, part: str) -> list[str]:
        pattern = _normalize_name(part).replace("[", "[[]")  # brackets are common in names: mass [kg]
        return [name for name in self.names if fnmatch.fnmatchcase(_normalize_name(name), pattern)]

    def parse_assignments(self, items: StringList, option: str, example: str) -> dict[str, str]:
        """Parse repeated or comma-separated COL=VALUE `items` to values by column. COL may match several columns."""
        values: dict[str, str] = {}
        for item in items or ():
            parts = item.split(",")
            if not all("=" in part for part in parts):
                parts = [item]
            for pair in parts:
                parse_assignment(pair, option, example)
                selector, _, value = pair.rpartition("=")
                values |= dict.fromkeys(self.select([selector], option), value)
        return values
