"""Baseline for --auto: fit a tree ensemble with default settings and write its predictions.

python benchmarks/boosters.py catboost|lightgbm|forest classify|regress TRAIN TEST TARGET OUTPUT
"""

import sys

import pandas as pd


def create_model(peer, is_classification, categorical_columns):
    if peer == "catboost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        estimator_class = CatBoostClassifier if is_classification else CatBoostRegressor
        return estimator_class(cat_features=categorical_columns, verbose=False, allow_writing_files=False)
    if peer == "lightgbm":
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMClassifier if is_classification else LGBMRegressor)(verbose=-1)
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    return (RandomForestClassifier if is_classification else RandomForestRegressor)(n_jobs=-1, random_state=0)


def main(peer, command, train_path, test_path, target, output_path):
    train, test = (pd.read_csv(path, keep_default_na=False, na_values=[""]) for path in (train_path, test_path))
    labels = train.pop(target)
    combined = pd.concat([train, test], ignore_index=True)
    categorical_columns = list(combined.select_dtypes(exclude="number"))
    combined[categorical_columns] = (
        combined[categorical_columns].astype(str).fillna("").astype(object if peer == "catboost" else "category")
    )
    combined = pd.get_dummies(combined) if peer == "forest" else combined
    model = create_model(peer, command == "classify", categorical_columns).fit(combined[: len(train)], labels)
    if command == "regress":
        predictions = pd.DataFrame({"predicted": model.predict(combined[len(train) :])})
    else:
        predictions = pd.DataFrame(model.predict_proba(combined[len(train) :]), columns=model.classes_).add_prefix(
            "prob_"
        )
    predictions.to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
