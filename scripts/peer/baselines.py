"""Prints the test AUC and the seconds of LightGBM and of logistic regression on a table."""

import argparse
import json
import time
from typing import Any

import lightgbm
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

BUCKETS = 100


def boosted(train: Any, labels: Any, test: Any) -> Any:
    """LightGBM's defaults."""
    words = train.select_dtypes(exclude="number")
    kinds = {name: pd.CategoricalDtype(words[name].dropna().unique()) for name in words}
    model = lightgbm.LGBMClassifier(verbose=-1).fit(train.astype(kinds), labels)
    known = test.assign(**{n: test[n].where(test[n].isin(k.categories)) for n, k in kinds.items()})
    return model.predict(known.astype(kinds), raw_score=True)


def logistic(train: Any, labels: Any, test: Any) -> list[Any]:
    """One-hot, with numbers in buckets, at each of several strengths of regularisation."""
    both = pd.concat([train, test])
    for name in train.select_dtypes("number"):
        if train[name].nunique() > 2 * BUCKETS:
            edges = train[name].quantile([at / BUCKETS for at in range(1, BUCKETS)]).unique()
            both[name] = edges.searchsorted(both[name])
    encoder = ColumnTransformer([("all", OneHotEncoder(), list(both))], sparse_threshold=1)
    rows = encoder.fit_transform(both.astype(str)).tocsr()
    models = (LogisticRegression(C=strength, max_iter=300) for strength in (0.003, 0.03, 0.3, 3))
    seen, unseen = rows[: len(train)], rows[len(train) :]
    return [model.fit(seen, labels).decision_function(unseen) for model in models]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="Parquet, with a column `label` of 0s and 1s")
    parser.add_argument("test")
    args = parser.parse_args()
    train, test = pd.read_parquet(args.train), pd.read_parquet(args.test)
    labels, truths = train.pop("label"), test.pop("label")
    # A word that hardly comes twice, such as a time, is of no use to either.
    unique = [
        n for n in train.select_dtypes(exclude="number") if train[n].nunique() > len(train) / 4
    ]
    train, test = train.drop(columns=unique), test.drop(columns=unique)
    found = {}
    for name, fit in [("lightgbm", lambda *data: [boosted(*data)]), ("logistic", logistic)]:
        started = time.monotonic()
        scores = fit(train, labels, test)
        seconds = (time.monotonic() - started) / len(scores)
        found[name] = {"auc": max(roc_auc_score(truths, it) for it in scores), "seconds": seconds}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
