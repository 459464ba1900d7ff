"""Draws the domain adaptation of Liu et al. (2024): classifier regions and particles' paths."""

from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from sklearn.svm import SVC

from driftwell.core.arrays import Floats, Seed, generator
from driftwell.estimators.adapt.adapter import FlowAdapter
from driftwell.estimators.adapt.published import fit_class_flows
from driftwell.gallery.demo_result import DemoResult
from driftwell.report.drawing import COLOURS

CENTRES = np.array([[-2.0, 0.0], [1.0, 1.8], [1.0, -1.8]])
ROWS, PATHS_A_CLASS = 600, 15


def adaptation(seed: Seed = 0, progress: bool = False) -> DemoResult:
    """Three labelled classes move onto a target that is turned, stretched and unlabelled."""
    rng, labels = generator(seed), np.arange(ROWS) % len(CENTRES)
    source, target = CENTRES[labels] + 0.45 * rng.standard_normal((2, ROWS, 2))
    target = target @ np.array([[1.1, 0.7], [-0.5, 0.8]]) + [2.0, 0.5]
    # The moves of `FlowAdapter(method="published")`, taken one by one for the paths.
    moves = fit_class_flows(source, labels, target).moves
    paths = [
        np.array([*accumulate(own, lambda x, move: move(x), initial=source[labels == label])])
        for label, own in enumerate(moves)
    ]
    flowed = np.stack([path[-1] for path in paths], axis=1).reshape(-1, 2)
    default = FlowAdapter(random_state=seed).fit_transform(source, labels, X_target=target)
    sets = {"not adapted": source, "the published flow": flowed, "the default": default}
    figure, lines = Figure(figsize=(12, 4), layout="constrained"), []
    panels = figure.subplots(1, len(sets), sharex=True, sharey=True)
    for axes, (title, x) in zip(panels, sets.items(), strict=True):
        classifier = SVC(kernel="linear").fit(x, labels)
        right = classifier.score(target, labels)
        lines.append(f"{title}: a linear SVM labels {right:.1%} of the target rightly")
        _draw_regions(axes, classifier, np.r_[target, *sets.values()])
        axes.scatter(*target.T, s=14, color="0.6", linewidths=0, label="target")
        axes.scatter(*x.T, s=5, c=[COLOURS[k] for k in labels], linewidths=0, label="source")
        axes.set_title(f"{title}: {right:.0%}")
    for path, colour in zip(paths, COLOURS, strict=False):
        panels[1].plot(*path[:, :PATHS_A_CLASS].transpose(2, 0, 1), color=colour, linewidth=0.6)
    panels[0].legend(fontsize="small", markerscale=2)
    return DemoResult(lines, figure)


def _draw_regions(axes: Axes, classifier: SVC, points: Floats) -> None:
    across, up = np.linspace(points.min(0) - 0.3, points.max(0) + 0.3, 200).T
    grid = np.stack(np.meshgrid(across, up), axis=-1)
    regions = classifier.predict(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    colours = ListedColormap(COLOURS[: len(CENTRES)])
    extent = across[0], across[-1], up[0], up[-1]
    axes.imshow(regions, colours, alpha=0.15, origin="lower", extent=extent, aspect="auto")
