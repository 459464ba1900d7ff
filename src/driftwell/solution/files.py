"""The parts of a stored result that all methods share. docs/formats.md describes the file."""

from typing import Any, get_args

from driftwell.core import checks
from driftwell.core.errors import Status
from driftwell.core.files import PathLike
from driftwell.core.storage import Archive, packed, unpacked, write_archive
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Box, Domain, Periodic, whole_space
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath
from driftwell.solution.result import Result
from driftwell.solution.signature import EquationSignature, signature_of

SOLUTION, LAW = "solution", "law"
VERSIONS = {SOLUTION: 2, LAW: 1}
# A file that names no kind of path holds this one.
USUAL_PATH = "flow"
DOMAINS = {"box": Box, "periodic": Periodic}


def write(path: PathLike, kind: str, result: Result, **more: Any) -> None:
    header, arrays = archived(result)
    write_archive(path, kind, VERSIONS[kind], header | more, arrays)


def archived(result: Result) -> Archive:
    """Adds the run, the error, the domain and the equation's signature to what the path stores."""
    path, problem = result.path, result.problem
    if "kind" not in vars(type(path)):
        raise ValueError(f"{type(path).__name__} needs a `kind` of its own to be stored")
    header, arrays = path.stored()
    header = header | {
        "domain": next((k for k, kind in DOMAINS.items() if type(path.domain) is kind), None),
        **{name: getattr(result, name) for name in ("status", "tol", "steps", "seconds", "names")},
        **({"doubts": result.doubts} if result.doubts else {}),
        **({} if path.kind == USUAL_PATH else {"path": path.kind}),
    }
    arrays = arrays | packed("error", path.error, ("times", "bounds", "estimates", "limits"))
    if header["domain"]:
        arrays |= packed("domain", path.domain, ("low", "high"))
    if isinstance(path.domain, Box) and path.domain.entries:
        header["walls"] = path.domain.entries
    if signature := result.signature or (problem and signature_of(problem, path)):
        arrays |= packed("probe", signature, EquationSignature._fields)
    return Archive(header, arrays)


def read(archive: Archive, initial: Distribution | None) -> Result:
    """Undoes `archived`. `initial` is the equation's start, if the user has passed one."""
    header, arrays = archive
    kind, names = header.get("path", USUAL_PATH), tuple(map(str, header["names"]))
    if kind not in ProbabilityPath.kinds:
        raise ValueError(f"the file holds a path of kind {kind!r:.40}: import its method first")
    checks.choice("status", header["status"], get_args(Status))
    figures = unpacked("error", arrays)
    error = Error(figures.pop("times"), figures.pop("bounds", None), **figures)
    domain: Domain = whole_space(len(names))
    if header.get("domain"):
        walls = [header["walls"]] if "walls" in header else []
        domain = DOMAINS[header["domain"]](arrays["domain/low"], arrays["domain/high"], *walls)
    path = ProbabilityPath.kinds[kind].restored(domain, error, archive, initial)
    run = header["status"], float(header["tol"]), int(header["steps"]), float(header["seconds"])
    signature = EquationSignature(**probe) if (probe := unpacked("probe", arrays)) else None
    return Result(path, *run, names, None, signature, tuple(map(str, header.get("doubts", ()))))
