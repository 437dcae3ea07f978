"""classify and regress, against scikit-learn, the oracle and worked examples."""

import numpy as np
import oracle
import pandas as pd
import pytest
from harness import CANCER, DIABETES, IRIS, PENGUINS, make_noise, mlkit
from pytest import approx
from sklearn import preprocessing
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsRegressor

SCALERS = {
    "standard": preprocessing.StandardScaler,
    "minmax": preprocessing.MinMaxScaler,
    "robust": preprocessing.RobustScaler,
    "maxabs": preprocessing.MaxAbsScaler,
}


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    ("metric", "scale"),
    [
        ("euclidean", "standard"),
        ("manhattan", "robust"),
        ("cosine", "standard"),
        ("sqeuclidean", "maxabs"),
        ("minkowski", "minmax"),
    ],
)
def test_probabilities_match_scikit_learn(file, metric, scale, weights):
    frame = pd.read_csv(CANCER)
    train, test = frame[::2], frame[1::2].drop(columns="diagnosis")
    scaler = SCALERS[scale]().fit(train[test.columns])
    estimator = KNeighborsClassifier(7, weights=weights, metric=metric, p=3)
    expected = estimator.fit(scaler.transform(train[test.columns]), train.diagnosis).predict_proba(
        scaler.transform(test)
    )
    options = f"-k 7 --metric {metric} --scale {scale} --weights {weights}" + " -p 3" * (metric == "minkowski")
    result = mlkit(f"classify -t diagnosis {options} --train", file(train), stdin=test)
    assert result.numbers("prob_benign") == approx(expected[:, 0])


@pytest.mark.parametrize(
    ("options", "estimator"), [("-k 9", KNeighborsRegressor(9)), ("--radius 5", RadiusNeighborsRegressor(5))]
)
def test_leave_one_out_matches_scikit_learn(options, estimator):
    frame = pd.read_csv(DIABETES)
    expected = estimator.fit(preprocessing.scale(frame.drop(columns="progression")), frame.progression * 1.0).predict(
        None
    )
    assert mlkit(f"regress -t progression {options}", DIABETES).numbers("predicted") == approx(expected)


def make_tied_points(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 3, (70, 3)).astype(float)
    points[rng.random(points.shape) < 0.1 * (seed % 2)] = np.nan
    points[:, 0] = np.nan_to_num(points[:, 0])
    return points, rng.integers(0, 4, 70)


def compute_expected_weights(points, row, is_distance_weighted, **neighborhood):
    """Return the vote weights, the tie weights of the voting rows, and the distances, with `row` left out."""
    distances = oracle.compute_distances("euclidean", points[row], points, [False] * 3, [1] * 3)
    tie_weights = oracle.compute_neighbor_weights(distances, excluded_index=row, **neighborhood)
    if not is_distance_weighted:
        return tie_weights, tie_weights, distances
    weights = (
        tie_weights * (distances == 0)
        if (distances[tie_weights > 0] == 0).any()
        else tie_weights / np.where(distances, distances, 1)
    )
    return weights, tie_weights * (weights > 0), distances


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("options", ["", "--weights distance", "--ties first", "--balance"])
def test_classify_with_ties_matches_oracle(seed, options):
    points, labels = make_tied_points(seed)
    result = mlkit(
        f"classify -t y -k 4 --scale none {options}", stdin=pd.DataFrame(points).add_prefix("v").assign(y=labels)
    ).frame
    class_counts = np.bincount(labels)
    for row in range(70):
        weights, tie_weights, distances = compute_expected_weights(
            points, row, "distance" in options, k=4, first="first" in options
        )
        votes = np.bincount(labels, weights) / (class_counts if "balance" in options else 1)
        assert result.filter(like="prob_").iloc[row].to_numpy() == approx(votes / votes.sum())
        top_classes = np.flatnonzero(np.isclose(votes, votes.max()))
        mean_distances = {
            label: round(np.average(distances, weights=tie_weights * (labels == label)), 9) for label in top_classes
        }
        assert result.predicted[row] == min(
            top_classes, key=lambda label: (mean_distances[label], -class_counts[label], label)
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_regress_with_ties_matches_oracle(seed, aggregate, weights):
    points, labels = make_tied_points(seed)
    labels = labels * 1.5 + (seed > 1) * np.arange(70) / 100
    frame = pd.DataFrame(points).add_prefix("v").assign(y=labels)
    result = mlkit(f"regress -t y -k 4 --scale none --weights {weights} --aggregate {aggregate}", stdin=frame)
    aggregate_labels = oracle.compute_weighted_median if aggregate == "median" else np.average
    expected = [
        aggregate_labels(labels, weights=compute_expected_weights(points, row, weights == "distance", k=4)[0])
        for row in range(70)
    ]
    assert result.numbers("predicted") == approx(expected)


def test_predictions_ignore_row_and_column_order():
    frame = pd.read_csv(PENGUINS).round(0)
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    result, shuffled_result = (mlkit("classify -t sex -k 4", stdin=table).frame for table in (frame, shuffled))
    assert result.predicted[shuffled.index].tolist() == shuffled_result.predicted.tolist()
    assert result.prob_male[shuffled.index].to_numpy() == approx(shuffled_result.prob_male)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["classify -t y", "regress -t v0 --auto --folds 2", "outliers", "impute", "cluster"]
)
def test_output_is_independent_of_thread_count(command):
    frame = make_noise(5000, 5).round(1).mask(make_noise(5000, 5, seed=1) > 2).assign(y=np.arange(5000) % 3)
    assert mlkit(f"{command} --threads 1", stdin=frame).out == mlkit(f"{command} --threads 5", stdin=frame).out


def test_unlabelled_rows_are_predicted_without_voting():
    result = mlkit("classify -t y -k 1", stdin="x,y / 1,a / 2, / 2.1, / 4,b / 9,b")
    assert result["predicted"] == ["b", "a", "a", "a", "b"]


def test_rows_without_neighbors_get_global_mean(file):
    train = file("x,y / 0,1 / 5,2 / 6,9")
    result = mlkit("regress -t y --radius 1 --scale none --train", train, stdin="x,id / 0.5,a / 50,b / ,c")
    assert (result.numbers("predicted"), result.numbers("n_neighbors")) == ([1, 4, 4], [1, 0, 0])
    assert "2 rows had no known feature or no neighbour" in result.err


@pytest.mark.slow
def test_threshold_is_exclusive_and_min_confidence_inclusive(file):
    train = file("x,y / 1,a / 2,a / 3,a / 4,b / 5,c")
    predictions = [mlkit(f"classify -t y {options} --train", train, stdin="x / 0")["predicted"] for options in (
        "--positive b --threshold 0.19", "--positive b --threshold 0.2", "--positive a --threshold 0.6",
        "--min-confidence 0.6", "--min-confidence 0.61",
    )]  # fmt: skip
    assert predictions == [["b"], ["a"], ["b"], ["a"], [""]]


def test_group_excludes_neighbors_from_same_group():
    rng = np.random.default_rng(0)
    people = make_noise(80, 3).assign(person=np.arange(80), y=rng.choice(["a", "b"], 80))
    visits = people.loc[people.index.repeat(4)].assign(v0=lambda rows: rows.v0 + np.arange(320) / 1e6)
    assert mlkit("classify -t y -k 1 -C person", stdin=visits)["predicted"] == visits.y.tolist()
    for options in ("--group person", "--group person --folds 3"):
        assert (visits.y == mlkit(f"classify -t y -k 1 {options}", stdin=visits)["predicted"]).mean() < 0.7


def test_scaler_is_fitted_per_fold():
    frame = make_noise(12, 2).assign(y=np.arange(12.0) ** 2)
    expected = [
        KNeighborsRegressor(2, weights="distance")
        .fit(scaler.fit_transform(train[["v0", "v1"]]), train.y)
        .predict(scaler.transform(frame.loc[[row], ["v0", "v1"]]))[0]
        for row, train, scaler in ((row, frame.drop(row), preprocessing.StandardScaler()) for row in frame.index)
    ]
    assert mlkit("regress -t y -k 2 --weights distance --folds 12", stdin=frame).numbers("predicted") == approx(
        expected
    )


def test_explanation_lists_neighbors_columns_and_tie(file):
    train = file("id,x,z,y / =A1,1,0,pear / B2,5,0,plum / C3,90,0,plum")
    [explanation] = mlkit("classify -t y -k 2 --scale none --explain --train", train, stdin="x,z / 2,0")["explanation"]
    assert explanation.startswith("nearest: =A1 (pear, distance 1, vote 50%), B2 (plum, distance 3, vote 50%); ")
    assert "from x 100%" in explanation
    assert "vote was tied" in explanation


def test_explanations_cite_rows_of_other_folds():
    result = mlkit("classify -t species -k 1 --ties first --folds 3 --explain", IRIS).frame
    neighbor_indices = result.explanation.str.extract(r"row (\d+)")[0].astype(int) - 1
    assert result.species[neighbor_indices].tolist() == result.predicted.tolist()
    assert (neighbor_indices != result.index).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--auto", "--weights distance --aggregate median"])
def test_intervals_cover_new_rows(file, options):
    frame = make_noise(4000, 3).assign(y=lambda f: f.v0 + np.exp(f.v1 / 2) * f.pop("v2"))
    result = mlkit(f"regress -t y --interval 0.8 {options} --train", file(frame[:2000]), stdin=frame[2000:]).frame
    assert result.y.between(result.predicted_low, result.predicted_high).mean() == approx(0.8, abs=0.035)
    assert np.corrcoef(result.predicted_high - result.predicted_low, result.v1)[0, 1] > 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command_line", "status", "expected_message"),
    [
        ("classify -t specis", 2, "did you mean 'species'"),
        ("classify", 2, "-t COL"),
        ("classify -t species -k 150", 2, "149 rows"),
        ("classify -t species -k 100000", 2, "10,000"),
        ("classify -t species -p 3", 2, "minkowski"),
        ("classify -t species --ties first --radius 1", 2, "--radius"),
        ("classify -t species --radius nan", 2, "--radius"),
        ("classify -t species --positive rose --threshold 0.5", 2, "no class 'rose'"),
        ("classify -t species --metric jaccard", 1, "0/1"),
        ("classify -t species --auto --metric cosine", 2, "--auto"),
        ("classify -t sepal_length", 1, "mlkit regress"),
        ("regress -t species", 1, "'setosa' is not a number"),
        ("regress -t petal_width --interval 0.999", 1, "999 held-out rows"),
        ("classify -t species --train nowhere.csv", 1, "nowhere.csv"),
    ],
)
def test_error_messages_name_cause(command_line, status, expected_message):
    result = mlkit(command_line, IRIS, status=status)
    assert expected_message in result.err
    assert result.out == ""


def test_absent_feature_column_is_an_error():
    assert "lacks sepal_width" in mlkit("classify -t species --train", IRIS, stdin="sepal_length / 5", status=1).err


def test_no_labelled_row_is_an_error():
    assert "no row has a label" in mlkit("classify -t y", stdin="x,y / 1, / 2,", status=1).err


def test_output_columns_are_not_overwritten_or_features():
    first = mlkit("classify -t species", IRIS)
    assert "--prefix" in mlkit("classify -t species", stdin=first.out, status=1).err
    second = mlkit("classify -t species --prefix b_", stdin=first.out)
    third = mlkit("classify -t species --prefix c_", stdin=second.out)
    assert first["prob_virginica"] == second["b_prob_virginica"] == third["c_prob_virginica"]


def test_quiet_keeps_optimistic_score_warnings(file):
    frame = pd.read_csv(IRIS)
    assert mlkit("classify -q -t species", IRIS).err == ""
    assert (
        "code copies the target"
        in mlkit("classify -q -t species", stdin=frame.assign(code=frame.species.factorize()[0])).err
    )
    assert (
        "mm copies the target" in mlkit("regress -q -t petal_width", stdin=frame.assign(mm=frame.petal_width * 10)).err
    )
    assert "input is the training rows" in mlkit("classify -q -t species --train", IRIS, IRIS).err
    assert "scaled twice" in mlkit("classify -q -t species --train", IRIS, stdin=mlkit("scale", IRIS).out).err
    assert mlkit("classify -q -t species --train", file(frame[::2]), stdin=frame[1::2]).err == ""


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--weights distance", "--auto", "--group g"])
def test_interval_coverage_with_duplicate_training_rows(file, options):
    frame = make_noise(3000, 4).assign(y=lambda f: f.v0 + f.pop("v3"))
    duplicated = pd.concat([frame[:800]] * 2).assign(g=np.arange(1600) // 2)
    result = mlkit(f"regress -t y -c v0:v2 --interval 0.9 {options} --train", file(duplicated), stdin=frame[800:]).frame
    assert result.y.between(result.predicted_low, result.predicted_high).mean() == approx(0.9, abs=0.035)


def test_seed_determines_folds():
    output, same_seed_output, other_seed_output = (
        mlkit(f"regress -t progression --folds 3 --seed {seed}", DIABETES).out for seed in (1, 1, 2)
    )
    assert output == same_seed_output != other_seed_output
