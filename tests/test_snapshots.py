"""Each command's output, compared with a text file in `snapshots/`. A difference affects users' scripts.

To accept a change, run this file with Python and review the diff.
"""

import re
import shlex
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from harness import ROOT, SAMPLES, mlkit

from mlkit.commands import COMMANDS

SNAPSHOTS = ROOT / "tests" / "snapshots"
NUMBER = re.compile(r"(-?\d+\.\d+)")
SCRIPTS = {
    "classify": "classify -t species birds.csv",
    "classify-explain": "classify -t sex -k 4 --balance --weights distance --explain --head 20 birds.csv",
    "classify-folds": "classify -t island --folds 3 --seed 2 --metric gower --positive Dream --threshold 0.3 birds.csv",
    "classify-group": "classify -t sex --group year --min-confidence 0.7 --format json --head 20 birds.csv",
    "classify-ordinal": "classify -t returned --ordinal size=S,M,L --explain --head 20 orders.csv",
    "classify-auto": "classify -t sex --auto --folds 2 --select 'sex,prob_*' birds.csv",
    "regress-radius": "regress -t body_mass_g --radius 1 --aggregate median --explain --head 20 birds.csv",
    "regress-interval": "regress -t body_mass_g --interval 0.8 --ties first birds.csv",
    "regress-auto": "regress -t body_mass_g --auto --folds 2 --select body_mass_g,predicted --decimals 1 birds.csv",
    "neighbors": "neighbors -t returned -k 1 orders.csv",
    "neighbors-explain": "neighbors -t species -k 2 --explain --feature-weights year=0 --head 40 birds.csv",
    "pipeline": "pipeline 'outliers --method iqr --drop | impute | classify' -t returned orders.csv",
    "evaluate-classes": "classify -t island birds.csv ; evaluate -t island --by sex",
    "evaluate-numbers": "regress -t body_mass_g birds.csv ; evaluate -t body_mass_g --format json",
    "evaluate-page": "classify -t sex birds.csv ; evaluate -t sex --format markdown",
    "roc": "classify -t sex birds.csv ; roc -t sex --positive male --cost fn=3",
    "tune": "tune -t sex -k 1:7 --metric euclidean,manhattan --format csv birds.csv",
    "importance": "importance -t body_mass_g -c flipper_length_mm,year --folds 2 --format csv birds.csv",
    "drift": "drift --train penguins.csv --format csv birds.csv",
    "describe": "describe -t returned orders.csv",
    "clean": "clean --log file.csv deliveries.csv --head 15",
    "match": "match --with catalogue.csv --on item=product --explain order_lines.csv",
    "match-duplicates": "match --explain --head 20 orders.csv",
    "impute": "impute -t species --indicator --log file.csv birds.csv",
    "impute-cluster": "impute --method cluster --round birds.csv",
    "impute-median": "impute --method median --format table --head 20 birds.csv",
    "impute-donors": "impute -t returned --donors complete orders.csv",
    "impute-check": "impute -t species --check birds.csv",
    "outliers": "outliers -t returned --log file.csv orders.csv",
    **{
        f"outliers-{method}": f"outliers --top 5 --method {method} --select 'outlier_*,is_outlier' birds.csv"
        for method in ("knn", "lof", "cluster", "zscore", "iqr")
    },
    "outliers-radius": "outliers --method radius --radius 2 --min-neighbors 3 --only birds.csv",
    "outliers-range": "outliers --method range --bounds body_mass_g=3200:5800 --only birds.csv",
    "scale": "scale --method robust birds.csv",
    "scale-json": "scale -t returned --format json --head 20 orders.csv",
    "reduce": "reduce -t species --components 3 birds.csv",
    "cluster": "cluster --clusters 4 birds.csv",
    "cluster-report": "cluster -t species --clusters 2:4 --report birds.csv",
    "split": "split -t species --test 0.2 birds.csv",
    "apply": "regress -t total --save model orders.csv ; apply model --set items=3 --set size=M --explain",
    "update": "scale --save model birds.csv ; update model penguins.csv ; describe model --format csv",
}
"""Commands are separated by ' ; ', and each reads the output of the one before."""


def run_script(script):
    """Return the last command's output, followed by any log or test split that it wrote."""
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    header, *rows = Path("penguins.csv").read_text("utf-8").splitlines(keepends=True)
    Path("birds.csv").write_text("".join([header, *rows[3::4]]), "utf-8")
    output = ""
    for command in script.split(" ; "):
        arguments = shlex.split(command)
        needs_decimals = arguments[0] not in ("clean", "split", "update") and "--decimals" not in arguments
        output = mlkit("", *arguments, *["--decimals", "4"] * needs_decimals, stdin=output).out
    return "\n".join(
        [output, *(path.read_text("utf-8") for path in map(Path, ("file.csv", "test.csv")) if path.exists())]
    )


def align_numbers(actual, expected, tolerance):
    """Return `actual` with each number replaced by the expected one if they are within `tolerance`."""
    actual_parts, expected_parts = NUMBER.split(actual), NUMBER.split(expected)
    for index in range(1, min(len(actual_parts), len(expected_parts)), 2):
        if float(actual_parts[index]) == pytest.approx(float(expected_parts[index]), rel=tolerance, abs=tolerance):
            actual_parts[index] = expected_parts[index]
    return "".join(actual_parts)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_output_matches_snapshot(name):
    expected = (SNAPSHOTS / f"{name}.txt").read_text("utf-8")
    # Networks are trained in float32, whose rounding differs between processors.
    tolerance = 2e-3 if name.endswith(("auto", "importance")) else 0
    assert align_numbers(run_script(SCRIPTS[name]), expected, tolerance) == expected


def test_snapshots_cover_every_command():
    assert {command.split()[0] for script in SCRIPTS.values() for command in script.split(" ; ")} == set(COMMANDS)
    assert {path.stem for path in SNAPSHOTS.iterdir()} == set(SCRIPTS)


if __name__ == "__main__":
    SNAPSHOTS.mkdir(exist_ok=True)
    for name, script in SCRIPTS.items():
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            (SNAPSHOTS / f"{name}.txt").write_text(run_script(script), "utf-8")
