"""driftwell sample examples/regression.py --data examples/regression.json"""

import numpyro
import numpyro.distributions as dist


def model(x, y):
    intercept = numpyro.sample("intercept", dist.Normal(0, 10))
    slope = numpyro.sample("slope", dist.Normal(0, 10))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    numpyro.sample("y", dist.Normal(intercept + slope * x, noise), obs=y)
