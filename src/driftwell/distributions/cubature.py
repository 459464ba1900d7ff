"""Rules of high order for averages over a start in a few dimensions."""

from functools import reduce

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats
from driftwell.distributions.base import Distribution, Gaussian, GaussianMixture
from driftwell.distributions.product import Product
from driftwell.distributions.rough_laws import Empirical, Uniform

# A law that has only a density is cut into panels, by the quantiles of this many draws.
DRAWS, PANEL_NODES = 2**17, 6

Rule = tuple[Floats, Floats]


def cubature(law: Distribution, count: int) -> Rule:
    """Returns points and weights, with about `count` points along each coordinate."""
    if isinstance(law, Empirical):
        return law.samples, np.full(len(law.samples), 1 / len(law.samples))
    if isinstance(law, Product):
        return reduce(_joined, (cubature(part, count) for part in law.parts))
    if isinstance(law, GaussianMixture):
        rules = [cubature(part, count) for part in law.parts]
        shares = [share * rule[1] for share, rule in zip(law.weights, rules, strict=True)]
        return np.concatenate([rule[0] for rule in rules]), np.concatenate(shares)
    if isinstance(law, Gaussian):
        z, weights = _in_product([special.roots_hermitenorm(count)] * law.dim)
        return law.from_standard(z), weights
    if isinstance(law, Uniform):
        z, weights = _in_product([special.roots_sh_legendre(count)] * law.dim)
        return law.low + (law.high - law.low) * z, weights
    reach, draws = -special.ndtri(1 / DRAWS), law.draw(np.random.default_rng(count), DRAWS)
    levels = special.ndtr(np.linspace(-reach, reach, count // PANEL_NODES + 2))
    (nodes, sizes), edges = special.roots_sh_legendre(PANEL_NODES), np.quantile(draws, levels, 0).T
    x, weights = _in_product(
        [(e[:-1, None] + np.outer(np.diff(e), nodes), np.outer(np.diff(e), sizes)) for e in edges]
    )
    return x, special.softmax(np.log(weights) + law.log_density_and_score(x)[0])


def _in_product(lines: list[Rule]) -> Rule:
    return reduce(_joined, ((x.reshape(-1, 1), w.ravel() / w.sum()) for x, w in lines))


def _joined(first: Rule, second: Rule) -> Rule:
    x = np.c_[first[0].repeat(len(second[0]), 0), np.tile(second[0], (len(first[0]), 1))]
    return x, np.outer(first[1], second[1]).ravel()
