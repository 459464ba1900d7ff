"""The stored form of a solution. docs/formats.md describes it."""

import dataclasses
from typing import Any, get_args

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import stack, take
from driftwell.core.errors import Status
from driftwell.core.files import PathLike
from driftwell.core.storage import Archive, write_archive
from driftwell.distributions.base import Distribution, Gaussian, GaussianMixture
from driftwell.distributions.domains import Box, Domain, Periodic
from driftwell.distributions.rough_laws import Barenblatt, Uniform
from driftwell.distributions.smoothed_laws import BlurredBox, BlurredPoints, Folded, folded
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.error.residual_integral import Error
from driftwell.matching.frame import Clock, Frame
from driftwell.matching.networks.coupling import CouplingNetwork, OneByOneCouplingNetwork
from driftwell.matching.networks.field import Field
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.networks.published import PublishedNetwork
from driftwell.matching.outcome import Outcome
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.window import Window
from driftwell.solution.signature import Probe, probe_of

KIND, VERSION = "solution", 2
# The keys are part of the format, whatever the classes come to be called.
FIELDS: dict[str, type[Field]] = {
    "gated": GatedNetwork,
    "published": PublishedNetwork,
    "coupling": CouplingNetwork,
    "published_coupling": OneByOneCouplingNetwork,
}
STARTS: dict[str, type[Distribution]] = {
    "gaussian": Gaussian,
    "gaussian_mixture": GaussianMixture,
    "uniform": Uniform,
    "barenblatt": Barenblatt,
    "blurred_points": BlurredPoints,
    "blurred_box": BlurredBox,
}
DOMAINS: dict[str, type[Domain]] = {"box": Box, "periodic": Periodic}
USERS_OWN = "own"

Arrays = dict[str, np.ndarray]


def write(outcome: Outcome, problem: Equation | None, path: PathLike) -> None:
    write_archive(path, KIND, VERSION, *archived(outcome, problem))


def archived(outcome: Outcome, problem: Equation | None) -> Archive:
    flow, error = outcome.flow, outcome.error
    fields = [window.field for window in flow.windows if window.field is not None]
    frames = stack([window.frame for window in flow.windows])
    arrays = {
        "clocks": np.array([window.clock for window in flow.windows]),
        "trained": np.array([window.field is not None for window in flow.windows]),
        "frame/means": frames.means,
        "frame/scales": frames.scales,
        "start/weights": flow.start.weights,
        "error/times": error.times,
        "error/estimates": error.estimates,
    }
    if flow.start.unrolled:
        arrays["unrolled"] = np.array([window.unrolled for window in flow.windows])
    if error.bounds is not None:
        arrays["error/bounds"] = error.bounds
    if probe := outcome.probe or (problem and probe_of(problem, flow)):
        arrays |= _pack("probe", probe, Probe._fields)
    if fields:
        stacked = stack(fields)
        arrays |= _pack("field", stacked, [entry.name for entry in dataclasses.fields(stacked)])
    if flow.start.domain is not None:
        arrays |= _pack("domain", flow.start.domain, ("low", "high"))
    parts = [part.base if isinstance(part, Folded) else part for part in flow.start.parts]
    for index, part in enumerate(parts):
        arrays |= _pack(f"start/{index}", part, part.stored if _key(STARTS, part) else ())
    header = {
        "field": _key(FIELDS, fields[0]) if fields else None,
        "start": [_key(STARTS, part) or USERS_OWN for part in parts],
        "domain": _key(DOMAINS, flow.start.domain),
        **{name: getattr(outcome, name) for name in ("status", "tol", "steps", "seconds", "names")},
    }
    return Archive(header, arrays)


def read(archive: Archive, initial: Any) -> Outcome:
    header, arrays = archive
    if USERS_OWN in header["start"] and initial is None:
        raise ValueError(
            "the solution begins from a distribution of your own: call dw.load(path, initial=...)"
        )
    checks.choice("status", header["status"], get_args(Status))
    error = Error(arrays["error/times"], arrays.get("error/bounds"), arrays["error/estimates"])
    run = float(header["tol"]), int(header["steps"]), float(header["seconds"])
    flow = _read_flow(header, arrays, initial)
    names, probed = tuple(map(str, header["names"])), _unpack("probe", arrays)
    return Outcome(flow, header["status"], error, *run, names, Probe(**probed) if probed else None)


def _read_flow(header: dict[str, Any], arrays: Arrays, initial: Any) -> Flow:
    parts = [
        initial if kind == USERS_OWN else STARTS[kind](**_unpack(f"start/{index}", arrays))
        for index, kind in enumerate(header["start"])
    ]
    fields = header["field"] and FIELDS[header["field"]](**_unpack("field", arrays))
    frames = Frame(arrays["frame/means"], arrays["frame/scales"])
    if any(part.dim != frames.means.shape[-1] for part in parts):
        raise ValueError(
            f"initial must have dimension {frames.means.shape[-1]}, found {parts[0].dim}"
        )
    domain = header.get("domain") and DOMAINS[header["domain"]](**_unpack("domain", arrays))
    trained = arrays["trained"]
    unrolled = arrays.get("unrolled", np.zeros_like(trained))
    parts = parts if unrolled[0] else [folded(part, domain) for part in parts]
    windows = [
        Window(
            Clock(*clock),
            take(frames, k),
            take(fields, trained[:k].sum()) if trained[k] else None,
            domain,
            unrolled[k],
        )
        for k, clock in enumerate(arrays["clocks"])
    ]
    time, weights = float(windows[0].clock.start), arrays["start/weights"]
    return Flow(Start(time, weights, parts, domain, unrolled=bool(unrolled[0])), windows)


def _key(registry: dict[str, Any], value: object) -> str | None:
    return next((key for key, kind in registry.items() if type(value) is kind), None)


def _pack(prefix: str, owner: object, names: Any) -> Arrays:
    """An attribute that is a list of arrays goes under name/0, name/1 and so on."""
    arrays: Arrays = {}
    for name in names:
        value = getattr(owner, name)
        if isinstance(value, list):
            arrays |= {f"{prefix}/{name}/{index}": item for index, item in enumerate(value)}
        elif value is not None:
            arrays[f"{prefix}/{name}"] = np.asarray(value)
    return arrays


def _unpack(prefix: str, arrays: Arrays) -> dict[str, Any]:
    values: dict[str, Any] = {}
    # Shorter keys first, so that name/10 follows name/9.
    for key in sorted(arrays, key=lambda key: (len(key), key)):
        if key.startswith(f"{prefix}/"):
            name, _, index = key.removeprefix(f"{prefix}/").partition("/")
            values[name] = [*values.get(name, []), arrays[key]] if index else arrays[key]
    return values
