"""Multilevel models and a latent Gaussian process beside NUTS, and how time varies with the seed.

Errors are gaps in means and standard deviations from a long run of NUTS on the non-centred form,
in standard deviations: the worst one, and the root mean square.
"""

import numpy as np

from benchmarks.harness import timed

MODELS = (
    "crossed counts, 103",
    "varying slopes, 175",
    "varying slopes, centred, 175",
    "logistic, 400",
    "logistic, 1,000",
    "latent Gaussian process, 83",
)
SEEDS = 20


def jobs(options):
    truths = {}
    for name in MODELS:
        plain = name.replace("centred, ", "")
        if plain not in truths:
            truths[plain] = moments(nuts(model(plain), 1, 16_000, seed=1))
        yield name, "driftwell", scored, name, 0, truths[plain]
        yield name, "NUTS, one chain", scored, name, 1, truths[plain]
        yield name, "NUTS, two chains side by side", scored, name, 2, truths[plain]
    for name in ("sunspots", "mixture at a ceiling"):
        yield name, f"driftwell, {SEEDS} seeds", spread_over_seeds, name


def model(name):
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import deterministic, sample

    rng = np.random.default_rng(11)

    def effects(site, count, mean=0.0):
        spread = sample(f"{site}_sd", dist.HalfNormal(1))
        if "centred" in name:
            return sample(site, dist.Normal(mean, spread).expand([count]))
        return deterministic(
            site, mean + spread * sample(f"_{site}", dist.Normal().expand([count]))
        )

    if name.startswith("crossed"):
        row, column = rng.integers(60, size=1_500), rng.integers(40, size=1_500)
        y = rng.poisson(np.exp(rng.normal(0.5, 0.5, 60)[row] + rng.normal(0, 0.3, 40)[column]))

        def crossed():
            rows = effects("row", 60, sample("mean", dist.Normal(0, 2)))
            sample("y", dist.Poisson(jnp.exp(rows[row] + effects("column", 40)[column])), obs=y)

        return crossed
    if name.startswith("varying"):
        group = np.r_[:85, rng.choice(85, 834, p=rng.dirichlet(np.full(85, 0.7)))]
        x = rng.random(919) < 0.2
        y = rng.normal(
            rng.normal(1.5, 0.35, 85)[group] + rng.normal(-0.6, 0.35, 85)[group] * x, 0.7
        )

        def varying():
            a, b = (effects(k, 85, sample(f"{k}_mean", dist.Normal(0, 5)))[group] for k in "ab")
            sample("y", dist.Normal(a + b * x, sample("noise", dist.HalfNormal(2))), obs=y)

        return varying
    if name.startswith("logistic"):
        count = int(name.partition(" ")[2].replace(",", "")) - 4
        group, x = np.repeat(np.arange(count), 6), rng.normal(size=(6 * count, 2))
        y = rng.logistic(rng.normal(-0.3, 1, count)[group] + x @ [0.8, -0.4]) > 0

        def logistic():
            levels = effects("level", count, sample("mean", dist.Normal(0, 2)))[group]
            logits = levels + x @ sample("slopes", dist.Normal(0, 2).expand([2]))
            sample("y", dist.Bernoulli(logits=logits), obs=y.astype(int))

        return logistic
    if name.startswith("latent"):
        x = np.sort(rng.uniform(0, 10, 80))
        y, gaps = rng.poisson(np.exp(1 + np.sin(x) * np.cos(x / 3))), np.abs(x[:, None] - x)

        def process():
            r = np.sqrt(3) * gaps / sample("length", dist.InverseGamma(4, 6))
            factor = jnp.linalg.cholesky((1 + r) * jnp.exp(-r) + 1e-4 * np.eye(80))
            f = (
                sample("size", dist.HalfNormal(1))
                * factor
                @ sample("_f", dist.Normal().expand([80]))
            )
            f = deterministic("f", f + sample("mean", dist.Normal(0, 2)))
            sample("y", dist.Poisson(jnp.exp(f)), obs=y)

        return process
    if name == "sunspots":
        from statsmodels.datasets import sunspots

        year, y = sunspots.load_pandas().data.to_numpy().T

        def harmonic():
            angle = 2 * np.pi * (year - year[0]) / sample("period", dist.Uniform(2, 50))
            a = sample("a", dist.Normal(0, 50).expand([3]))
            mean = a[0] + a[1] * jnp.cos(angle) + a[2] * jnp.sin(angle)
            sample("y", dist.Normal(mean, sample("noise", dist.HalfNormal(50))), obs=y)

        return harmonic
    y = np.minimum(rng.normal(np.where(rng.random(500) < 0.4, -1.0, 0.9), 0.5), 1.4)

    def mixture():
        prior = dist.Normal(0, 2).expand([2]).to_event(1)
        means = sample(
            "means", dist.TransformedDistribution(prior, dist.transforms.OrderedTransform())
        )
        parts = dist.Normal(means, sample("sds", dist.HalfNormal(1).expand([2])))
        weights = dist.Categorical(sample("weights", dist.Dirichlet(np.ones(2))))
        sample("y", dist.MixtureSameFamily(weights, parts), obs=y)

    return mixture


def nuts(built, chains, draws, seed=0):
    import jax
    from numpyro.infer import MCMC, NUTS

    sizes = {"num_warmup": 1_000, "num_samples": draws // chains, "num_chains": chains}
    run = MCMC(NUTS(built), **sizes, progress_bar=False)
    run.run(jax.random.key(seed))
    return {name: np.asarray(x, float) for name, x in run.get_samples().items()}


def moments(draws):
    x = np.column_stack([draws[name] for name in sorted(draws) if name[0] != "_"])
    return x.mean(0), x.std(0)


def scored(name, chains, truth):
    import numpyro
    import numpyro.infer

    numpyro.set_host_device_count(max(chains, 1))
    from driftwell import sample_numpyro

    built = model(name)
    draws, seconds = timed(
        lambda: (
            nuts(built, chains, 4_000) if chains else sample_numpyro(built, progress=False).draws
        )
    )
    gaps = (np.array(moments(draws)) - truth) / truth[1]
    return {"seconds": seconds, "error": np.abs(gaps).max(), "rms": np.sqrt(np.mean(gaps**2))}


def spread_over_seeds(name):
    from driftwell import sample_numpyro

    built = model(name)
    sample_numpyro(built, seed=SEEDS, progress=False)
    runs = [timed(sample_numpyro, built, seed=seed, progress=False) for seed in range(SEEDS)]
    seconds = [took for _, took in runs]
    means, sds = np.array([moments(result.draws) for result, _ in runs]).swapaxes(0, 1)
    return {
        "median_seconds": np.median(seconds),
        "slowest_seconds": max(seconds),
        "converged": sum(result.status == "converged" for result, _ in runs),
        "widest_gap_between_means": (np.ptp(means, axis=0) / np.median(sds, axis=0)).max(),
    }
