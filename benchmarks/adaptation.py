"""The error is the share of the target that an SVM of the adapted source gets wrong.

A peer with a setting runs at several values, and its best on the target's labels is reported.
With --data, each folder of Office-Caltech10 .mat files under it is a task, over all its pairs.
"""

from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.harness import timed

TASKS = (
    "digits turned",
    "digits turned, in other shares",
    "digits blurred",
    "digits shifted",
    "moons turned 30 degrees",
    "moons turned 70 degrees",
    "tumours, the large ones",
    "tumours with a batch effect, in other shares",
)
SETTINGS = {
    "none": [None],
    "driftwell": ["auto"],
    "driftwell published": ["published"],
    "POT EMD": [None],
    "POT Sinkhorn": [0.01, 0.03, 0.1],
    "POT class Sinkhorn": [0.03, 0.1],
    "POT linear": [1e-3, 1e-2, 1e-1],
    "skada CORAL": ["auto", 0.1, 0.5],
}


def jobs(options):
    folders = sorted({path.parent for path in options.data.rglob("*.mat")}) if options.data else []
    for task in (*TASKS, *folders):
        name = f"Office-Caltech10 {task.name}" if isinstance(task, Path) else task
        for method in SETTINGS:
            yield name, method, scored, task, method


def pairs_of(task):
    """Lists the source, its labels, the target and its hidden labels, for each pair."""
    if isinstance(task, Path):
        return [*_office(task)]
    return [{"dig": _digits, "moo": _moons, "tum": _tumours}[task[:3]](task)]


def _halves(y, task):
    rng = np.random.default_rng(0)
    own, is_rare = rng.random(len(y)) < 0.5, (y <= y.max() / 2) & ("other shares" in task)
    return own, ~own & (rng.random(len(y)) < np.where(is_rare, 0.2, 1))


def _digits(task):
    from scipy import ndimage
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    own, other = _halves(y, task)
    images = x[other].reshape(-1, 8, 8) / 16
    if "turned" in task:
        images = ndimage.rotate(images, 20, (1, 2), reshape=False, order=1)
    elif "blurred" in task:
        images = ndimage.gaussian_filter(images, (0, 1, 1))
    else:
        images = ndimage.shift(images, (0, 0, 1), order=0)
    return x[own] / 16, y[own], images.reshape(-1, 64), y[other]


def _moons(task):
    from sklearn.datasets import make_moons

    angle = np.radians(float(task.split()[2]))
    (x, y), (target, hidden) = (make_moons(800, noise=0.1, random_state=s) for s in (0, 1))
    return x, y, target @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], hidden


def _tumours(task):
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    x, (own, other) = (x - x.mean(0)) / x.std(0), _halves(y, task)
    if "large" in task:
        other &= x[:, 0] > np.median(x[:, 0])
        return x[own], y[own], x[other], y[other]
    gains, offsets = np.random.default_rng(1).standard_normal((2, x.shape[1]))
    return x[own], y[own], np.exp(0.3 * gains) * x[other] + offsets, y[other]


def _office(folder):
    """Standardises each domain, and keeps the target's first 100 principal components."""
    from scipy.io import loadmat
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize, scale

    files = [loadmat(path) for path in sorted(folder.glob("*.mat"))]
    domains = [(scale(normalize(f["fts"].astype(float), "l1")), f["labels"].ravel()) for f in files]
    for (x, y), (target, hidden) in permutations(domains, 2):
        project = PCA(100, random_state=0).fit(target).transform
        yield normalize(project(x)), y, normalize(project(target)), hidden


def mover(method, setting):
    """Returns a function of the source, its labels and the target, with its imports done."""
    if method == "none":
        return lambda x, y, target: x
    if method.startswith("driftwell"):
        from driftwell import FlowAdapter

        return FlowAdapter(method=setting, random_state=0).fit_transform
    if method == "skada CORAL":
        from skada import CORALAdapter

        def by_skada(x, y, target):
            domains = np.r_[np.ones(len(x), int), np.full(len(target), -1)]
            moved = CORALAdapter(setting).fit_transform(np.r_[x, target], sample_domain=domains)
            # skada centres the target as well.
            return moved[: len(x)] - moved[: len(x)].mean(0) + target.mean(0)

        return by_skada
    from ot import da

    transport = {
        "POT EMD": lambda: da.EMDTransport(),
        "POT Sinkhorn": lambda: da.SinkhornTransport(setting, "sinkhorn", norm="median"),
        "POT class Sinkhorn": lambda: da.SinkhornLpl1Transport(setting, 1.0, norm="median"),
        "POT linear": lambda: da.LinearTransport(setting),
    }[method]()
    return lambda x, y, target: transport.fit(Xs=x, ys=y, Xt=target).transform(Xs=x)


def scored(task, method):
    from sklearn.svm import SVC

    pairs, results = pairs_of(task), []
    for setting in SETTINGS[method]:
        runs = []
        for x, y, target, hidden in pairs:
            moved, seconds = timed(mover(method, setting), x, y, target)
            runs.append((1 - SVC().fit(moved, y).score(target, hidden), max(seconds, 1e-3)))
        results.append(tuple(np.mean(runs, axis=0)))
    error, seconds = min(results)
    return {"seconds": seconds, "error": error}
