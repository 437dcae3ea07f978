"""Measure the ROC AUC of outliers on the rows of a rare class, against an isolation forest.

python benchmarks/rare_rows.py

One class is downsampled to at most 5% of the rows, and the target is dropped. In scikit-learn's four bundled datasets,
results are averaged over all classes. In the other datasets, of up to 3,000 rows, the rarest class is used.
"""

import pandas as pd
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from tables import load_classification_datasets, print_table

import mlkit


def compute_aucs(frame, target, rare_class):
    inliers, rare_rows = frame[frame[target] != rare_class], frame[frame[target] == rare_class]
    anomalies = rare_rows.sample(min(len(rare_rows), len(inliers) // 19), random_state=0)
    rows = pd.concat([inliers, anomalies]).sample(frac=1, random_state=0)
    is_rare = rows.pop(target) == rare_class
    features = pd.get_dummies(rows)
    forest = IsolationForest(random_state=0).fit(features)
    return {
        "mlkit": roc_auc_score(is_rare, mlkit.outliers(rows, threads=1).outlier_score),
        "isolation forest": roc_auc_score(is_rare, -forest.score_samples(features)),
    }


def average_over_classes(name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    return (
        pd.DataFrame([compute_aucs(frame, "target", rare_class) for rare_class in frame.target.unique()])
        .mean()
        .to_dict()
    )


if __name__ == "__main__":
    print_table({name: average_over_classes(name) for name in ("iris", "wine", "breast_cancer", "digits")})
    print_table(
        {
            name: compute_aucs(frame, target, frame[target].value_counts().idxmin())
            for name, frame, target in load_classification_datasets(3000)
        }
    )
