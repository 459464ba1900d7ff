"""Complete tables with 30% of their cells hidden, in standard units.

The error is the best guess's RMSE. `energy` is one completed table's distance from the true one.
"""

import numpy as np

from benchmarks.harness import timed

TABLES = ("s_curve", "breast_cancer", "diabetes", "wine", "friedman", "thresholds")
METHODS = ("driftwell", "driftwell's start", "iterative", "nearest", "missforest", "miceforest")


def jobs(options):
    for table in sorted(options.data.glob("*.csv")) if options.data else TABLES:
        for method in METHODS:
            yield getattr(table, "stem", table), method, scored, table, method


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
    if isinstance(name, str):
        return getattr(datasets, f"load_{name}")().data
    return pd.read_csv(name).drop_duplicates().select_dtypes("number").dropna().to_numpy(float)


def filler(method):
    import miceforest
    import pandas as pd
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, KNNImputer

    def by_mice(x):
        kernel = miceforest.ImputationKernel(pd.DataFrame(x).add_prefix("c"), random_state=0)
        kernel.mice(5)
        return kernel.complete_data(0).to_numpy()

    forest = ExtraTreesRegressor(50, n_jobs=-1, random_state=0)
    return {
        "iterative": IterativeImputer(random_state=0).fit_transform,
        "nearest": KNNImputer().fit_transform,
        "missforest": IterativeImputer(forest, max_iter=4).fit_transform,
        "miceforest": by_mice,
    }[method]


def scored(name, method):
    from scipy.spatial.distance import cdist

    from driftwell import FlowImputer

    truth = table_of(name)
    truth = (truth - truth.mean(0)) / truth.std(0)
    hidden = np.random.default_rng(0).random(truth.shape) < 0.3
    x, own = (
        np.where(hidden, np.nan, truth),
        FlowImputer(flow=method == "driftwell", random_state=0),
    )
    is_own = method.startswith("driftwell")
    guess, seconds = timed(own.fit_transform if is_own else filler(method), x)
    draws = (
        [own.set_params(random_state=s).sample(x, 1)[0] for s in range(8)] if is_own else [guess]
    )
    energies = [
        2 * cdist(y, truth).mean() - cdist(y, y).mean() - cdist(truth, truth).mean() for y in draws
    ]
    error = np.sqrt(np.mean((guess - truth)[hidden] ** 2))
    return {"seconds": seconds, "error": error, "energy": np.mean(energies)}
