"""What `first_passage` returns: when paths end, and where."""

from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.core.errors import Status
from driftwell.core.files import PathLike
from driftwell.core.storage import Archive, packed, unpacked, write_archive
from driftwell.report.interface import wall_label

KIND, VERSION = "passage", 1
FIGURES = "mean_time", "variance", "probabilities", "killed", "error"


@dataclass(frozen=True, repr=False, eq=False)
class Passage:
    """The time at which a path from the start is absorbed or killed, and the way in which it is.

    Attributes:
        mean_time: the mean of that time. It is infinite if some paths never end.
        variance: its variance, likewise.
        probabilities: shape (d, 2), of ending at each coordinate's low and high wall.
        killed: the probability of being killed first.
        error: the estimated relative error of the worst of these figures. That of a probability
            below a thousandth is relative to a thousandth.
        status: "converged" if that error, with its uncertainty, is within `tol`.
    """

    mean_time: float
    variance: float
    probabilities: Floats
    killed: float
    error: float
    status: Status
    tol: float
    seconds: float
    names: tuple[str, ...]

    def figures(self) -> dict[str, float]:
        """Returns the moments, and each probability that is not zero, under a label in words."""
        found = {"mean time": self.mean_time, "standard deviation": float(np.sqrt(self.variance))}
        for (k, side), chance in np.ndenumerate(self.probabilities):
            found |= {f"P({wall_label(self.names[k], side)})": float(chance)} if chance else {}
        found |= {"P(killed)": self.killed} if self.killed else {}
        never = 1 - self.probabilities.sum() - self.killed
        return found | ({"P(never)": never} if never > max(10 * self.error, 1e-9) else {})

    def summary(self) -> str:
        """Returns a line with the status, the time taken and the error, and one for each figure."""
        first = (
            f"{self.status} in {self.seconds:.1f} s: "
            f"estimated relative error {self.error:.2g} (tol {self.tol:.2g})"
        )
        return "\n".join([first, *(f"{k} = {value:.7g}" for k, value in self.figures().items())])

    def save(self, path: PathLike) -> None:
        """Writes numbers and names only. The file replaces `path` whole or not at all."""
        header = {name: getattr(self, name) for name in ("status", "tol", "seconds", "names")}
        write_archive(path, KIND, VERSION, header, packed(KIND, self, FIGURES))

    @classmethod
    def restored(cls, archive: Archive) -> Self:
        header, figures = archive.header, unpacked(KIND, archive.arrays)
        checks.choice("status", header["status"], get_args(Status))
        run = header["status"], float(header["tol"]), float(header["seconds"])
        values = [figures[name] if figures[name].ndim else float(figures[name]) for name in FIGURES]
        arguments: list[Any] = [*values, *run, tuple(map(str, header["names"]))]
        return cls(*arguments)

    def __repr__(self) -> str:
        chances = np.array2string(self.probabilities, precision=4).replace("\n", "")
        return (
            f"Passage(mean_time={self.mean_time:.6g}, probabilities={chances}, "
            f"status={self.status!r}, error={self.error:.2g})"
        )
