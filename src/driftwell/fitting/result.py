"""What `fit` returns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.errors import Status
from driftwell.fitting.likelihood import LogLikelihood
from driftwell.fitting.search.accuracy import Accuracy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FitStatus = Status | Literal["undetermined", "on_bound"]


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Maximum-likelihood estimates, and how far they can be trusted.

    Attributes:
        parameters: the estimates, in a dict by name.
        standard_errors: a dict by name.
        undetermined: the parameters that the data do not fix. Their standard errors are infinite.
        on_bound: the parameters that end on a bound. Their standard errors are NaN.
        log_likelihood: the log likelihood at the estimates.
        labels: a name for each number among the parameters.
        covariance: the inverse of the observed information, in the order of `labels`.
        status: "converged" at a maximum that fixes every parameter, with the numerical error
            within `tol`. Otherwise `remarks` says in sentences what is wrong.
        error: the numerical error of the `estimates`, in standard errors, and that of the
            `log_likelihood`.
        outliers: the observations that the model makes nearly impossible, in words.
        method: how the likelihood was computed.
        likelihood: the function that was maximised, for a sampler or for `jax.grad`.
    """

    parameters: dict[str, Any]
    standard_errors: dict[str, Any]
    labels: list[str]
    covariance: Floats
    log_likelihood: float
    observations: int
    status: FitStatus
    error: Accuracy
    undetermined: list[str]
    on_bound: list[str]
    outliers: list[str]
    remarks: list[str]
    method: str
    seconds: float
    likelihood: LogLikelihood

    @property
    def correlations(self) -> Floats:
        """The estimates' correlations, in the order of `labels`."""
        errors = np.sqrt(self.covariance.diagonal())
        with np.errstate(invalid="ignore"):
            return self.covariance / np.outer(errors, errors)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * len(self.labels) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return math.log(self.observations) * len(self.labels) - 2 * self.log_likelihood

    def rows(self) -> list[tuple[str, float, float]]:
        """Returns each label with its estimate and its standard error."""
        columns = (
            np.concatenate([np.ravel(value) for value in each.values()]).tolist()
            for each in (self.parameters, self.standard_errors)
        )
        return list(zip(self.labels, *columns, strict=True))

    def headline(self) -> str:
        """Returns the first line of `summary`."""
        return (
            f"{self.status} in {self.seconds:.1f} s: log likelihood {self.log_likelihood:.2f}, "
            f"AIC {self.aic:.2f}, numerical error {self.error.estimates:.1g} standard errors"
        )

    def summary(self) -> str:
        """Returns the status, a table of the estimates with their correlations, and any remarks."""
        width = max(map(len, ["parameter", *self.labels]))
        lines = [
            self.headline(),
            f"{'parameter':{width}} {'estimate':>12} {'std. error':>11}  correlations",
        ]
        for k, (label, value, error) in enumerate(self.rows()):
            ties = "".join(f"{tie:6.2f}" for tie in self.correlations[k, :k])
            lines.append(f"{label:{width}} {value:12.6g} {error:11.3g} {ties}".rstrip())
        return "\n".join([*lines, *self.remarks])

    def plot(self) -> Figure:
        """Draws the fitted model over the data."""
        from driftwell.fitting.plots import fit_figure  # slow to import

        return fit_figure(self.likelihood.objectives, self.parameters, shown=True)

    def __repr__(self) -> str:
        estimates = ", ".join(f"{label}={value:.4g}" for label, value, _ in self.rows())
        return f"Fit({estimates}, status={self.status!r})"
