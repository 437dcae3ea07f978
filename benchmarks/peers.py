"""Baseline implementations with other libraries: python peers.py NAME INPUT [TRAIN] [key=value ...].

Each imports only its own dependencies, and writes the same output as mlkit to stdout.
"""

import json
import os
import sys


def read_frame(path):
    import pandas as pd

    return pd.read_csv(sys.stdin.buffer if path == "-" else path, engine="pyarrow")


def write_frame(frame, **new_columns):
    frame.assign(**new_columns).to_csv(sys.stdout, index=False)


def encode_features(frame, reference=None, scale="standard"):
    """Scale numeric columns and one-hot encode categorical ones so that a mismatch has distance 1, as in mlkit."""
    import numpy as np

    reference = (frame if reference is None else reference).drop(columns="y", errors="ignore")
    numeric, categorical = reference.select_dtypes("number"), reference.select_dtypes(exclude="number")
    matrix, reference_matrix = frame[numeric.columns].to_numpy(float), numeric.to_numpy(float)
    if scale == "standard":
        matrix = np.nan_to_num((matrix - np.nanmean(reference_matrix, axis=0)) / np.nanstd(reference_matrix, axis=0))
    if scale == "minmax":
        matrix = (matrix - reference_matrix.min(axis=0)) / np.ptp(reference_matrix, axis=0)
    if len(categorical.columns):
        from sklearn.preprocessing import OneHotEncoder

        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(categorical)
        matrix = np.hstack([matrix, encoder.transform(frame[categorical.columns]) * 0.5**0.5])
    return matrix


def load_matrices(path, train_path, scale):
    frame = read_frame(path)
    training = read_frame(train_path) if train_path else frame
    return (
        frame,
        training,
        encode_features(training, scale=scale),
        encode_features(frame, training, scale) if train_path else None,
    )


def run_classify(path, train_path=None, scale="standard", radius=None, **options):
    from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier

    frame, training, train_features, queries = load_matrices(path, train_path, scale)
    if options.get("metric") == "jaccard":
        train_features, queries = train_features > 0, queries > 0
    if radius:
        model = RadiusNeighborsClassifier(radius, outlier_label="most_frequent", n_jobs=-1, **options)
    else:
        model = KNeighborsClassifier(n_jobs=-1, **options)
    probabilities = model.fit(train_features, training.y.to_numpy()).predict_proba(queries)
    columns = {f"prob_{label}": column for label, column in zip(model.classes_, probabilities.T, strict=True)}
    write_frame(frame, predicted=model.classes_[probabilities.argmax(axis=1)], **columns)


def run_cross_validation(path):
    from sklearn.model_selection import cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    frame, model = read_frame(path), make_pipeline(StandardScaler(), KNeighborsClassifier(n_jobs=-1))
    write_frame(frame, predicted=cross_val_predict(model, encode_features(frame, scale="none"), frame.y.to_numpy()))


def run_faiss_classify(path, train_path):
    import faiss
    import numpy as np

    frame, training, train_features, queries = load_matrices(path, train_path, "standard")
    index = faiss.IndexFlatL2(train_features.shape[1])
    index.add(np.ascontiguousarray(train_features, np.float32))
    codes, classes = training.y.factorize(sort=True)
    votes = codes[index.search(np.ascontiguousarray(queries, np.float32), 5)[1]]
    probabilities = np.stack([(votes == code).mean(axis=1) for code in range(len(classes))])
    columns = {f"prob_{label}": column for label, column in zip(classes, probabilities, strict=True)}
    write_frame(frame, predicted=classes[probabilities.argmax(axis=0)], **columns)


def run_faiss_embeddings(path, train_path):
    import faiss
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read_unit_vectors(table):
        vectors = np.array(table["embedding"].combine_chunks().values).reshape(len(table), -1)
        faiss.normalize_L2(vectors)
        return vectors

    query_table, training = pq.read_table(path), pq.read_table(train_path)
    train_features = read_unit_vectors(training)
    index = faiss.IndexFlatIP(train_features.shape[1])
    index.add(train_features)
    classes, codes = np.unique(training["y"].to_numpy().astype(str), return_inverse=True)
    votes = codes[index.search(read_unit_vectors(query_table), 5)[1]]
    probabilities = np.stack([(votes == code).mean(axis=1) for code in range(len(classes))])
    for label, column in zip(classes, probabilities, strict=True):
        query_table = query_table.append_column(f"prob_{label}", pa.array(column))
    pq.write_table(
        query_table.append_column("predicted", pa.array(classes[probabilities.argmax(axis=0)])), "expected.parquet"
    )


def run_polars_scale_file(path):
    """Standardise the numeric columns of a Parquet, Excel or JSON Lines file, and write Parquet."""
    import polars as pl
    import polars.selectors as cs

    readers = {"parquet": pl.read_parquet, "xlsx": pl.read_excel, "jsonl": pl.read_ndjson}
    numbers = cs.numeric()
    frame = readers[path.rpartition(".")[2]](path)
    frame.with_columns((numbers - numbers.mean()) / numbers.std(ddof=0)).write_parquet("expected.parquet")


def run_impute_to_workbook(path):
    """Impute with the mean or mode, and write a workbook with the faster of pandas' two engines."""
    frame = read_frame(path)
    fill_values = (
        frame.select_dtypes(exclude="number").mode().iloc[0].to_dict() | frame.mean(numeric_only=True).to_dict()
    )
    frame.fillna(fill_values).to_excel("expected.xlsx", index=False, engine="xlsxwriter")


def run_sparse_classify(path):
    import numpy as np
    import pandas as pd
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import OneHotEncoder

    frame = read_frame(path)
    neighbor_indices = (
        NearestNeighbors(n_jobs=-1).fit(OneHotEncoder().fit_transform(frame.drop(columns="y"))).kneighbors()[1]
    )
    codes, classes = pd.factorize(frame.y)
    write_frame(frame, predicted=classes[np.eye(len(classes))[codes[neighbor_indices]].sum(axis=1).argmax(axis=1)])


def run_sparse_tags(path, metric="euclidean"):
    """Search only pairs with a common tag, by blockwise sparse products: approximate, far faster than scikit-learn."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    import pandas as pd
    from sklearn.preprocessing import MultiLabelBinarizer

    frame = read_frame(path)
    indicators = MultiLabelBinarizer(sparse_output=True).fit_transform(frame.tags.str.split("|")).astype(float)
    frequencies = np.asarray(indicators.mean(axis=0)).ravel()
    weighted = indicators if metric == "jaccard" else indicators.multiply(1 / (frequencies * (1 - frequencies))).tocsr()
    totals, transposed = np.asarray(weighted.sum(axis=1)).ravel(), indicators.T.tocsr()
    codes, classes = pd.factorize(frame.y)

    def predict_block(start):
        overlap = weighted[start : start + 200] @ transposed
        lengths = np.diff(overlap.indptr)
        row = np.repeat(np.arange(len(lengths)), lengths)
        distances = totals[start + row] + totals[overlap.indices] - 2 * overlap.data
        distances = distances / (distances + overlap.data) if metric == "jaccard" else distances
        padded_distances = np.full((len(lengths), max(lengths.max(), 6)), np.inf)
        padded_distances[row, np.arange(len(row)) - overlap.indptr[row]] = np.where(
            overlap.indices == start + row, np.inf, distances
        )
        nearest = overlap.indices.take(overlap.indptr[:-1, None] + padded_distances.argpartition(5)[:, :5], mode="clip")
        return np.eye(len(classes))[codes[nearest]].sum(axis=1).argmax(axis=1)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        write_frame(frame, predicted=classes[np.concatenate(list(pool.map(predict_block, range(0, len(frame), 200))))])


def run_regress(path, train_path):
    from sklearn.neighbors import KNeighborsRegressor

    frame, training, train_features, queries = load_matrices(path, train_path, "standard")
    write_frame(frame, predicted=KNeighborsRegressor(n_jobs=-1).fit(train_features, training.y).predict(queries))


def run_lightgbm(path, train_path, task):
    """Fit LightGBM with early stopping after 50 rounds, on a 10% validation split."""
    import lightgbm
    import pandas as pd

    frame, training = read_frame(path), read_frame(train_path)
    combined = pd.concat([training, frame], ignore_index=True).drop(columns="y")
    for name in combined.select_dtypes(exclude="number"):
        combined[name] = pd.Categorical(combined[name].factorize()[0])
    combined.columns = range(combined.shape[1])
    labels, classes = training.y.factorize(sort=True) if task == "classify" else (training.y, None)
    estimator_class = lightgbm.LGBMClassifier if task == "classify" else lightgbm.LGBMRegressor
    validation_count = len(training) // 10
    model = estimator_class(n_estimators=5000, learning_rate=0.05, verbose=-1).fit(
        combined[validation_count : len(training)],
        labels[validation_count:],
        eval_X=combined[:validation_count],
        eval_y=labels[:validation_count],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    if task == "regress":
        write_frame(frame, predicted=model.predict(combined[len(training) :]))
        return
    probabilities = model.predict_proba(combined[len(training) :])
    columns = {f"prob_{classes[code]}": column for code, column in zip(model.classes_, probabilities.T, strict=True)}
    write_frame(frame, predicted=classes[model.classes_[probabilities.argmax(axis=1)]], **columns)


def run_neighbors(path):
    import numpy as np
    import pandas as pd
    from sklearn.neighbors import NearestNeighbors

    distances, neighbor_indices = NearestNeighbors(n_jobs=-1).fit(encode_features(read_frame(path))).kneighbors()
    row, rank = np.indices(neighbor_indices.shape).reshape(2, -1) + 1
    write_frame(
        pd.DataFrame(
            {"row": row, "rank": rank, "neighbor": neighbor_indices.ravel() + 1, "distance": distances.ravel()}
        )
    )


def run_faiss_neighbors(path, index):
    """Increase efSearch or nprobe until the recall on a 2,000-row sample reaches 0.99, then search all rows."""
    import faiss
    import numpy as np
    import polars as pl

    points = np.ascontiguousarray(encode_features(read_frame(path)), np.float32)
    sample = points[:: len(points) // 2000]
    exact_neighbors = faiss.knn(sample, points, 6)[1][:, 1:]
    search = faiss.index_factory(points.shape[1], {"HNSW": "HNSW16", "IVF": "IVF2048,Flat"}[index])
    search.train(points[:: len(points) // 80_000])
    search.add(points)
    for search_breadth in (8, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256):
        faiss.ParameterSpace().set_index_parameter(search, {"HNSW": "efSearch", "IVF": "nprobe"}[index], search_breadth)
        if (search.search(sample, 6)[1][:, :, None] == exact_neighbors[:, None]).any(axis=1).mean() >= 0.99:
            break
    squared_distances, neighbor_indices = (array[:, 1:].ravel() for array in search.search(points, 6))
    row, rank = np.indices((len(points), 5)).reshape(2, -1) + 1
    columns = {
        "row": row,
        "rank": rank,
        "neighbor": neighbor_indices + 1,
        "distance": np.sqrt(squared_distances, dtype=float),
    }
    pl.DataFrame(columns).write_csv(sys.stdout.buffer)


def run_text_neighbors(path, train_path):
    import numpy as np
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), strip_accents="unicode", dtype=np.float32)
    train_features = vectorizer.fit_transform(read_frame(train_path).name)
    top_matches = sp_matmul_topn(
        vectorizer.transform(read_frame(path).name), train_features.T, top_n=1, n_threads=os.cpu_count()
    )
    write_frame(pd.DataFrame({"neighbor": top_matches.indices + 1}))


def run_geo_neighbors(path):
    import numpy as np
    import pandas as pd
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=1, algorithm="ball_tree", metric="haversine", n_jobs=-1)
    distances, neighbor_indices = search.fit(np.radians(read_frame(path))).kneighbors()
    write_frame(pd.DataFrame({"neighbor": neighbor_indices[:, 0] + 1, "distance": distances[:, 0] * 6371.0088}))


def run_evaluate(path):
    from sklearn import metrics

    frame = read_frame(path)
    y_true, predicted, probability = (
        (frame.y == "b").to_numpy(int),
        (frame.predicted == "b").to_numpy(int),
        frame.prob_b,
    )
    report = metrics.classification_report(y_true, predicted, output_dict=True)
    report["confusion"] = metrics.confusion_matrix(y_true, predicted).tolist()
    report |= {"auc": metrics.roc_auc_score(y_true, probability), "log_loss": metrics.log_loss(y_true, probability)}
    print(json.dumps(report))


def run_roc(path):
    from sklearn import metrics

    frame = read_frame(path)
    y_true = (frame.y == "b").to_numpy()
    auc = metrics.auc(*metrics.roc_curve(y_true, frame.prob_b)[:2])
    print(json.dumps({"auc": auc, "average_precision": metrics.average_precision_score(y_true, frame.prob_b)}))


def run_tune(path):
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    frame = read_frame(path)
    grid = {"n_neighbors": range(1, 26), "weights": ["uniform", "distance"]}
    search = GridSearchCV(KNeighborsClassifier(), grid, n_jobs=-1, refit=False)
    print(json.dumps({"best": {"score": search.fit(encode_features(frame), frame.y.factorize()[0]).best_score_}}))


def run_impute(path, method="knn"):
    from sklearn.impute import KNNImputer, SimpleImputer

    frame = read_frame(path)
    if method == "knn":
        mean, std = frame.mean(), frame.std()
        write_frame(KNNImputer().set_output(transform="pandas").fit_transform((frame - mean) / std) * std + mean)
    else:
        write_frame(SimpleImputer(strategy=method).set_output(transform="pandas").fit_transform(frame))


def run_chained_impute(path):
    """Run two rounds of gradient boosting, predicting each column from the others."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    frame = read_frame(path)
    missing_mask = frame.isna()
    for name in [*frame, *frame]:
        features, is_missing = frame.drop(columns=name), missing_mask[name]
        model = HistGradientBoostingRegressor(max_iter=60, learning_rate=0.12, max_leaf_nodes=15, l2_regularization=1)
        frame.loc[is_missing, name] = model.fit(features[~is_missing], frame[name][~is_missing]).predict(
            features[is_missing]
        )
    write_frame(frame)


def run_drift(path, train_path):
    from scipy.stats import ks_2samp

    current, reference = read_frame(path), read_frame(train_path)
    print(
        json.dumps(
            {"shift": max(ks_2samp(reference[name], current[name], method="asymp").statistic for name in reference)}
        )
    )


def run_scale(path):
    frame = read_frame(path)
    write_frame((frame - frame.mean()) / frame.std(ddof=0))


def run_robust_scale(path):
    from sklearn.preprocessing import RobustScaler

    write_frame(RobustScaler().set_output(transform="pandas").fit_transform(read_frame(path)))


def run_polars_scale(path):
    import polars as pl

    columns = pl.all()
    pl.read_csv(path).select((columns - columns.mean()) / columns.std(ddof=0)).write_csv(sys.stdout.buffer)


def run_outliers(path, method):
    frame = read_frame(path)
    points = encode_features(frame)
    if method == "lof":
        from sklearn.neighbors import LocalOutlierFactor

        scores = -LocalOutlierFactor(n_jobs=-1).fit(points).negative_outlier_factor_
    elif method == "pyod":
        from pyod.models.knn import KNN

        scores = KNN(n_jobs=-1, algorithm="brute").fit(points).decision_scores_
    elif method == "radius":
        from sklearn.neighbors import NearestNeighbors

        scores = NearestNeighbors(n_neighbors=1, n_jobs=-1).fit(points).kneighbors()[0][:, 0]
    elif method == "kdtree":
        from scipy.spatial import cKDTree

        scores = cKDTree(points, balanced_tree=False).query(points, 6, workers=-1)[0][:, -1]
    else:
        scores = abs(points).max(axis=1)
    write_frame(frame, outlier_score=scores)


def run_cluster(path):
    from sklearn.cluster import KMeans

    frame = read_frame(path)
    distances = KMeans(8, n_init=10, random_state=0).fit_transform(encode_features(frame))
    write_frame(frame, cluster=distances.argmin(axis=1), cluster_distance=distances.min(axis=1))


def run_pca(path):
    from sklearn.decomposition import PCA

    frame = read_frame(path)
    first, second = PCA(2).fit_transform(encode_features(frame)).T
    write_frame(frame[["y"]], component_1=first, component_2=second)


def run_select(path):
    from sklearn.feature_selection import mutual_info_classif

    frame = read_frame(path)
    scores = mutual_info_classif(encode_features(frame, scale="none"), frame.y.to_numpy(), n_jobs=-1, random_state=0)
    write_frame(frame[[*frame.columns[sorted(scores.argsort()[-4:])], "y"]])


def run_autoencoder(path):
    import numpy as np
    from sklearn.neural_network import MLPRegressor

    frame = read_frame(path)
    points = encode_features(frame)
    model = MLPRegressor(hidden_layer_sizes=(48, 48, 2, 48, 48), activation="tanh", random_state=0).fit(points, points)
    for weights, bias in zip(model.coefs_[:3], model.intercepts_, strict=False):
        points = np.tanh(points @ weights + bias)
    write_frame(frame[["y"]], component_1=points[:, 0], component_2=points[:, 1])


def run_split(path):
    from sklearn.model_selection import train_test_split

    frame = read_frame(path)
    for name, part in zip(("train", "test"), train_test_split(frame, stratify=frame.y), strict=True):
        part.to_csv(f"{name}.csv", index=False)


def run_describe(path):
    frame = read_frame(path)
    print(frame.describe(include="all"), frame.nunique(), frame.isna().sum())


PEERS = {
    "classify": run_classify,
    "folds": run_cross_validation,
    "faiss_classify": run_faiss_classify,
    "faiss_embeddings": run_faiss_embeddings,
    "polars_scale_file": run_polars_scale_file,
    "fill_to_workbook": run_impute_to_workbook,
    "sparse_classify": run_sparse_classify,
    "sparse_tags": run_sparse_tags,
    "regress": run_regress,
    "boosted": run_lightgbm,
    "neighbors": run_neighbors,
    "faiss_neighbors": run_faiss_neighbors,
    "nearest_names": run_text_neighbors,
    "nearest_places": run_geo_neighbors,
    "evaluate": run_evaluate,
    "roc": run_roc,
    "tune": run_tune,
    "impute": run_impute,
    "chained_impute": run_chained_impute,
    "drift": run_drift,
    "scale": run_scale,
    "robust_scale": run_robust_scale,
    "polars_scale": run_polars_scale,
    "outliers": run_outliers,
    "cluster": run_cluster,
    "pca": run_pca,
    "select": run_select,
    "autoencode": run_autoencoder,
    "split": run_split,
    "describe": run_describe,
}


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    options = dict(argument.split("=") for argument in arguments if "=" in argument)
    options = {key: json.loads(value) if value[0].isdigit() else value for key, value in options.items()}
    PEERS[name](*(argument for argument in arguments if "=" not in argument), **options)
