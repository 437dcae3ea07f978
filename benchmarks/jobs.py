"""Benchmark jobs. In `command`, {0} is the input and {1} the training file; the peer receives them in that order."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from checks import (
    check_accuracy,
    check_column_names,
    check_imputed_values,
    check_inertia,
    check_loss,
    check_printed_auc,
    check_rank_correlation,
    check_recall,
    make_column_check,
    make_metric_check,
    make_parquet_check,
    make_workbook_check,
)
from data import PublicDataset, SyntheticDataset


@dataclass
class Job:
    name: str
    datasets: tuple[SyntheticDataset | PublicDataset, ...]
    command: str
    peer_name: str = "-"
    peer: str | None = None
    check: Callable | None = None
    from_stdin: bool = False
    setup_command: str | None = None
    """An mlkit command that runs once, untimed."""


def make_classify_job(
    train, query_count, options="", peer_options="", check=None, name_suffix="", peer="classify", **job_fields
):
    return Job(
        f"classify {options}".strip()
        + f", {train.row_count:,} x {query_count:,} x {train.column_count} {train.distribution}{name_suffix}",
        (train.derive_queries(query_count), train),
        job_fields.pop("command", "classify {0} --train {1} -t y " + options),
        "faiss" if peer == "faiss_classify" else "scikit-learn",
        peer and f"{peer} {peer_options}",
        check or make_column_check("prob_a"),
        **job_fields,
    )


def make_single_input_job(command, dataset, peer_name="-", peer=None, check=None, **job_fields):
    missing_suffix, stdin_suffix = (
        f", {dataset.missing_fraction:.0%} gaps" * bool(dataset.missing_fraction),
        ", stdin" * job_fields.get("from_stdin", False),
    )
    name = (
        f"{command.replace(' -t y', '').replace(' --format json', '')}, {dataset.row_count:,} x {dataset.column_count}"
    )
    return Job(
        f"{name} {dataset.distribution}{missing_suffix}{stdin_suffix}",
        (dataset,),
        command + " {0}",
        peer_name,
        peer,
        check,
        **job_fields,
    )


def make_unlabeled_dataset(row_count, column_count, distribution="awkward", missing_fraction=0.0):
    return SyntheticDataset(row_count, column_count, distribution, "none", missing_fraction)


def make_holdout_job(command, dataset, options, peer_name, peer, check):
    """Return a job that fits on two thirds of `dataset` and predicts the remainder."""
    datasets = replace(dataset, split="test"), replace(dataset, split="train")
    name = f"{command} {options}".strip() + f", {dataset.name}"
    return Job(name, datasets, f"{command} {{0}} --train {{1}} -t y {options}", peer_name, peer, check)


def make_single_fit_job(command, dataset):
    """Return a job that fits on all of `dataset` and predicts a third of it."""
    datasets = replace(dataset, split="test"), dataset
    return Job(f"{command} --auto, one fit on {dataset.name}", datasets, f"{command} {{0}} --train {{1}} -t y --auto")


def make_in_sample_job(command, dataset):
    return Job(f"{command}, {dataset.name} without --train", (dataset,), command + " -t y {0}")


DIAMONDS = PublicDataset("ggplot2/diamonds", "price")
CRASHES = PublicDataset("DAAG/nassCDS", "dead", "caseid injSeverity")
CHURN = PublicDataset("modeldata/mlc_churn", "churn")
PUBLIC_DATASETS = [
    ("regress", DIAMONDS),
    ("regress", PublicDataset("AER/CPS1988", "wage")),
    ("regress", PublicDataset("Ecdat/DoctorContacts", "mdu")),
    ("regress", PublicDataset("mlmRev/Chem97", "score", "student")),
    ("regress", PublicDataset("modeldata/hotel_rates", "avg_price_per_room")),
    ("regress", PublicDataset("sampleSelection/nlswork", "ln_wage", "idcode")),
    ("classify", CRASHES),
    ("classify", PublicDataset("Ecdat/HI", "whi")),
    ("classify", PublicDataset("dplyr/storms", "status", "name category")),
    ("classify", PublicDataset("stevedata/TV16", "votetrump", "uid lrelig lcograc lemprac")),
    # The following were not used to tune the compute budget of --auto.
    ("regress", PublicDataset("Ecdat/VietNamI", "lnhhexp")),
    ("regress", PublicDataset("Ecdat/BudgetFood", "wfood")),
    ("regress", PublicDataset("carData/GSSvocab", "vocab")),
    ("regress", PublicDataset("wooldridge/census2000", "lweekinc")),
    ("regress", PublicDataset("nycflights13/weather", "visib", "year time_hour")),
    ("classify", PublicDataset("carData/MplsStops", "personSearch", "idNum date")),
    ("classify", PublicDataset("COUNT/rwm5yr", "outwork", "id")),
    ("classify", PublicDataset("stevedata/mm_nhis", "hi")),
]
"""Each has 15,000 to 60,000 rows."""
LARGE, MEDIUM = SyntheticDataset(180_000, 18), SyntheticDataset(90_000, 18)
BINARY = SyntheticDataset(50_000, 32, "binary")
PREDICTIONS, MILLION_ROWS = SyntheticDataset(1_000_000, 4, "scored"), make_unlabeled_dataset(1_000_000, 10)
LOW_RANK = make_unlabeled_dataset(1_000_000, 48, "low-rank")
EMBEDDINGS = SyntheticDataset(100_000, 384, "embeddings", suffix="parquet")
NAMES = make_unlabeled_dataset(200_000, 1, "names")
SKLEARN, SCORE_CHECK = "scikit-learn", make_column_check("outlier_score")

JOBS = [
    make_single_input_job("classify -t y", SyntheticDataset(300, 8), SKLEARN, "classify", make_column_check("prob_a")),
    make_single_input_job(
        "classify -t y",
        SyntheticDataset(1_000_000, 3),
        SKLEARN,
        "classify",
        make_column_check("prob_a"),
        from_stdin=True,
    ),
    make_single_input_job("clean", SyntheticDataset(100_000, 17, "flights")),
    make_classify_job(LARGE, 22_000),
    make_classify_job(SyntheticDataset(200_000, 16, "gaussian"), 20_000),
    make_holdout_job("classify", CRASHES, "", SKLEARN, "classify", check_accuracy),
    make_holdout_job("classify", PublicDataset("AER/Fertility", "morekids"), "", SKLEARN, "classify", check_accuracy),
    make_holdout_job("regress", DIAMONDS, "", SKLEARN, "regress", check_loss),
    *(
        make_holdout_job(command, dataset, "--auto", "LightGBM", f"boosted task={command}", check_loss)
        for command, dataset in PUBLIC_DATASETS
    ),
    *(
        job
        for command, dataset in [("regress", DIAMONDS), ("classify", CRASHES), ("classify", CHURN)]
        for job in (
            make_single_fit_job(command, dataset),
            make_in_sample_job(f"{command} --auto", dataset),
            make_in_sample_job("outliers --method labels", dataset),
        )
    ),
    make_classify_job(LARGE, 22_000, name_suffix=", stdin", from_stdin=True),
    make_classify_job(
        LARGE,
        22_000,
        name_suffix=", stored model",
        command="apply model {0}",
        setup_command="classify {0} --train {1} -t y --save model",
    ),
    make_classify_job(LARGE, 22_000, peer="faiss_classify"),
    make_classify_job(SyntheticDataset(200_000, 16, "gaussian"), 20_000, peer="faiss_classify"),
    Job(
        "classify --metric cosine, 100,000 x 5,000 x 384 embeddings, Parquet",
        (EMBEDDINGS.derive_queries(5000), EMBEDDINGS),
        "classify {0} --train {1} -t y --metric cosine -o actual.parquet",
        "faiss",
        "faiss_embeddings",
        make_parquet_check("prob_a"),
    ),
    *(
        Job(
            f"scale, {dataset.row_count:,} x {dataset.column_count} {dataset.distribution}, "
            f"{dataset.suffix} to Parquet",
            (dataset,),
            "scale {0} -o actual.parquet",
            "polars",
            "polars_scale_file",
            make_parquet_check(column),
        )
        for dataset, column in [
            (SyntheticDataset(330_000, 17, "flights", suffix="parquet"), "dep_delay"),
            (SyntheticDataset(1_000_000, 14, "mixed", missing_fraction=0.01, suffix="parquet"), "x0"),
            (SyntheticDataset(100_000, 17, "flights", suffix="xlsx"), "dep_delay"),
            (SyntheticDataset(100_000, 17, "flights", suffix="jsonl"), "dep_delay"),
        ]
    ),
    Job(
        "impute --method mean, 100,000 x 20 mixed, 1% gaps, to a workbook",
        (make_unlabeled_dataset(100_000, 20, "mixed", missing_fraction=0.01),),
        "impute {0} --method mean -o actual.xlsx",
        "pandas, XlsxWriter",
        "fill_to_workbook",
        make_workbook_check("x0"),
    ),
    make_single_input_job(
        "classify -t y",
        SyntheticDataset(20_000, 4, "large categories"),
        "scikit-learn, sparse",
        "sparse_classify",
        check_accuracy,
    ),
    *(
        make_single_input_job(
            f"classify -t y --tags tags {options}".strip(),
            SyntheticDataset(100_000, 4, distribution),
            "SciPy, sparse",
            peer,
            check_accuracy,
        )
        for distribution, options, peer in [
            ("tags", "", "sparse_tags"),
            ("skewed tags", "", "sparse_tags"),
            ("tags", "--metric jaccard", "sparse_tags metric=jaccard"),
        ]
    ),
    make_classify_job(SyntheticDataset(40_000, 200), 8_000),
    make_classify_job(
        SyntheticDataset(32_000, 14, "mixed", missing_fraction=0.01),
        16_000,
        check=check_accuracy,
        name_suffix=", 1% gaps",
    ),
    make_single_input_job("classify -t y --folds 5", SyntheticDataset(50_000, 16), SKLEARN, "folds", check_accuracy),
    make_classify_job(MEDIUM, 10_000, "--metric sqeuclidean", "metric=sqeuclidean"),
    make_classify_job(MEDIUM, 12_000, "--metric manhattan", "metric=manhattan"),
    *(
        make_classify_job(SyntheticDataset(100_000, 16, distribution), 10_000, "--metric manhattan", "metric=manhattan")
        for distribution in ("gaussian", "heavy-tailed")
    ),
    make_classify_job(SyntheticDataset(20_000, 200), 2_000, "--metric manhattan", "metric=manhattan"),
    make_classify_job(MEDIUM, 10_000, "--metric gower", "metric=manhattan scale=minmax"),
    make_classify_job(
        SyntheticDataset(100_000, 16, missing_fraction=0.3),
        10_000,
        "--metric gower",
        name_suffix=", 30% gaps",
        peer=None,
    ),
    make_classify_job(MEDIUM, 10_000, "--metric chebyshev", "metric=chebyshev"),
    make_classify_job(MEDIUM, 1_000, "--metric minkowski -p 3", "p=3"),
    make_classify_job(MEDIUM, 10_000, "--metric cosine", "metric=cosine scale=none"),
    make_classify_job(BINARY, 5_000, "--metric hamming", "metric=hamming scale=none", check_accuracy),
    make_classify_job(BINARY, 5_000, "--metric smc", "metric=hamming scale=none", check_accuracy),
    make_classify_job(BINARY, 5_000, "--metric jaccard", "metric=jaccard scale=none", check_accuracy),
    make_classify_job(MEDIUM, 10_000, "--radius 3", "radius=3", check_accuracy),
    make_single_input_job("classify -t y --metric kmedian", SyntheticDataset(10_000, 16)),
    Job(
        "regress, 100,000 x 100,000 x 6 skewed",
        (SyntheticDataset(100_000, 6, "skewed", "number", seed=2), SyntheticDataset(100_000, 6, "skewed", "number")),
        "regress {0} --train {1} -t y",
        SKLEARN,
        "regress",
        make_column_check("predicted"),
    ),
    make_single_input_job(
        "neighbors", make_unlabeled_dataset(100_000, 8), SKLEARN, "neighbors", make_column_check("distance")
    ),
    *(
        make_single_input_job(
            "neighbors --recall 0.99", LOW_RANK, f"faiss {index}", f"faiss_neighbors index={index}", check_recall
        )
        for index in ("HNSW", "IVF")
    ),
    make_single_input_job("evaluate -t y --format json", PREDICTIONS, SKLEARN, "evaluate", make_metric_check("auc")),
    make_single_input_job("roc -t y --positive b", PREDICTIONS, SKLEARN, "roc", check_printed_auc),
    make_single_input_job(
        "tune -t y --format json",
        SyntheticDataset(20_000, 16),
        "GridSearchCV",
        "tune",
        make_metric_check("best", "score", tolerance=0.01),
    ),
    Job(
        "tune, 20,000 x 16 awkward, 2,000 classes",
        (SyntheticDataset(20_000, 16, target_type="2,000 classes"),),
        "tune -t y {0}",
    ),
    make_single_input_job(
        "impute", make_unlabeled_dataset(1_000, 12, "correlated", 0.05), "KNNImputer", "impute", check_imputed_values
    ),
    make_single_input_job(
        "impute", make_unlabeled_dataset(20_000, 12, "correlated", 0.05), "KNNImputer", "impute", check_imputed_values
    ),
    make_single_input_job("impute", make_unlabeled_dataset(200_000, 12, missing_fraction=0.05)),
    *(
        make_single_input_job(
            "impute --auto",
            make_unlabeled_dataset(row_count, 12, "correlated", 0.15),
            "chained boosting",
            "chained_impute",
            check_imputed_values,
        )
        for row_count in (2_000, 50_000)
    ),
    make_single_input_job(
        "impute --method median",
        make_unlabeled_dataset(1_000_000, 10, missing_fraction=0.05),
        "SimpleImputer",
        "impute method=median",
        make_column_check("x0"),
    ),
    make_single_input_job(
        "outliers", make_unlabeled_dataset(100_000, 16), "PyOD KNN", "outliers method=pyod", check_rank_correlation
    ),
    make_single_input_job(
        "outliers --method lof", make_unlabeled_dataset(60_000, 16), SKLEARN, "outliers method=lof", SCORE_CHECK
    ),
    *(
        make_single_input_job(
            "outliers --method knn",
            make_unlabeled_dataset(500_000, column_count),
            "cKDTree",
            "outliers method=kdtree",
            SCORE_CHECK,
        )
        for column_count in (2, 3, 5)
    ),
    make_single_input_job(
        "outliers --method radius --radius 3",
        make_unlabeled_dataset(60_000, 16),
        SKLEARN,
        "outliers method=radius",
        SCORE_CHECK,
    ),
    Job(
        "drift, 1,000,000 x 1,000,000 x 10 awkward",
        (MILLION_ROWS.derive_queries(1_000_000), MILLION_ROWS),
        "drift {0} --train {1} --format json",
        "pandas and SciPy",
        "drift",
        make_metric_check("shift"),
    ),
    Job(
        "neighbors of text, 200,000 x 20,000 names",
        (NAMES.derive_queries(20_000), NAMES),
        "neighbors {0} --train {1} -k 1 --ties first",
        "sparse_dot_topn",
        "nearest_names",
        make_column_check("neighbor", 0.99),
    ),
    make_single_input_job(
        "neighbors -k 1 --ties first --geo lat,lon --scale none",
        make_unlabeled_dataset(1_000_000, 2, "places"),
        "BallTree",
        "nearest_places",
        make_column_check("distance"),
    ),
    make_single_input_job("outliers --method zscore", MILLION_ROWS, "pandas", "outliers method=zscore", SCORE_CHECK),
    make_single_input_job("scale", MILLION_ROWS, "pandas", "scale", make_column_check("x0")),
    make_single_input_job("scale", MILLION_ROWS, "pandas", "scale", make_column_check("x0"), from_stdin=True),
    make_single_input_job(
        "scale", make_unlabeled_dataset(900_000, 11), "polars", "polars_scale", make_column_check("x0")
    ),
    make_single_input_job(
        "scale --method robust",
        make_unlabeled_dataset(100_000, 10, "skewed"),
        SKLEARN,
        "robust_scale",
        make_column_check("x0"),
    ),
    make_single_input_job(
        "cluster", make_unlabeled_dataset(100_000, 16, "clustered"), SKLEARN, "cluster", check_inertia
    ),
    make_single_input_job(
        "reduce -t y", SyntheticDataset(100_000, 50, "correlated"), SKLEARN, "pca", make_column_check("component_1")
    ),
    make_single_input_job(
        "reduce -t y --method select --keep 4",
        SyntheticDataset(20_000, 30),
        "mutual information",
        "select",
        check_column_names,
    ),
    make_single_input_job(
        "reduce -t y --method autoencoder", SyntheticDataset(20_000, 16, "correlated"), "MLPRegressor", "autoencode"
    ),
    make_single_input_job("split -t y --force", SyntheticDataset(1_000_000, 10), SKLEARN, "split"),
    make_single_input_job("describe", SyntheticDataset(1_000_000, 10), "pandas", "describe"),
    make_single_input_job("scale", make_unlabeled_dataset(20_000_000, 10)),
    *(
        make_classify_job(SyntheticDataset(20_000, 4), 20_000_000, peer=None, **job_fields)
        for job_fields in (
            {},
            {"name_suffix": ", stdin", "from_stdin": True},
            {
                "name_suffix": ", stored model",
                "command": "apply model {0}",
                "setup_command": "classify {1} -t y --save model",
            },
        )
    ),
    make_single_input_job("classify -t y", SyntheticDataset(1_000, 10_000)),
    make_single_input_job("classify -t y", SyntheticDataset(200_000, 4, "many categories")),
    make_single_input_job("classify -t y", SyntheticDataset(200_000, 1, "many categories")),
    *(
        make_single_input_job(f"{command} -t y", SyntheticDataset(150_000, 17, "flights"))
        for command in ("classify", "outliers", "outliers --method knn")
    ),
    make_single_input_job("classify -t y", SyntheticDataset(100_000, 2)),
    make_single_input_job("classify -t y", SyntheticDataset(100_000, 2, "25,000 levels and yes/no")),
    *(
        make_single_input_job("classify -t y --text x0", SyntheticDataset(row_count, 2, "a few texts and a number"))
        for row_count in (10_000, 100_000)
    ),
    *(
        make_single_input_job("cluster --radius 0.5", make_unlabeled_dataset(row_count, 3, "gaussian"))
        for row_count in (10_000, 100_000)
    ),
    make_single_input_job("classify -t y", SyntheticDataset(20_000, 7)),
    make_single_input_job("classify -t y", SyntheticDataset(20_000, 7, "categories and counts")),
    make_single_input_job("classify -t y", SyntheticDataset(100_000, 4)),
    make_single_input_job("classify -t y", SyntheticDataset(100_000, 4, "with 120 levels")),
    make_single_input_job("classify -t y", SyntheticDataset(400_000, 4, "with 120 levels")),
    make_single_input_job("cluster -t y", SyntheticDataset(500_000, 4, "large categories")),
    make_single_input_job("reduce -t y", SyntheticDataset(500_000, 4, "large categories")),
    make_single_input_job("classify -t y", SyntheticDataset(100_000, 30)),
    make_single_input_job("classify -t y", SyntheticDataset(100_000, 30, "survey")),
    make_single_input_job("classify -t y", SyntheticDataset(300_000, 12, "survey")),
    make_single_input_job("classify -t y", SyntheticDataset(300_000, 20, "survey")),
]
