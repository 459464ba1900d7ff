"""`sample` and `sample_numpyro` draw particles from a log density and from a NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from driftwell.core import checks
from driftwell.core.arrays import Seed, generator
from driftwell.core.devices import agreed_seconds, on_devices
from driftwell.particles.stein import SVGD
from driftwell.sampling.job import SamplingJob
from driftwell.sampling.models.flattening import flattened
from driftwell.sampling.models.model import Model
from driftwell.sampling.posterior import Posterior
from driftwell.sampling.search.modes import NoSupportError
from driftwell.tracing.jax_caches import afresh


def sample(
    log_density: Callable[..., Any],
    init: Any = None,
    n: int | None = None,
    method: SVGD | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    particles: Any = None,
    trajectory: bool = False,
    max_time: float | None = None,
    devices: Any = None,
) -> Posterior:
    """Returns n particles that represent the law with this log density, normalised or not.

    Args:
        log_density: a function of one point, written in `jax.numpy`.
        init: one point, as any pytree of arrays.
        n: None is the number of `particles`, or else 256, or 1,024 above 64 parameters.
        method: None fits a Gaussian to each mode, and corrects its draws by MCMC.
            `SVGD` and `NadarayaWatson` follow their kernel's field alone.
        particles: starting particles in place of `init`, along every leaf's first axis.
        trajectory: whether to keep the particles after every step.
        max_time: seconds, compilation included, after which the best result so far is returned.
        devices: "all", JAX devices or a mesh, over which the particles are split.

    Warns:
        AccuracyWarning: if the particles have not reached the target.
    """
    if (init is None) == (particles is None):
        raise ValueError("give either init, which is one point, or particles")
    if not callable(log_density):
        raise ValueError(f"log_density must be a function, found {log_density!r:.80}")
    many, rng = init is None, generator(seed)
    start, layout = flattened("particles" if many else "init", particles if many else init, many)
    shaped = layout.unflatten
    model = Model(lambda x: log_density(shaped(x)), layout, shaped, shaped, {}, None)
    with on_devices(devices):
        deadline = agreed_seconds() + checks.seconds("max_time", max_time)
        job = SamplingJob(model, len(start) if many and n is None else n, method)
        return job.run(start, rng, deadline, progress, trajectory)


def sample_numpyro(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    n: int | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    method: SVGD | None = None,
    max_time: float | None = None,
    devices: Any = None,
) -> Posterior:
    """Does what `sample` does, for the posterior of `model(*args, **kwargs)`.

    `draws` holds every latent site on its own scale, and every deterministic site. Discrete latent
    sites are summed out, and then drawn for each particle. A pandas series among the arguments
    reaches the model as an array.
    """
    from driftwell.sampling.models.numpyro_model import NumPyroModel  # slow to import

    if not isinstance(args, tuple | list):
        raise ValueError(f"args must be a tuple, such as (data,), found {type(args).__name__}")
    if not callable(model):
        raise ValueError(f"model must be a function, found {model!r:.80}")
    rng = generator(seed)
    with on_devices(devices):
        deadline = agreed_seconds() + checks.seconds("max_time", max_time)
        # One block lets all traces of the model share their work.
        with afresh():
            bound = NumPyroModel(model, tuple(args), dict(kwargs or {}))
            job = SamplingJob(bound.recorded(), n, method)
        start = rng.uniform(-2, 2, (64, bound.layout.dim))
        try:
            return job.run(start, rng, deadline, progress)
        except NoSupportError as error:
            names = bound.sites.impossible(start[0])
            raise ValueError(f"{error}. Look at the sites {names}" if names else error) from None
