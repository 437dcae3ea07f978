"""Measure the loss of --auto on one text column as a ratio to that of TF-IDF with a linear model. Lower is better.

python benchmarks/text.py

A third of up to 4,500 rows is held out. The loss is as in accuracy.py. The peer uses unigrams and bigrams, and
selects its regularisation strength by 3-fold cross-validation.
"""

import pandas as pd
from accuracy import compute_squared_loss, load_dataset
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from tables import print_table

import mlkit

# (package/dataset, command, text column, target)
DATASETS = [
    ("modeldata/training_data", "classify", "review", "score"),  # reviews of fine foods
    ("dslabs/trump_tweets", "classify", "text", "source"),
    ("modeldata/tate_text", "regress", "medium", "year"),
]


def predict_with_linear_model(command, texts, labels, test_texts):
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2).fit(texts)
    train_features, test_features = vectorizer.transform(texts), vectorizer.transform(test_texts)
    if command == "regress":
        search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 1, 3, 10]}, cv=3)
        return pd.DataFrame({"predicted": search.fit(train_features, labels).predict(test_features)})
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [1, 3, 10, 30, 100]}, scoring="neg_log_loss", cv=3)
    return pd.DataFrame(
        search.fit(train_features, labels).predict_proba(test_features), columns=search.classes_
    ).add_prefix("prob_")


def compute_loss_ratio(name, command, text_column, target):
    frame = load_dataset(name, [])[[text_column, target]].dropna()[:4500]
    if command == "classify":  # the peer's cross-validation needs every class in each fold
        frame = frame[frame.groupby(target)[target].transform("size") >= 30]
    train, test = frame[frame.index % 3 > 0], frame[frame.index % 3 == 0]
    mlkit_predictions = getattr(mlkit, command)(
        test[[text_column]], train=train, target=target, text=[text_column], auto=True, threads=1
    )
    peer_predictions = predict_with_linear_model(command, train[text_column], train[target], test[text_column])
    return (
        compute_squared_loss(mlkit_predictions, test[target], command)
        / compute_squared_loss(peer_predictions, test[target], command)
    ) ** 0.5


if __name__ == "__main__":
    print_table({dataset[0]: {"mlkit over the peer": compute_loss_ratio(*dataset)} for dataset in DATASETS})
