"""How well two rows agree, in each field and in all their words together."""

from collections.abc import Callable

import numpy as np

from mlkit.cleaning.dependency_search import SAMPLED_ROWS, find_dependencies, pairs_sharing
from mlkit.core.arrays import Floats, Ints, Mask, Numbers, divide, drop_nan, iter_slices, subsample_evenly
from mlkit.core.distance.metrics import compute_great_circles
from mlkit.core.parallel import map_columns, parallel_map
from mlkit.core.sampling import sample_indices
from mlkit.data.dates import SECONDS_PER_DAY
from mlkit.linkage.records import Overlap, Records
from mlkit.linkage.weights import WORD_WEIGHTS, Agreement, MatchWeights

# These were set by hand, on the development sets of benchmarks/matches.py.
SHORT_VALUE = 24
"""Values of up to so many characters are also compared by their edit distance."""
UNLIKE_EDITS = 0.5
"""Such values have nothing in common once this share of their characters differs."""
SEVERAL_WORDS = 1.2
"""A field with more words in its average value is compared by its terms."""
MOST_DISCOUNT = 0.99
"""A value that one row has counts as at least a hundredth of a row."""
DIGIT_SLIP = 0.2
"""One wrong digit counts as this share of a number, however long that is."""
SLIPS_PER_NUMBER = 5
"""A number is a likely slip from about so many others."""
SAMPLED_PLACES = 20_000
"""So many pairs of places show how far apart unrelated ones lie."""
CLOSE_NATS = 5.0
"""Two quantities agree fully if chance would bring two as close once in exp(this) times."""
ALMOST_EQUAL = 0.99
"""Two different quantities are at most so similar."""
CLOSE_COUNTS = 0.6
"""Whole numbers and dates that are less similar than this by their size simply differ."""

# These were set by hand, on the development sets of benchmarks/matches.py.
HOPELESS_LOG_ODDS = -6.0
"""A pair that fails the chance test so clearly has a probability below 0.003, whatever its words."""
ROWS_PER_KEY = 3
"""A field determines others only if its values have so many rows on average, as postcodes do."""
MOST_DISAGREEMENT = 0.6
"""Rows that share such a value differ in the other field at most this share as often as any two."""
ALIKE_ROWS = 0.3
"""Rows whose other words have a higher cosine, on average, share a value because they are duplicates."""
BLOCK_WORDS = 60_000
"""A block of pairs has about so many words on each side, so that its terms stay in cache."""


def _discounted(counts: Numbers) -> Floats:
    """Return the counts less the share of a sighting that would not recur (Ney and others, 1994)."""
    once, twice = (np.count_nonzero(counts == count) for count in (1, 2))
    return np.asarray(np.maximum(counts, 1) - min(MOST_DISCOUNT, (once + 1) / (once + 2 * twice + 1)))


class FieldComparer:
    """This compares the values of one field."""

    def __init__(self, records: Records, place: int) -> None:
        self.records = records
        self.kind = records.fields[place].kind
        self.values = records.values[:, place]
        self.numbers = records.numbers[place]
        stored = self.values[records.distinct]
        self.known = max(1, int(np.count_nonzero(stored >= 0)))
        self.mean_words = records.word_counts(stored).sum() / self.known
        self.terms = records.whole_words([place]) if self.kind == "prose" else None
        if self.kind == "text" and self.mean_words > SEVERAL_WORDS:
            self.terms = records.terms([place])
        self.counts = records.value_counts([place])
        self.information = np.log(self.known / _discounted(self.counts)).astype(np.float32)
        if self.terms:
            # A value that the other table has seldom or never is as rare as its words together.
            by_word = np.log(self.known / _discounted(records.word_frequencies([place])))
            is_in_field = np.bincount(self.values + 1, minlength=len(self.counts) + 1)[1:] > 0
            used = np.flatnonzero(is_in_field & (self.counts <= 2))
            owner, words = records.words_of(used[:, None])
            self.information[used] = np.maximum(self.information[used], np.bincount(owner, by_word[words], len(used)))
        self.ordered = np.empty(0) if self.numbers is None else self._ordered_numbers(self.numbers[records.distinct])

    def _ordered_numbers(self, numbers: Floats) -> Floats:
        """Return the other table's values in order or, for places, the distances between some of them."""
        if self.kind != "place":
            return np.sort(drop_nan(numbers))
        shuffled = np.random.default_rng(0).permutation(subsample_evenly(numbers, SAMPLED_PLACES))
        return np.sort(drop_nan(compute_great_circles(shuffled, np.roll(shuffled, 1, axis=0))))

    def _closeness(self, left: Ints, right: Ints) -> Floats:
        """Return minus the logarithm of the chance that an unrelated row's quantity is as close."""
        assert self.numbers is not None
        own, other = self.numbers[left], self.numbers[right]
        if self.kind == "place":
            within = np.searchsorted(self.ordered, compute_great_circles(own, other), "right")
        else:
            reach = np.abs(own - other)
            within = np.searchsorted(self.ordered, own + reach, "right") - np.searchsorted(self.ordered, own - reach)
        return np.asarray(np.log((len(self.ordered) + 1) / np.maximum(within, 0.5)))

    def _spelling(self, own: Ints, other: Ints) -> Floats:
        """Return how alike pairs of different values are written."""
        from rapidfuzz.distance import OSA
        from rapidfuzz.process import cpdist

        records = self.records
        similarity: Floats = np.zeros(len(own))
        if self.terms:
            values, places = np.unique(np.append(own, other), return_inverse=True)
            similarity = records.overlap(self.terms, values[:, None], *np.split(places, 2)).cosine
        lengths = np.maximum(records.lengths[own], records.lengths[other])
        short = np.flatnonzero(lengths <= SHORT_VALUE)
        edits = cpdist(records.strings[own[short]], records.strings[other[short]], scorer=OSA.distance)
        if self.kind in ("code", "count", "date"):  # among digits, a second edit is as good as any other number
            edits = np.where(edits > 1, lengths[short], np.maximum(1, lengths[short] * DIGIT_SLIP))
        similarity[short] = np.maximum(similarity[short], 1 - edits / lengths[short] / UNLIKE_EDITS)
        return similarity

    def compare(self, left: Ints, right: Ints) -> tuple[Floats, Floats]:
        """Return the (pairs,) similarities and information."""
        own, other = self.values[left], self.values[right]
        is_known = (own >= 0) & (other >= 0)
        similarity = np.where(is_known, own == other, np.nan)
        information = (
            np.minimum(self.information[own], self.information[other]) if len(self.information) else similarity
        )
        differ = np.flatnonzero(is_known & ((own != other) | (self.kind == "place")))
        similarity[differ] = 0 if self.kind in ("amount", "place") else self._spelling(own[differ], other[differ])
        if self.kind in ("count", "date") and len(self.ordered):  # in a short range, many values are a slip apart
            steps = np.ptp(self.ordered) / (SECONDS_PER_DAY if self.kind == "date" else 1)
            information[differ] = np.minimum(information[differ], np.log(max(1, steps / SLIPS_PER_NUMBER)))
        # Two sources measure a thing slightly apart. Within one table, close values are those of similar things.
        if self.numbers is not None and (self.kind == "place" or self.records.count > self.records.stored):
            closeness = self._closeness(left[differ], right[differ])
            share = ALMOST_EQUAL * np.minimum(closeness / min(CLOSE_NATS, np.log(len(self.ordered) + 1) + 1), 1)
            is_close = (share > similarity[differ]) & ((self.kind in ("amount", "place")) | (share > CLOSE_COUNTS))
            similarity[differ[is_close]] = share[is_close]
            information[differ[is_close]] = closeness[is_close]
        return similarity, np.where(is_known, information, np.nan)


def _containment(overlap: Overlap) -> Floats:
    return divide(overlap.shared, np.minimum(overlap.own, overlap.other), 0)


class Comparer:
    """This compares any two of the records."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.terms = records.terms(records.naming)
        self.fields = map_columns(
            lambda place: FieldComparer(records, place), range(len(records.fields)), records.count
        )
        self.texts = [at for at, field in enumerate(records.fields) if field.kind in ("text", "prose", "code")]
        self.numbers = records.numbers_among(self.terms)
        self.codes = records.codes(self.texts)
        self.dependencies = self._dependencies()
        dependents = {dependent for _, dependent in self.dependencies}
        self.naming = [at for at in records.naming if at not in dependents] or records.naming

    def _dependencies(self) -> list[tuple[int, int]]:
        """Return the pairs of a field and a coarser one that follows from it."""
        sizes = [field.known / max(1, int(np.count_nonzero(field.counts))) for field in self.fields]
        keys = [at for at, size in enumerate(sizes) if size >= ROWS_PER_KEY]
        columns: list[Ints] = [field.values[self.records.distinct] for field in self.fields]
        found = find_dependencies(columns, keys, MOST_DISAGREEMENT)
        found = [(key, other) for key, other in found if (sizes[key], key) < (sizes[other], other)]

        def are_duplicates(key: int) -> bool:
            """Return whether the rows that share the key are alike in what does not follow from it, too."""
            rest = [at for at in self.records.naming if at != key and (key, at) not in found]
            sample = sample_indices(len(columns[key]), SAMPLED_ROWS, 0)
            first, second = pairs_sharing(columns[key][sample])
            values = self.records.values[self.records.distinct[sample[np.append(first, second)]]][:, rest]
            pairs = np.split(np.arange(len(values)), 2)
            return not rest or bool(np.mean(self.records.overlap(self.terms, values, *pairs).cosine) > ALIKE_ROWS)

        true_keys = {key for key in dict(found) if not are_duplicates(key)}
        return [(key, other) for key, other in found if key in true_keys]

    def _in_blocks(self, compare: Callable[[Ints, Ints], Floats], left: Ints, right: Ints) -> Floats:
        """Return the figures of all pairs. This is quickest if the pairs are sorted by their left rows."""
        step = int(BLOCK_WORDS / (1 + sum(field.mean_words for field in self.fields)))
        blocks = list(iter_slices(len(left), step)) or [slice(0)]
        return np.concatenate(parallel_map(lambda some: compare(left[some], right[some]), blocks))

    def _fields(self, left: Ints, right: Ints) -> Floats:
        """Return the (pairs, 2, fields) similarities and information."""
        figures = np.array([field.compare(left, right) for field in self.fields], np.float32).T
        similarity, information = figures[:, 0], figures[:, 1]
        for determinant, dependent in self.dependencies:  # the same town is no news beside the same postcode
            information[(similarity[:, determinant] == 1) & (similarity[:, dependent] == 1), dependent] = 0
        return figures

    def _words(self, left: Ints, right: Ints) -> Floats:
        """Return `Agreement.words`."""
        records = self.records
        if not self.texts:
            return np.full((len(left), len(WORD_WEIGHTS)), np.nan, np.float32)
        rows, places = np.unique(np.append(left, right), return_inverse=True)
        pairs = np.split(places, 2)
        names = records.values[rows][:, self.naming]
        terms = records.overlap(self.terms, names, *pairs)
        numbers = records.overlap(self.numbers, names, *pairs)
        codes = records.overlap(self.codes, records.values[rows][:, self.texts], *pairs)
        measures = [
            terms.cosine,
            _containment(terms),
            (numbers.own * numbers.other > 0) * (1 - _containment(numbers)),
            np.sqrt(codes.shared) / (1 + np.log(1 + len(records.distinct))),
            (codes.own * codes.other > 0) & (codes.shared == 0),
        ]
        return np.array(measures, np.float32).T

    def compare(self, left: Ints, right: Ints, weights: MatchWeights) -> Agreement:
        """Return the agreement of each pair. The words, which cost most, are 0 where the fields leave no hope."""
        agreement = self._by_fields(left, right)
        return self._with_words(agreement, left, right, weights, np.zeros(len(left), bool))

    def learn(
        self, left: Ints, right: Ints, sample: Ints, fit: Callable[[Agreement], MatchWeights]
    ) -> tuple[Agreement, MatchWeights]:
        """Return what `compare` does, with the weights that are fitted to a sample of the pairs."""
        agreement = self._by_fields(left, right)
        is_done = np.bincount(sample, minlength=len(left)) > 0
        agreement.words[is_done] = self._in_blocks(self._words, left[is_done], right[is_done])
        weights = fit(agreement.take(sample))
        return self._with_words(agreement, left, right, weights, is_done), weights

    def _by_fields(self, left: Ints, right: Ints) -> Agreement:
        figures = self._in_blocks(self._fields, left, right)
        return Agreement(figures[:, 0], figures[:, 1], np.zeros((len(left), len(WORD_WEIGHTS)), np.float32))

    def _with_words(
        self, agreement: Agreement, left: Ints, right: Ints, weights: MatchWeights, is_done: Mask
    ) -> Agreement:
        has_hope = weights.beyond_chance(agreement, len(self.records.distinct)) > HOPELESS_LOG_ODDS
        agreement.words[~has_hope] = 0
        rest = np.flatnonzero(has_hope & ~is_done)
        agreement.words[rest] = self._in_blocks(self._words, left[rest], right[rest])
        return agreement
