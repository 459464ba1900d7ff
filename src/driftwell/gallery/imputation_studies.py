"""Studies that score an imputer by what an analysis of its tables then finds.

The demos, the tests and the benchmarks share them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.impute.imputer import FlowImputer
from driftwell.estimators.impute.pooling import pool

ROWS, DRAWS = 200, 10
HIDDEN_SHARES = 0.5, 0.6, 0.7, 0.8


class Design(NamedTuple):
    """A regression of y on a, b and perhaps one more `term`, whose last coefficient is `truth`."""

    columns: list[Floats]  # y, a, b and any that the regression does not use
    chances: list[Floats | float]  # of a gap, in y, a and b
    truth: float
    term: Callable[[Floats, Floats], Floats] | None = None


def interaction(a: Floats, b: Floats, rng: Rng) -> Design:
    """A fifth of every column is missing completely at random."""
    return Design([rng.normal(a + b + a * b / 2), a, b], [0.2, 0.2, 0.2], 0.5, np.multiply)


def interaction_at_random(a: Floats, b: Floats, rng: Rng) -> Design:
    """A third of one factor is missing, more often where the outcome is high."""
    y = rng.normal(a + b + a * b)
    return Design([y, a, b], [0, expit(y / 2 - 1), 0], 1, np.multiply)


def noise_columns(a: Floats, b: Floats, rng: Rng) -> Design:
    """Half of the outcome is missing, more often where b is high. Five columns are mere noise."""
    return Design([rng.normal(a + b), a, b, *rng.normal(size=(5, ROWS))], [expit(b), 0, 0], 1)


def logistic(a: Floats, b: Floats, rng: Rng) -> Design:
    """A fifth of a binary outcome is missing, and a quarter of b, at random given a."""
    return Design([rng.binomial(1, expit(a + b)) * 1.0, a, b], [0.2, 0, expit(a - 1.3)], 1)


def quadratic(a: Floats, b: Floats, rng: Rng) -> Design:
    """The squared column is missing at random given b, and some of the outcome too."""
    y = rng.normal(a + b + a * a / 2)
    return Design([y, a, b], [0.15, expit(b - 1), 0], 0.5, lambda a, b: a * a)


def skewed(a: Floats, b: Floats, rng: Rng) -> Design:
    """The predictors are log-normal. One is missing at random given the other."""
    chances, a, b = [0.2, 0, expit(a - 1)], np.exp(0.7 * a), np.exp(0.7 * b)
    return Design([rng.normal(a + b), a, b], chances, 1)


DESIGNS = interaction, interaction_at_random, noise_columns, logistic, quadratic, skewed


def pooled_miss(design: Callable[..., Design], seed: int) -> tuple[float, bool]:
    """Runs one study. Returns its error in standard errors, and whether its interval covers."""
    rng = np.random.default_rng([seed, DESIGNS.index(design)])
    a, b = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], ROWS).T
    columns, chances, truth, term = design(a, b, rng)
    table = np.column_stack(columns)
    for column, chance in zip(table.T, chances, strict=False):
        column[rng.random(ROWS) < chance] = np.nan
    fits = []
    for filled in FlowImputer(random_state=seed).fit(table).sample(table, DRAWS):
        y, a, b = filled.T[:3]
        terms = np.column_stack([np.ones(ROWS), a, b, *([term(a, b)] if term else [])])
        fits.append(_last_coefficient(terms, y))
    found = pool(*np.transpose(fits), df=ROWS - terms.shape[1])
    return float((found.estimate - truth) / found.standard_error), bool(
        found.low < truth < found.high
    )


def cancer_auc(fill: Callable[[Floats], Floats], share: float, seed: int) -> float:
    """Hides a share of the breast cancer table, and scores a linear SVM on the filled one.

    The imputer never sees the labels. The AUC is the mean over five folds.
    """
    x, labels = load_breast_cancer(return_X_y=True)
    x[np.random.default_rng(seed).random(x.shape) < share] = np.nan
    filled = fill((x - np.nanmean(x, 0)) / np.nanstd(x, 0))
    return float(cross_val_score(LinearSVC(C=0.1), filled, labels, scoring="roc_auc").mean())


def _last_coefficient(terms: Floats, y: Floats) -> tuple[float, float]:
    """Returns it with its standard error, by logistic regression if y is binary."""
    if np.isin(y, [0, 1]).all():
        slopes = LogisticRegression(C=np.inf, fit_intercept=False).fit(terms, y).coef_[0]
        precisions = expit(terms @ slopes) * expit(-terms @ slopes)
    else:
        slopes, squares = np.linalg.lstsq(terms, y)[:2]
        precisions = (len(y) - len(slopes)) / squares
    return slopes[-1], np.sqrt(np.linalg.inv(terms.T * precisions @ terms)[-1, -1])
