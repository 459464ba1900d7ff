"""The error is the share of the target that a classifier of the moved source gets wrong."""

import numpy as np

from benchmarks.harness import timed

TASKS = ("slanted digits", "skewed classes", "moons turned 30 degrees", "moons turned 70 degrees")
METHODS = ("none", "driftwell", "POT Sinkhorn", "POT EMD", "skada CORAL")


def jobs(options):
    for task in TASKS:
        for method in METHODS:
            yield task, method, scored, task, method


def task_of(name):
    from scipy import ndimage
    from sklearn import datasets

    if name.startswith("moons"):
        angle = np.radians(float(name.split()[2]))
        (x, y), (target, hidden) = (
            datasets.make_moons(800, noise=0.1, random_state=s) for s in (0, 1)
        )
        return (
            x,
            y,
            target @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]],
            hidden,
        )
    x, y = datasets.load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    own = rng.random(len(x)) < 0.5
    other = ~own & (rng.random(len(x)) < np.where((y < 5) & (name == "skewed classes"), 0.2, 1))
    target = ndimage.rotate(x[other].reshape(-1, 8, 8), 20, (1, 2), reshape=False, order=1)
    return x[own] / 16, y[own], target.reshape(-1, 64) / 16, y[other]


def mover(method):
    import ot
    import skada

    from driftwell import FlowAdapter

    def by_pot(transport):
        return lambda x, y, target: transport.fit(Xs=x, ys=y, Xt=target).transform(Xs=x)

    def by_skada(x, y, target):
        domains = np.r_[np.ones(len(x), int), np.full(len(target), -1)]
        return skada.CORALAdapter().fit_transform(np.r_[x, target], sample_domain=domains)[: len(x)]

    return {
        "none": lambda x, y, target: x,
        "driftwell": lambda x, y, target: FlowAdapter(random_state=0).fit_transform(
            x, y, X_target=target
        ),
        "POT Sinkhorn": by_pot(ot.da.SinkhornTransport(reg_e=0.05, norm="median")),
        "POT EMD": by_pot(ot.da.EMDTransport()),
        "skada CORAL": by_skada,
    }[method]


def scored(name, method):
    from sklearn.svm import SVC

    x, y, target, hidden = task_of(name)
    moved, seconds = timed(mover(method), x, y, target)
    if method == "skada CORAL":
        # skada centres the target as well.
        moved = moved - moved.mean(0) + target.mean(0)
    return {"seconds": max(seconds, 1e-3), "error": 1 - SVC().fit(moved, y).score(target, hidden)}
