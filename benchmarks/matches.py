"""Measure the F1 and wall time of match on two tables, against a peer script.

python benchmarks/matches.py people ROWS [--no-peers]
python benchmarks/matches.py DIRECTORY

DIRECTORY holds public datasets as NAME_left.csv.gz, NAME_right.csv.gz and NAME_pairs.csv.gz, whose columns `left` and
`right` are 1-based row numbers. mlkit runs unsupervised with its own threshold. The peer gets its optimal threshold.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from people import generate_linked_tables
from run import MLKIT_COMMAND, measure_command

from mlkit.io.inputs import InputReader
from mlkit.linkage.candidates import CandidateFinder, budget_for
from mlkit.linkage.fields import choose_fields
from mlkit.linkage.options import Match
from mlkit.linkage.records import Records
from mlkit.options.shared import ReadOptions

PEER_COMMAND = [sys.executable, str(Path(__file__).resolve().with_name("match_peers.py"))]


def compute_candidate_recall(left_path, right_path, true_pairs):
    left_table, right_table = map(InputReader(ReadOptions()).read, (left_path, right_path))
    records = Records(choose_fields(left_table, right_table, Match()), left_table, right_table)
    finder = CandidateFinder(records, records.distinct, budget_for(max(len(left_table), len(right_table))))
    left_indices, right_indices = finder.find(np.arange(records.stored, records.count))
    candidate_pairs = set(zip((left_indices - records.stored).tolist(), right_indices.tolist(), strict=True))
    return np.mean(
        [(left_index, records.originals[right_index]) in candidate_pairs for left_index, right_index in true_pairs]
    )


def compute_best_f1(scored_pairs, true_pairs):
    """Return the maximum F1 of greedy one-to-one assignment over all thresholds."""
    assigned, is_correct = (set(), set()), []
    for left_index, right_index, _ in scored_pairs.sort_values("score", ascending=False).itertuples(index=False):
        if left_index not in assigned[0] and right_index not in assigned[1]:
            assigned[0].add(left_index)
            assigned[1].add(right_index)
            is_correct.append((left_index, right_index) in true_pairs)
    return np.max(2 * np.cumsum(is_correct) / (np.arange(1, len(is_correct) + 1) + len(true_pairs)))


def compare_with_peer(name, left_path, right_path, true_pairs, peer, directory):
    output_path = directory / "output.csv"
    seconds, memory = measure_command(
        [*MLKIT_COMMAND, "match", "--one-to-one", str(left_path), "--with", str(right_path)], None, output_path, 3
    )
    result = pd.read_csv(output_path, usecols=["match_row", "match_probability"]).dropna()
    matched = result.match_row - 1
    is_correct = pd.Series([pair in true_pairs for pair in matched.items()], matched.index)
    precision_by_bin = is_correct.groupby(pd.cut(result.match_probability, [0.49, 0.8, 0.95, 1]), observed=False).mean()
    f1 = 2 * len(true_pairs & set(matched.items())) / (len(matched) + len(true_pairs))
    cells = [
        name,
        f"{f1:.3f}",
        f"{compute_candidate_recall(left_path, right_path, true_pairs):.3f}",
        f"{seconds:.2f}",
        f"{memory:,.0f}",
    ]
    cells.insert(2, " / ".join(f"{precision:.2f}" for precision in precision_by_bin))
    if peer:
        peer_seconds, _ = measure_command([*PEER_COMMAND, peer, str(left_path), str(right_path)], None, output_path, 3)
        cells += [peer, f"{compute_best_f1(pd.read_csv(output_path), true_pairs):.3f}", f"{peer_seconds:.2f}"]
        cells += [f"{peer_seconds / seconds:.2f}x"]
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    print("| lists | F1 | right, by band | candidates' recall | s | MiB | peer | its F1 | its s | speed-up |")
    with tempfile.TemporaryDirectory() as directory:
        if sys.argv[1] == "people":
            *tables, true_pairs = generate_linked_tables(row_count := int(sys.argv[2]))
            paths = [Path(directory) / name for name in ("left.csv", "right.csv")]
            for table, path in zip(tables, paths, strict=True):
                table.to_csv(path, index=False)
            peer = None if "--no-peers" in sys.argv else "splink"
            compare_with_peer(f"people, {row_count:,} x {row_count:,}", *paths, true_pairs, peer, Path(directory))
        for path in sorted(Path(sys.argv[1]).resolve().glob("*_pairs.csv.gz")):
            name = path.name.removesuffix("_pairs.csv.gz")
            true_pairs = set((pd.read_csv(path) - 1).itertuples(index=False, name=None))
            paths = [path.with_name(f"{name}_{side}.csv.gz") for side in ("left", "right")]
            compare_with_peer(name, *paths, true_pairs, "tfidf", Path(directory))
