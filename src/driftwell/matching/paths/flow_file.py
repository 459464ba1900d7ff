"""The stored form of a flow's start and windows. docs/formats.md describes it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from driftwell.core.arrays import stack, take
from driftwell.core.storage import Archive, Arrays, packed, unpacked
from driftwell.distributions.base import Distribution, Gaussian, GaussianMixture
from driftwell.distributions.domains import Domain
from driftwell.distributions.product import Product
from driftwell.distributions.rough_laws import Barenblatt, Uniform
from driftwell.distributions.smoothed_laws import BlurredBox, BlurredPoints, Folded
from driftwell.equations.start import Start
from driftwell.matching.frame import MovingFrame, TimeSpan
from driftwell.matching.networks.coupling import CouplingNetwork, OneByOneCouplingNetwork
from driftwell.matching.networks.field import Field
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.networks.published import PublishedNetwork
from driftwell.matching.paths.window import Window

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
USERS_OWN = "own"


def archived(start: Start, windows: tuple[Window, ...]) -> Archive:
    fields = [window.field for window in windows if window.field is not None]
    arrays = {
        "clocks": np.array([window.span for window in windows]),
        "trained": np.array([window.field is not None for window in windows]),
        "start/weights": start.weights,
        **packed("frame", stack([window.frame for window in windows]), MovingFrame._fields),
    }
    if start.unrolled:
        arrays["unrolled"] = np.array([window.unrolled for window in windows])
    if fields:
        names = tuple(entry.name for entry in dataclasses.fields(fields[0]))
        arrays |= packed("field", stack(fields), names)
    laws = [law.base if isinstance(law, Folded) else law for law in start.components]
    kinds = [_packed_law(f"start/{index}", law, arrays) for index, law in enumerate(laws)]
    return Archive({"field": _key(FIELDS, fields[0]) if fields else None, "start": kinds}, arrays)


def read(
    archive: Archive, domain: Domain, initial: Distribution | None
) -> tuple[Start, tuple[Window, ...]]:
    header, arrays = archive

    components = [
        _unpacked_law(f"start/{index}", kind, arrays, initial)
        for index, kind in enumerate(header["start"])
    ]
    if any(law.dim != domain.dim for law in components):
        raise ValueError(f"initial must have dimension {domain.dim}, found {components[0].dim}")
    fields = header["field"] and FIELDS[header["field"]](**unpacked("field", arrays))
    frames, trained = MovingFrame(**unpacked("frame", arrays)), arrays["trained"]
    unrolled = arrays.get("unrolled", np.zeros_like(trained))
    windows = tuple(
        Window(
            TimeSpan(*span),
            take(frames, k),
            domain,
            take(fields, trained[:k].sum()) if trained[k] else None,
            unrolled[k],
        )
        for k, span in enumerate(arrays["clocks"])
    )
    start = Start(float(windows[0].span.start), arrays["start/weights"], components, unrolled=True)
    return start if unrolled[0] else start.folded_into(domain), windows


def _packed_law(prefix: str, law: Distribution, arrays: Arrays) -> str | list:
    """Adds a law's parameters to the arrays, and returns its kind, or a list of its parts'."""
    if isinstance(law, Product):
        return [_packed_law(f"{prefix}/{k}", part, arrays) for k, part in enumerate(law.parts)]
    arrays |= packed(prefix, law, law.stored if _key(STARTS, law) else ())
    return _key(STARTS, law) or USERS_OWN


def _unpacked_law(
    prefix: str, kind: str | list, arrays: Arrays, given: Distribution | None
) -> Distribution:
    if isinstance(kind, list):
        parts = dict(enumerate(given.parts)) if isinstance(given, Product) else {}
        return Product(
            *(
                _unpacked_law(f"{prefix}/{k}", own, arrays, parts.get(k))
                for k, own in enumerate(kind)
            )
        )
    if kind != USERS_OWN:
        return STARTS[kind](**unpacked(prefix, arrays))
    if given is None:
        raise ValueError(
            "the solution begins from a distribution of your own: call dw.load(path, initial=...)"
        )
    return given


def _key(registry: Mapping[str, type], value: object) -> str | None:
    return next((key for key, kind in registry.items() if type(value) is kind), None)
