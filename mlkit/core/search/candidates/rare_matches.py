"""Scoring of the rows that share a rare level with a query, which the embedding treats as a mismatch."""

import numpy as np

from mlkit.core.arrays import TOLERANCE, Floats, Ints, concatenate_fields, divide, expand_ranges, subsample_evenly
from mlkit.core.search.candidates.base import PAIR_BUDGET, check_budget
from mlkit.core.search.candidates.embedding import DifferenceEmbedding

MAX_NUMERIC_COLUMNS = 16
"""Maximum number of numeric columns in a score. Set by hand."""


def _select_informative_columns(sample: Floats) -> Ints:
    """Select columns of `sample` greedily, by the largest residual spread given the columns already selected."""
    sample = sample - sample.mean(axis=0)
    selected = list[int]()
    for _ in range(min(MAX_NUMERIC_COLUMNS, sample.shape[1])):
        spreads = np.abs(sample).sum(axis=0)
        spreads[selected] = -1
        selected.append(int(spreads.argmax()))
        pivot = sample[:, selected[-1]]
        sample = sample - np.outer(pivot, divide(pivot @ sample, pivot @ pivot, 0))
    return np.array(selected, np.intp)


class RareMatches:
    """A lower bound on the squared distance, accumulated by column, with early termination at the limit."""

    def __init__(self, embedding: DifferenceEmbedding) -> None:
        self.embedding = embedding
        points = embedding.points
        self.axes = _select_informative_columns(
            embedding.embed_numeric(subsample_evenly(points, 500), are_queries=False)
        )
        self.numeric_values = embedding.embed_numeric(points, are_queries=False).T[self.axes]
        categories = np.union1d(embedding.categorical, embedding.coded_columns).tolist()
        self.codes = {column: np.nan_to_num(points[:, column], nan=-1).astype(np.int32) for column in categories}

    def find_within(self, queries: Floats, limits: Floats) -> tuple[Ints, Ints, Floats, int]:
        """Return the (pairs,) queries, rows and scores within `limits`, and the number of pairs examined.

        The pairs are unique.
        """
        runs = [
            (column, rows, starts, lengths * (limits >= 0))
            for column, rows, starts, lengths in self.embedding.iter_rare_runs(queries)
        ]
        pair_count = sum(int(lengths.sum()) for *_, lengths in runs)
        check_budget(pair_count, len(queries), 2 * PAIR_BUDGET)
        numeric_values = self.embedding.embed_numeric(queries, are_queries=True).T[self.axes]
        limits = limits * (1 + TOLERANCE)
        query_codes = {column: queries[:, column].astype(np.int32) for column in self.codes}
        parts = []
        done_columns = []
        for match_column, rows, starts, lengths in runs:
            query, position = expand_ranges(starts, lengths)
            row = rows.take(position)
            pair_limits = limits.take(query).clip(max=1e300)
            scores = np.zeros(len(row))
            for column in (column for column in self.codes if column != match_column):
                stored = self.codes[column].take(row)
                differs = stored != query_codes[column].take(query)
                if column in done_columns:  # a pair that an earlier column proposed
                    scores[~differs & self.embedding.is_rare(column, queries).take(query)] = np.inf
                if self.embedding.space.has_missing[column]:
                    differs &= stored >= 0
                scores += differs * self.embedding.factors[column] ** 2
            for values, stored in zip(numeric_values, self.numeric_values, strict=True):
                scores += np.square(stored.take(row) - values.take(query))
                if 2 * np.count_nonzero(is_near := scores <= pair_limits) < len(scores):
                    query, row, scores, pair_limits = (
                        array.compress(is_near) for array in (query, row, scores, pair_limits)
                    )
            parts.append(tuple(array.compress(scores <= pair_limits) for array in (query, row, scores)))
            done_columns.append(match_column)
        query, row, scores = concatenate_fields(parts)
        return query, row, scores * (1 - TOLERANCE), pair_count
