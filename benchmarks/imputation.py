"""Scores imputers on hidden cells, on the paper's classifier, and by the coverage of intervals.

In the tables, 30% of the cells are hidden. The error is the best guess's RMSE in standard units,
and `energy` is one completed table's distance from the true one.
"""

import numpy as np

from benchmarks.harness import timed

TABLES = ("s_curve", "breast_cancer", "diabetes", "wine", "friedman", "thresholds", "rules")
OWN = {
    "driftwell": {},
    "driftwell's start": {"flow": False},
    "published": {"method": "published"},
}
PEERS = ("means", "iterative", "nearest, 5", "nearest, 20", "missforest", "miceforest")
MASKS, STUDIES, MORE_STUDIES = 1, 100, 400


def jobs(options):
    from driftwell.gallery.imputation_studies import DESIGNS, HIDDEN_SHARES

    for table in sorted(options.data.glob("*.csv")) if options.data else TABLES:
        for method in (*OWN, *PEERS):
            yield f"table {getattr(table, 'stem', table)}", method, scored, table, method
    if options.data:
        return
    for share in HIDDEN_SHARES:
        for method in ("driftwell", "published", *PEERS):
            yield f"SVM with {share:.0%} hidden", method, classified, share, method
    for design in DESIGNS:
        yield f"coverage of {design.__name__}", "driftwell", covered, design


def table_of(name):
    import pandas as pd
    from sklearn import datasets

    if name == "s_curve":
        return datasets.make_s_curve(1_000, noise=0.05, random_state=1)[0][:, [0, 2]]
    if name == "friedman":
        return np.column_stack(datasets.make_friedman1(1_000, 5, noise=0.5, random_state=0))
    if name == "thresholds":
        # Rules along the axes, which are what a forest is made of.
        x = np.random.default_rng(0).random((1_500, 4))
        return np.c_[x, np.floor(4 * x) % 2 + np.floor(3 * np.roll(x, 1, 1))]
    if name == "rules":
        # Each of twenty columns is a small decision tree on twenty others, plus noise.
        rng = np.random.default_rng(1)
        x = rng.standard_normal((1_000, 20))
        a, b, c = (x[:, rng.permutation(20)] > rng.uniform(-0.7, 0.7, 20) for _ in range(3))
        return np.c_[x, rng.normal(np.where(a, 3 * b - 1, c), 0.1)]
    if isinstance(name, str):
        return getattr(datasets, f"load_{name}")().data
    return pd.read_csv(name).drop_duplicates().select_dtypes("number").dropna().to_numpy(float)


def filler(method):
    import miceforest
    import pandas as pd
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

    from driftwell import FlowImputer

    if method in OWN:
        return FlowImputer(**OWN[method], random_state=0).fit_transform

    def by_mice(x):
        kernel = miceforest.ImputationKernel(pd.DataFrame(x).add_prefix("c"), random_state=0)
        kernel.mice(5)
        return kernel.complete_data(0).to_numpy()

    forest = ExtraTreesRegressor(50, n_jobs=-1, random_state=0)
    return {
        "iterative": IterativeImputer(random_state=0).fit_transform,
        "means": SimpleImputer().fit_transform,
        "nearest, 5": KNNImputer().fit_transform,
        "nearest, 20": KNNImputer(n_neighbors=20).fit_transform,
        "missforest": IterativeImputer(forest, max_iter=4).fit_transform,
        "miceforest": by_mice,
    }[method]


def scored(name, method):
    from scipy.spatial.distance import cdist

    truth = table_of(name)
    truth = (truth - truth.mean(0)) / truth.std(0)
    hidden = np.random.default_rng(0).random(truth.shape) < 0.3
    x, fill = np.where(hidden, np.nan, truth), filler(method)
    guess, seconds = timed(fill, x)
    draws = [guess]
    if method.startswith("driftwell"):
        draws = [fill.__self__.set_params(random_state=s).sample(x, 1)[0] for s in range(8)]
    energies = [
        2 * cdist(y, truth).mean() - cdist(y, y).mean() - cdist(truth, truth).mean() for y in draws
    ]
    error = np.sqrt(np.mean((guess - truth)[hidden] ** 2))
    return {"seconds": seconds, "error": error, "energy": np.mean(energies)}


def classified(share, method):
    from driftwell.gallery.imputation_studies import cancer_auc

    fill = filler(method)
    auc, seconds = np.mean([timed(cancer_auc, fill, share, seed) for seed in range(MASKS)], 0)
    return {"seconds": seconds, "error": 1 - auc, "auc": auc}


def covered(design):
    from driftwell.gallery.imputation_studies import interaction, noise_columns, pooled_miss

    count = MORE_STUDIES if design in (interaction, noise_columns) else STUDIES
    misses, hits = np.transpose([pooled_miss(design, seed) for seed in range(count)])
    share = hits.mean()
    return {
        "coverage": share,
        "standard_error": np.sqrt(share * (1 - share) / count),
        "mean_miss": misses.mean(),
        "spread_of_misses": misses.std(),
    }
