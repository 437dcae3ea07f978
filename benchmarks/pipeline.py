"""Compare the wall time of mlkit pipeline with that of the same four steps as a shell pipe. Print a Markdown table."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from data import SyntheticDataset
from run import MLKIT_COMMAND, measure_command

DATASETS = {
    "flights": SyntheticDataset(100_000, 17, "flights"),
    "14 mixed columns": SyntheticDataset(100_000, 14, "mixed", missing_fraction=0.02),
    "8 skewed columns": SyntheticDataset(100_000, 8, "skewed", missing_fraction=0.02),
}
PREPROCESSING_STEPS = "outliers --method iqr --blank | impute --method median | scale | reduce --components 4"
MEDIAN_CLASSIFY_STEPS = "impute --method median | scale | reduce --components 4 | classify"
KNN_CLASSIFY_STEPS = "impute | scale | reduce --components 4 | classify"
QUERY_COUNT = 20_000


def build_bash_command(shell_line):
    return [shutil.which("bash"), "-o", "pipefail", "-c", shell_line]


def build_shell_pipe(stages, source):
    first, *remaining = (f"{shlex.join(MLKIT_COMMAND)} {stage} -q" for stage in stages)
    return " | ".join([f"{first} {shlex.quote(str(source))}", *remaining])


def generate_jobs(train_path, query_path):
    """Yield (name, pipeline command, equivalent shell line, substring that selects the columns to compare)."""
    base_command = [*MLKIT_COMMAND, "pipeline", "-q", "-t", "y"]
    yield (
        "no prediction",
        [*base_command, PREPROCESSING_STEPS, str(train_path)],
        build_shell_pipe([f"{stage} -t y" for stage in PREPROCESSING_STEPS.split("|")], train_path),
        "component",
    )
    for name, steps in (("median fills", MEDIAN_CLASSIFY_STEPS), ("knn fills", KNN_CLASSIFY_STEPS)):
        stages = [f"{stage} -t y" for stage in steps.split("|")]
        save_line = build_shell_pipe(
            [f"{stage} --save {index}.mlkit" for index, stage in enumerate(stages)], train_path
        )
        apply_line = build_shell_pipe([f"apply {index}.mlkit" for index in range(len(stages))], query_path)
        shell_line = f"{save_line} > /dev/null && {apply_line}"
        yield (
            f"learn, store and apply, {name}",
            [*base_command, steps, str(query_path), "--train", str(train_path), "--save", "all.mlkit"],
            shell_line,
            "prob_",
        )
        yield (
            f"stored model, {name}",
            [*MLKIT_COMMAND, "apply", "-q", "all.mlkit", str(query_path)],
            apply_line,
            "prob_",
        )
        yield f"scored, {name}", [*base_command, steps, str(train_path)], build_shell_pipe(stages, train_path), None


def main():
    directory = Path(tempfile.gettempdir()) / "mlkit-benchmarks"
    directory.mkdir(exist_ok=True)
    actual_path, expected_path, query_path = directory / "actual.out", directory / "expected.out", directory / "new.csv"
    print("| rows | job | pipeline s | shell s | speed-up |\n|---|---|--:|--:|--:|")
    for dataset_name, dataset in DATASETS.items():
        train_path = dataset.ensure_file(directory)
        pd.read_csv(dataset.derive_queries(QUERY_COUNT).ensure_file(directory), dtype=str).to_csv(
            query_path, index=False
        )
        for name, command, shell_line, column_pattern in generate_jobs(train_path, query_path):
            if len(sys.argv) > 1 and sys.argv[1] not in f"{dataset_name} {name}":
                continue
            seconds, shell_seconds = (
                measure_command(command, None, actual_path, 2)[0],
                measure_command(build_bash_command(shell_line), None, expected_path, 2)[0],
            )
            if column_pattern:
                pd.testing.assert_frame_equal(
                    *(pd.read_csv(path).filter(like=column_pattern) for path in (actual_path, expected_path))
                )
            print(
                f"| {dataset_name} | {name} | {seconds:.2f} | {shell_seconds:.2f} | {shell_seconds / seconds:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
