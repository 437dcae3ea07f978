"""Store a model of each type in the current format, with its outputs. Run this only for an unreleased format."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from mlkit.persistence.format import FORMAT

MODELS_DIRECTORY = Path(__file__).resolve().parent
SAMPLE_DIRECTORY = MODELS_DIRECTORY.parent.parent / "sample_data"
COMMANDS = {
    "classify": "classify -t returned -k 3 --ordinal size=S,M,L --tags region --explain",
    "classify-auto": "classify -t returned --auto -c size,items",
    "regress": "regress -t total --interval 0.8 --group region",
    "neighbors": "neighbors -t returned -k 2 --metric gower",
    "clean": "clean",
    "match": f"match --show order_id --explain --with {SAMPLE_DIRECTORY / 'orders.csv'}",
    "impute": "impute -t returned --indicator",
    "impute-auto": "impute -t returned --auto -c size,items",
    "impute-effects": "impute -t returned --auto",
    "impute-cluster": "impute -t returned --method cluster --clusters 3",
    "scale": "scale -t returned --method robust",
    "outliers": "outliers -t returned -c size:total",
    **{f"outliers-{method}": f"outliers -t returned --method {method}" for method in ("knn", "lof", "cluster", "iqr")},
    "outliers-labels": "outliers -t returned --method labels -c size,items",
    "trips": "regress -t time --geo lat,lon -c name,lat,lon,fare -k 2",
    "trips-auto": "regress -t fare --auto -c name",
    "trips-linked": "cluster --radius 300 --geo lat,lon -c lat,lon --scale none",
    "outliers-cells": "outliers -c x,y",
    "outliers-classes": "outliers -t kind",
    "impute-structural": "impute --draw",
    "cluster": "cluster -t returned --clusters 3",
    "reduce-autoencoder": "reduce -t returned --method autoencoder -c size:total",
    "reduce-select": "reduce -t returned --method select --keep 3",
    "regress-auto": "regress -t x --auto --categorical shop -c shop",
    "boxes": "regress -t price --interval 0.8 -k 3",
    "tag-sets": "neighbors -k 2 --tags tags",
    "typed": "classify -t shift -k 2",
    "kinds": "neighbors -k 2 --bits flags --show shop",
    "pipeline": "pipeline 'outliers --method iqr --drop | impute | scale | classify -k 3' -t returned --explain",
}
INPUT_PATHS = {
    "kinds": MODELS_DIRECTORY / "kinds.csv",
    "regress-auto": MODELS_DIRECTORY / "kinds.csv",
    "clean": SAMPLE_DIRECTORY / "deliveries.csv",
    "boxes": MODELS_DIRECTORY / "boxes.csv",
    "typed": MODELS_DIRECTORY / "typed.parquet",
    "tag-sets": MODELS_DIRECTORY / "tags.csv",
    "outliers-cells": MODELS_DIRECTORY / "pairs.csv",
    **dict.fromkeys(("outliers-classes", "impute-structural"), MODELS_DIRECTORY / "payments.csv"),
    **dict.fromkeys(("trips", "trips-auto", "trips-linked"), MODELS_DIRECTORY / "trips.csv"),
}
"""The file of both training and query rows, for the models that do not use the orders."""


def run_mlkit(*arguments):
    subprocess.run([sys.executable, "-m", "mlkit", *map(str, arguments), "-q"], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    output_directory = MODELS_DIRECTORY / f"format-{FORMAT}"
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    for name, command in COMMANDS.items():
        training_path = INPUT_PATHS.get(name, SAMPLE_DIRECTORY / "orders.csv")
        query_path = INPUT_PATHS.get(name, MODELS_DIRECTORY / "new_orders.csv")
        model_path = output_directory / f"{name}.mlkit"
        run_mlkit(*shlex.split(command), training_path, "--save", model_path)
        run_mlkit("apply", model_path, query_path, "-o", output_directory / f"{name}.csv")
