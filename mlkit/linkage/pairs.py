"""The candidate pairs of two tables with their probabilities, and each row's match."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mlkit.core.arrays import (
    AnyArray,
    Floats,
    Ints,
    Mask,
    Numbers,
    broadcast_group_max,
    compute_offsets,
    enumerate_within_groups,
    expand_ranges,
)
from mlkit.linkage.agreement import Comparer
from mlkit.linkage.candidates import MOST_CANDIDATES, CandidateFinder
from mlkit.linkage.records import Records
from mlkit.linkage.weights import Agreement, MatchWeights

SUREST_LOG_ODDS = 30.0
"""Odds are capped here, so that sums of them keep their small terms."""
PROPAGATION_ROUNDS = 15
"""Belief propagation takes so many rounds. Set by hand: more changed no match on the development sets."""

LEARNED_PAIRS = 40_000
"""The weights are learned from the candidates of evenly spaced rows, about so many. Set by hand."""


def _odds(left: Ints, log_odds: Floats) -> Floats:
    """Return the odds, with those of each row lowered together until its best are within the cap."""
    return np.asarray(np.exp(log_odds - np.maximum(broadcast_group_max(left, log_odds) - SUREST_LOG_ODDS, 0)))


def _of_rivals(owners: Ints, values: Floats) -> Floats:
    return np.asarray(np.maximum(np.bincount(owners, values)[owners] - values, 0))


def row_probabilities(left: Ints, log_odds: Floats) -> Floats:
    """Return each pair's probability, if each left row has one of its candidates or none."""
    odds = _odds(left, log_odds)
    return np.asarray(odds / (1 + np.bincount(left, odds)[left]))


def matching_probabilities(left: Ints, right: Ints, log_odds: Floats, is_single: Mask) -> Floats:
    """Return the same if, besides, a right row that `is_single` has one left row at most (Williams and Lau, 2014)."""
    odds = _odds(left, log_odds)
    is_free = np.ones(len(odds))
    for _ in range(PROPAGATION_ROUNDS):
        claims = odds / (1 + _of_rivals(left, odds * is_free))
        is_free = 1 / (1 + _of_rivals(right, claims) * is_single)
    return np.asarray(odds * is_free / (1 + np.bincount(left, odds * is_free)[left]))


def ranked(left: Ints, right: Ints, scores: Floats) -> tuple[Ints, Ints]:
    """Return the pairs' order by left row and then from the best down, and each one's place there within its row."""
    order = np.lexsort((right, -scores, left))
    return order, enumerate_within_groups(left[order])


def greedy_matching(first: Ints, second: Ints, scores: Numbers) -> Ints:
    """Return the pairs that are taken from the best down, if no node may stand in two. Ties go to the earlier pair."""
    waiting = np.argsort(-scores, kind="stable")
    nodes = max(first.max(initial=0), second.max(initial=0)) + 1
    is_taken = np.zeros(nodes, bool)
    taken = [waiting[:0]]
    while len(waiting):
        ranks = np.arange(len(waiting))
        best = np.full(nodes, len(waiting))
        for ends in (first, second):
            np.minimum.at(best, ends[waiting], ranks)
        taken.append(waiting[(best[first[waiting]] == ranks) & (best[second[waiting]] == ranks)])
        is_taken[first[taken[-1]]] = is_taken[second[taken[-1]]] = True
        waiting = waiting[~is_taken[first[waiting]] & ~is_taken[second[waiting]]]
    return np.concatenate(taken)


class Choices(NamedTuple):
    """This holds each row's best candidate. Arrays have an entry for each row, and -1 stands for none."""

    pair: Ints
    other_row: Ints
    probability: Floats
    is_match: Mask
    runner_up: Ints
    runner_up_probability: Floats

    @classmethod
    def of(cls, rows: int, left: Ints, right: Ints, chances: Floats, is_match: Mask) -> "Choices":
        """Return the choices among (pairs,) candidates. A match comes before a likelier pair that is none."""
        order, places = ranked(left, right, chances + is_match)
        best, second = np.full((2, rows), -1)
        best[left[order[places == 0]]] = order[places == 0]
        second[left[order[places == 1]]] = order[places == 1]
        right, chances, is_match = np.append(right, -1), np.append(chances, 0), np.append(is_match, False)
        return cls(best, right[best], chances[best], is_match[best], right[second], chances[second])


def spaced_pairs(left: Ints, rows: int) -> tuple[Ints, int]:
    """Return the pairs that the weights are learned from, and how many of the rows they are for."""
    step = len(left) // LEARNED_PAIRS + 1
    return np.flatnonzero(left % step == 0), -(-rows // step)


def _one_to_one(records: Records, left: Ints, right: Ints, log_odds: Floats) -> Floats:
    return matching_probabilities(left, right, log_odds, records.copies[right] == 1)


@dataclass(frozen=True, eq=False)
class MatchCandidates:
    """This holds the candidates of the input's rows. Of the other table's equal rows, the first stands for all."""

    records: Records
    originals: Ints
    """Each of the input's rows has the candidates of this one, which is the first that equals it."""
    left: Ints
    right: Ints
    agreement: Agreement
    weights: MatchWeights

    @classmethod
    def of(
        cls, records: Records, budget: int, is_one_to_one: bool, weights: MatchWeights | None = None
    ) -> "MatchCandidates":
        """Return the candidates, given how many postings each row may read. Unless given, the weights are learned."""
        originals: Ints = np.arange(records.count - records.stored)
        if not is_one_to_one and len(originals):
            alike = records.equal_rows(slice(records.stored, None))
            originals = alike.first_rows[alike.group_ids]
        firsts = np.flatnonzero(originals == np.arange(len(originals)))
        asked, right = CandidateFinder(records, records.distinct, budget).find(firsts + records.stored)
        left = asked - records.stored
        comparer = Comparer(records)
        if weights is not None:
            return cls(records, originals, left, right, comparer.compare(asked, right, weights), weights)
        some, rows = spaced_pairs(np.searchsorted(firsts, left), len(firsts))
        posterior = partial(row_probabilities, left[some])
        if is_one_to_one:
            posterior = partial(_one_to_one, records, left[some], right[some])
        fit = partial(MatchWeights.fit, left=left[some], rows=rows, stored=len(records.distinct), posterior=posterior)
        return cls(records, originals, left, right, *comparer.learn(asked, right, some, fit))

    def _assigned(self, scores: Floats, is_allowed: Mask) -> tuple[Ints, Ints]:
        """Return the pairs that are taken from the best down, and the copy of the other row that each gets."""
        records = self.records
        allowed = np.flatnonzero(is_allowed)
        right = self.right[allowed]
        by_original = np.argsort(records.originals, kind="stable")
        pair, at = expand_ranges(
            compute_offsets(records.copies)[right], np.minimum(records.copies[right], MOST_CANDIDATES)
        )
        taken = greedy_matching(self.left[allowed[pair]] + records.stored, by_original[at], scores[allowed[pair]])
        return allowed[pair[taken]], by_original[at[taken]]

    def choices(self, threshold: float, is_one_to_one: bool) -> Choices:
        """Return each row's best candidate, and whether it is a match."""
        log_odds = self.weights.log_odds(self.agreement, len(self.records.distinct), self.left)
        chances = row_probabilities(self.left, log_odds)
        right = self.right
        if is_one_to_one:
            jointly = _one_to_one(self.records, self.left, right, log_odds)
            # Rows that all fit one row leave each other little chance. The best of them still is the same thing.
            at_best = np.maximum(jointly, chances)
            taken, copies = self._assigned(log_odds + np.log(jointly + 1e-300), at_best >= threshold)
            chances = jointly.copy()
            chances[taken] = at_best[taken]
            right = right.copy()
            right[taken] = copies
            is_match = np.isin(np.arange(len(right)), taken)
        else:
            is_match = chances >= threshold
        choices = Choices.of(len(self.originals), self.left, right, chances, is_match)
        fields: tuple[AnyArray, ...] = choices
        return Choices(*(values[self.originals] for values in fields))
