"""The odds that two rows are the same thing, learned without labels.

A pair must pass two tests. Its agreement must be beyond chance, by the model of Fellegi and Sunter (1969). That model
takes the fields for independent, which they are for people but not for the products of one range. So the rows' words
must also be alike as a whole. The odds are about the lower of the two.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import Floats, Ints, Mask, broadcast_group_max, divide
from mlkit.core.lazy import lazy

# These were chosen on the development sets of benchmarks/matches.py, whole and with most or all matches taken out.
PRIOR_LEVELS = np.array([0.05, 0.05, 0.05, 0.1, 0.15, 0.6])
"""Before any is seen, true pairs have these levels of similarity in a field, from none to full."""
PRIOR_PAIRS = 5
"""That guess counts as much as so many pairs."""
SIMILARITIES = (0, 0.25, 0.6, 1)
INFORMATION_SHARES = (0, 0.15, 0.75, 1)
"""Two values that are so similar have this share of the information of equal ones."""
WORD_WEIGHTS = np.array([7.1, 4.8, -1.7, 2.1, -0.7])
FIELDS_WEIGHT = 3.0
WORD_OFFSET = -8.2
"""These turn the measures of `Agreement.words`, and the mean similarity of the fields, into log odds."""
NEARLY_SAME = 0.85
SAME_WORDS_BONUS = 3.0
"""From that cosine up the log odds rise by up to so much more, so that the same words beat a crowd of near ones."""
MOST_FIELD_NATS = 10.0
"""In that mean, a field counts for its information, up to this much."""
USUAL_DISAGREEMENT = 0.04
"""A field counts against the words only where fewer of the true pairs agree as little."""
SAMENESS_WEIGHT = 1.5
"""A field that agrees counts for the words by this, times how much more often it does in true pairs than in rivals."""
OWN_TABLE_WEIGHTS = np.array([0, 0, -1.0, 0, -1.5])
"""Within one table these are added, since rows that differ just in a number or a code are often variants of a thing."""
FIRST_SHARES = (0.1, 0.5)
"""The share of rows with a duplicate, and that with a match in another table, is first taken to be so much."""
SURE_MARGIN = 2.0
"""Duplicates have no rivals to keep false ones down, so learning takes their log odds to be so much lower."""
LINK_BONUS = 1.0
"""Between two tables, the chance test is this much milder than in theory, since it takes a slip for too common."""
USUAL_DISSENT = 0.1
MOST_LENIENCE = 6.0
"""If the words reject less than that share of what passes the chance test, theirs is eased by up to so many nats."""
MATCHED_SHARES = (0.002, 0.99)
"""The estimated share of rows with a match stays within these bounds."""
ROUNDS = 5


@dataclass(frozen=True, eq=False)
class Agreement:
    """This says how well some pairs of rows agree. A field with a gap on either side has NaN."""

    similarity: Floats
    """(pairs, fields): from 0 for nothing in common to 1 for the same value."""
    information: Floats
    """(pairs, fields): minus the logarithm of the chance that an unrelated row has the commoner of the two values."""
    words: Floats
    """(pairs, 5): the rows' words as a whole, whichever fields they stand in, or NaN if no field is text.

    The measures are their cosine, the share of the shorter row that the longer one has, the share of numbers that the
    other row lacks, the rarity of shared codes, and whether both rows have codes but share none.
    """

    def take(self, pairs: Ints) -> "Agreement":
        """Return the agreement of some of the pairs."""
        return Agreement(self.similarity[pairs], self.information[pairs], self.words[pairs])

    def followed_by(self, more: "Agreement") -> "Agreement":
        """Return the agreement of these pairs and some more."""
        return Agreement(
            *(np.concatenate([getattr(one, field.name) for one in (self, more)]) for field in fields(self))
        )

    @lazy
    def shared_information(self) -> Floats:
        """Return how much of its information each (pairs, fields) pair of values has in common. A gap has 0."""
        shares = np.interp(self.similarity, SIMILARITIES, INFORMATION_SHARES).astype(np.float32)
        return np.asarray(np.nan_to_num(shares * self.information))

    @lazy
    def levels(self) -> Ints:
        """Return each (pairs, fields) level of similarity. A gap has one past the highest."""
        steps = np.floor(self.similarity * (len(PRIOR_LEVELS) - 1) + 1e-6)
        return np.asarray(np.nan_to_num(steps, nan=len(PRIOR_LEVELS)).astype(np.int8))

    @property
    def word_log_odds(self) -> Floats:
        """Return the (pairs,) log odds by the words alone."""
        weights = np.minimum(np.nan_to_num(self.information), MOST_FIELD_NATS)
        mean = divide((weights * np.nan_to_num(self.similarity)).sum(axis=1), weights.sum(axis=1), 0)
        words = self.words.astype(float)
        # Without text, the fields' mean stands for the cosine and the containment.
        words = np.where(np.isnan(words), mean[:, None] * (np.arange(len(WORD_WEIGHTS)) < 2), words)
        sameness = np.interp(words[:, 0], (NEARLY_SAME, 1), (0, SAME_WORDS_BONUS))
        return np.asarray((words * WORD_WEIGHTS).sum(axis=1) + FIELDS_WEIGHT * mean + sameness + WORD_OFFSET)


def probability_of(log_odds: Floats) -> Floats:
    """Return the probabilities that have these log odds."""
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def _by_level(table: Floats, levels: Ints) -> Floats:
    """Return the (pairs, fields) entries of a (fields, levels) table. A gap has 0."""
    return np.asarray(np.pad(table, ((0, 0), (0, 1))).take(levels + np.arange(len(table)) * (table.shape[1] + 1)))


def _level_shares(levels: Ints, weights: Floats) -> Floats:
    """Return the (fields, levels) shares of the weighted pairs, apart from their gaps."""
    counts = np.array([np.bincount(of_field, weights, len(PRIOR_LEVELS) + 1)[:-1] for of_field in levels.T])
    counts = counts + PRIOR_PAIRS * PRIOR_LEVELS
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


class MatchWeights(NamedTuple):
    """This holds what was learned about the true pairs of two tables, or of one."""

    level_shares: Floats
    """(fields, levels): so often a true pair has each level of similarity."""
    rival_shares: Floats
    """(fields,): so often a candidate that is no match is at the highest level."""
    matched_share: float
    """This share of the rows has a match."""
    lenience: float
    is_exclusive: bool
    """This is true if a row has one match at most, and false if it may have many duplicates."""

    @classmethod
    def fit(
        cls, pairs: Agreement, left: Ints, rows: int, stored: int, posterior: Callable[[Floats], Floats] | None
    ) -> "MatchWeights":
        """Return the weights that expectation-maximisation finds for the candidates of so many rows.

        `left` has each pair's row. `posterior` turns the log odds into probabilities if a row's candidates are rivals.
        """
        is_exclusive = posterior is not None
        priors = np.tile(PRIOR_LEVELS, (pairs.similarity.shape[1], 1))
        weights = cls(priors, priors[:, -1], FIRST_SHARES[is_exclusive], 0.0, is_exclusive)
        are_words_unlike = pairs.word_log_odds < 0
        for _ in range(ROUNDS):
            weights = weights._eased(pairs, stored, are_words_unlike)
            log_odds = weights.log_odds(pairs, stored, left if is_exclusive else None)
            chances = posterior(log_odds) if posterior else probability_of(log_odds - SURE_MARGIN)
            totals = np.bincount(left, chances)
            share = (np.minimum(totals, 1).sum() + 2) / (rows + 4)
            votes = chances / np.maximum(totals[left], 1)  # a large group does not outvote the others
            weights = weights._replace(
                level_shares=_level_shares(pairs.levels, votes),
                rival_shares=_level_shares(pairs.levels, 1 - chances)[:, -1],
                matched_share=float(np.clip(share, *MATCHED_SHARES)),
            )
        return weights._eased(pairs, stored, are_words_unlike)

    def _eased(self, pairs: Agreement, stored: int, are_words_unlike: Mask) -> "MatchWeights":
        passes = self.beyond_chance(pairs, stored) > 0
        dissent = (np.count_nonzero(passes & are_words_unlike) + 1) / (np.count_nonzero(passes) + 2)
        return self._replace(lenience=float(np.clip(np.log(USUAL_DISSENT / dissent), 0, MOST_LENIENCE)))

    @property
    def _prior_log_odds(self) -> float:
        return float(np.log(self.matched_share / (1 - self.matched_share * self.is_exclusive)))

    def evidence(self, pairs: Agreement) -> Floats:
        """Return the (pairs, fields) log likelihood ratios of a true pair against an unrelated one. A gap has 0."""
        return np.asarray(pairs.shared_information + _by_level(np.log(self.level_shares), pairs.levels))

    def beyond_chance(self, pairs: Agreement, stored: int) -> Floats:
        """Return each pair's log odds by the chance test alone, among so many stored rows."""
        prior = self._prior_log_odds + LINK_BONUS * self.is_exclusive
        return np.asarray(self.evidence(pairs).sum(axis=1) + prior - np.log(max(stored, 1)))

    def log_odds(self, pairs: Agreement, stored: int, left: Ints | None = None) -> Floats:
        """Return each pair's log odds against its row's having no match among so many stored rows.

        If `left` gives each pair's row, a rival stays as far behind the row's best pair as the words put it.
        """
        by_field = np.log(np.minimum(1, self.level_shares.cumsum(axis=1) / USUAL_DISAGREEMENT))
        by_field[:, -1] += SAMENESS_WEIGHT * (self.level_shares[:, -1] - self.rival_shares).clip(0)
        by_words = pairs.word_log_odds + _by_level(by_field, pairs.levels).sum(axis=1) + self.lenience
        by_words += self._prior_log_odds
        if not self.is_exclusive:
            by_words += np.nan_to_num(pairs.words * OWN_TABLE_WEIGHTS).sum(axis=1)
        log_odds: Floats = -np.logaddexp(-by_words, -self.beyond_chance(pairs, stored))
        if left is None:
            return log_odds
        is_best = log_odds == broadcast_group_max(left, log_odds)
        lead = broadcast_group_max(left, np.where(is_best, by_words, -np.inf)) - by_words
        return np.asarray(np.minimum(log_odds, broadcast_group_max(left, log_odds) - lead))
