"""Baselines for match: python match_peers.py tfidf|splink LEFT RIGHT

Each writes the top candidates of each row with their scores. matches.py selects the threshold from the true pairs.
"""

import logging
import os
import sys
from functools import reduce
from operator import add

import pandas as pd


def match_with_tfidf(left, right):
    import numpy as np
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    short_columns = [
        name for name in left if name in right and max(frame[name].str.len().mean() for frame in (left, right)) < 100
    ]
    texts = [reduce(add, (" " + frame[name].fillna("") for name in short_columns)) for frame in (left, right)]
    texts = pd.concat(texts).str.lower().str.replace(r"(?<=\w)[-/.](?=\w)", "", regex=True)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), sublinear_tf=True, dtype=np.float32)
    vectors = vectorizer.fit_transform(texts)
    top_matches = sp_matmul_topn(
        vectors[: len(left)], vectors[len(left) :].T, top_n=5, n_threads=os.cpu_count()
    ).tocoo()
    return pd.DataFrame({"left": top_matches.row, "right": top_matches.col, "score": top_matches.data})


def match_with_splink(left, right):
    """Use Splink's standard model for person records: term frequencies, u from random pairs, and two EM rounds."""
    import splink.comparison_library as compare
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    logging.getLogger("splink").setLevel(logging.ERROR)
    blocking_keys = [("given_name", "surname"), ("surname", "born"), ("born", "postcode"), ("address", "town")]
    blocking_keys += [
        ("given_name", "born"),
        ("surname", "postcode"),
        ("given_name", "address"),
        ("given_name", "postcode"),
    ]
    settings = SettingsCreator(
        link_type="link_only",
        blocking_rules_to_generate_predictions=[block_on(*key) for key in blocking_keys],
        probability_two_random_records_match=0.5 / len(right),
        comparisons=[
            compare.NameComparison("given_name"),
            compare.NameComparison("surname"),
            compare.DamerauLevenshteinAtThresholds("born", [1]),
            compare.DamerauLevenshteinAtThresholds("address", [2]),
            compare.JaroWinklerAtThresholds("town", [0.9]).configure(term_frequency_adjustments=True),
            compare.DamerauLevenshteinAtThresholds("postcode", [1]),
        ],
    )
    database = DuckDBAPI()
    tables = [
        database.register(frame.assign(unique_id=range(len(frame))), dataset_display_name=name)
        for frame, name in ((left, "a"), (right, "b"))
    ]
    linker = Linker(tables, settings)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6)
    for key in (("born", "postcode"), ("given_name", "surname")):
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(*key))
    predictions = linker.inference.predict(threshold_match_probability=0.01).as_pandas_dataframe()
    return pd.DataFrame(
        {"left": predictions.unique_id_l, "right": predictions.unique_id_r, "score": predictions.match_weight}
    )


if __name__ == "__main__":
    tables = (pd.read_csv(path, dtype=str, engine="pyarrow") for path in sys.argv[2:])
    {"tfidf": match_with_tfidf, "splink": match_with_splink}[sys.argv[1]](*tables).to_csv(sys.stdout, index=False)
