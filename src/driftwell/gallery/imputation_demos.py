"""Runs the imputation experiments of Liu et al. (2024), with their method beside our default."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_s_curve
from sklearn.impute import KNNImputer, SimpleImputer

from driftwell import metrics
from driftwell.core.arrays import Seed, generator
from driftwell.estimators.impute.imputer import FlowImputer
from driftwell.gallery.demo_result import DemoResult
from driftwell.gallery.imputation_studies import HIDDEN_SHARES, cancer_auc
from driftwell.report.snapshots import snapshots_figure


def s_curve(seed: Seed = 0, progress: bool = False) -> DemoResult:
    """The imputer fills an S-curve, where a gap often has three possible values."""
    truth = make_s_curve(1_000, noise=0.05, random_state=0)[0][:, [0, 2]]
    x = np.where(generator(seed).random(truth.shape) < 0.3, np.nan, truth)
    gapped, imputer = np.isnan(x).any(1), FlowImputer(random_state=seed).fit(x)
    tables = {
        "column means": SimpleImputer().fit_transform(x),
        "best guesses": imputer.transform(x),
        "one draw": imputer.sample(x, 1)[0],
        "published flow": FlowImputer(method="published", random_state=seed).fit_transform(x),
    }
    lines = [
        f"{name}: RMSE {np.sqrt(((table - truth)[np.isnan(x)] ** 2).mean()):.2f}, "
        f"sliced Wasserstein distance from the truth {metrics.sliced_wasserstein(table, truth):.3f}"
        for name, table in tables.items()
    ]
    filled = np.array([table[gapped] for table in tables.values()])
    sets = {"complete rows": np.array([truth[~gapped]] * len(tables)), "filled": filled}
    return DemoResult(lines, snapshots_figure(list(tables), sets))


def cancer(seed: Seed = 0, progress: bool = False) -> DemoResult:
    """A linear SVM learns from the breast cancer table, with 50 to 80% of its cells imputed."""
    imputers = {
        "default": FlowImputer(random_state=seed),
        "published flow": FlowImputer(method="published", random_state=seed),
        "nearest neighbours": KNNImputer(n_neighbors=20),
        "column means": SimpleImputer(),
    }
    figure, lines = Figure(figsize=(5.5, 3.8), layout="constrained"), []
    axes, mask_seed = figure.subplots(), int(generator(seed).integers(2**31))
    for name, imputer in imputers.items():
        scores = [cancer_auc(imputer.fit_transform, share, mask_seed) for share in HIDDEN_SHARES]
        axes.plot(HIDDEN_SHARES, scores, marker="o", label=name)
        pairs = zip(scores, HIDDEN_SHARES, strict=True)
        lines.append(
            f"{name}: AUC " + ", ".join(f"{auc:.3f} at {share:.0%}" for auc, share in pairs)
        )
    axes.set(xlabel="share of the cells that are hidden", ylabel="AUC", xticks=HIDDEN_SHARES)
    axes.legend(fontsize="small")
    return DemoResult(lines, figure)
