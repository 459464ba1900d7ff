"""Targets with known moments: driftwell, NumPyro's NUTS and BlackJAX's SVGD.

The error is the worst gap in a mean or a standard deviation, in standard deviations.
"""

import numpy as np

from benchmarks.harness import timed

TARGETS = ("correlated 30-D", "skewed 8-D", "banana", "two modes", "funnel 10-D")


def jobs(options):
    for name in TARGETS:
        for method, draw in (("driftwell", flow), ("NUTS", nuts), ("BlackJAX SVGD", svgd)):
            yield name, method, scored, name, draw
    for n, dim in ((256, 10), (700, 7), (1_000, 10), (4_000, 50)):
        yield f"one SVGD step, {n} x {dim}", "driftwell and BlackJAX", step_times, n, dim


def target(name):
    """The log density, the means and the standard deviations."""
    import jax.numpy as jnp
    from scipy import special

    if name == "correlated 30-D":
        sds = np.geomspace(0.1, 10, 30)
        precision = np.linalg.inv(0.9 ** np.abs(np.subtract.outer(range(30), range(30))))
        return lambda x: -(x / sds - 1) @ precision @ (x / sds - 1) / 2, sds, sds
    if name == "skewed 8-D":
        shapes = np.geomspace(1, 20, 8)
        moments = special.digamma(shapes), special.polygamma(1, shapes) ** 0.5
        return lambda x: (shapes * x - jnp.exp(x)).sum(), *moments
    if name == "banana":
        return lambda x: -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2, np.r_[0, 1], np.r_[1, 1.5]
    if name == "two modes":
        moments = np.full(2, -1.5), np.full(2, 7.75**0.5)
        return lambda x: jnp.logaddexp(
            np.log(3) - (x + 3) @ (x + 3) / 2, -(x - 3) @ (x - 3) / 2
        ), *moments

    def funnel(x):
        return -(x[0] ** 2) / 4.5 - 4.5 * x[0] - x[1:] @ x[1:] * jnp.exp(-x[0]) / 2

    return funnel, np.zeros(10), np.r_[1.5, np.full(9, np.exp(1.5**2 / 4))]


def scored(name, sampler):
    log_density, means, sds = target(name)
    draw = sampler()
    x, seconds = timed(lambda: np.asarray(draw(log_density, len(means))))
    return {
        "seconds": seconds,
        "error": np.abs([(x.mean(0) - means) / sds, x.std(0) / sds - 1]).max(),
    }


def flow():
    from driftwell import sample

    return lambda log_density, dim: sample(log_density, np.full(dim, 0.1), progress=False).draws


def nuts():
    import jax
    from numpyro.infer import MCMC, NUTS

    def draw(log_density, dim):
        kernel = NUTS(potential_fn=lambda x: -log_density(x))
        run = MCMC(kernel, num_warmup=1_000, num_samples=4_000, progress_bar=False)
        run.run(jax.random.key(0), init_params=np.full(dim, 0.1))
        return run.get_samples()

    return draw


def svgd():
    import blackjax
    import jax
    import optax

    def draw(log_density, dim):
        flow = blackjax.svgd(jax.grad(log_density), optax.adam(0.1))
        start = flow.init(jax.random.normal(jax.random.key(0), (256, dim)), {"length_scale": 1.0})
        return jax.lax.fori_loop(0, 500, lambda _, state: flow.step(state), start).particles

    return draw


def step_times(n, dim):
    import blackjax
    import jax
    import optax

    import driftwell as dw

    def log_density(x):
        return -x @ x / 2

    x = np.random.default_rng(0).standard_normal((n, dim))
    own = dw.ParticleFlow(log_density, method=dw.SVGD(), step_size=0.1)
    peer = blackjax.svgd(jax.grad(log_density), optax.sgd(0.1))
    starts = own.init(x), peer.init(x.astype(np.float32), {"length_scale": 1.0})
    seconds = []
    for step, state in zip((own.step, jax.jit(peer.step)), starts, strict=True):
        times = []
        for _ in range(4 if n > 1_000 else 30):
            state, took = timed(lambda step=step, state=state: jax.block_until_ready(step(state)))
            times.append(took)
        seconds.append(np.median(times[1:]))
    # Each field is built anew, which traces the log density again.
    fields = [
        timed(lambda: dw.velocity_field(x, log_density, method=dw.SVGD())(x)) for _ in range(5)
    ]
    return {
        "field_ms": 1e3 * np.median([took for _, took in fields[1:]]),
        "driftwell_ms": 1e3 * seconds[0],
        "blackjax_ms": 1e3 * seconds[1],
        "factor": seconds[1] / seconds[0],
    }
