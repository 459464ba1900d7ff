"""Makes a problem file a model for `fit`, and reads the file's [fit] table."""

from collections.abc import Callable, Collection
from typing import Any

from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.toml_table import Table
from driftwell.equations.base import Equation

# These describe how exit times were measured, and are no part of the equation.
MEASUREMENT_KEYS = ("delay", "lapse")


class FileModel:
    """Builds the file's equation with other values for some of its parameters, by name.

    Attributes:
        free: the parameters that the [fit] table asks to be fitted.
        bounds: a pair (low, high) for some parameters, which need not be free.
    """

    def __init__(self, content: object, scope: Scope, build: Callable[[Scope], Equation]) -> None:
        table = Table("fit", content, ("free", "bounds", *MEASUREMENT_KEYS))
        self.scope, self._build = scope, build
        free, bounds = table.get("free", []), table.get("bounds", {})
        if not isinstance(free, list):
            raise ValueError(f'fit.free must be a list such as ["a", "b"], found {free!r:.60}')
        if not isinstance(bounds, dict):
            raise ValueError(f"fit.bounds must be a table by parameter, found {bounds!r:.60}")
        self.free = [scope.parameter_name("fit.free", name) for name in free]
        self.bounds = {
            scope.parameter_name("fit.bounds", name): self.interval(f"fit.bounds.{name}", pair)
            for name, pair in bounds.items()
        }
        self._measurement = {key: table.get(key) for key in MEASUREMENT_KEYS if key in table}
        self.measurement((), ())

    def __call__(self, /, **values: Any) -> Equation:
        return self._build(self.scope.with_values(values))

    def interval(self, where: str, pair: object) -> tuple[float, float]:
        if not isinstance(pair, list) or len(pair) != 2:
            raise ValueError(f"{where} must be a pair such as [0, inf], found {pair!r:.60}")
        return self.scope.number(where, pair[0]), self.scope.number(where, pair[1])

    def measurement(self, free: Collection[str], conditions: Collection[str]) -> dict[str, Any]:
        """Returns the delay and the lapse, if stated: each a number or a free parameter's name."""
        found: dict[str, Any] = {}
        for key, source in self._measurement.items():
            where = f"fit.{key}"
            if isinstance(source, str) and source.strip() in free:
                found[key] = source.strip()
            elif varying := self.scope.parameters_behind(where, source) & {*free, *conditions}:
                raise ValueError(
                    f"{where} must be a fixed number or the bare name of a free parameter, "
                    f"found {source!r:.60}, in which {min(varying)} varies"
                )
            else:
                found[key] = self.scope.number(where, source)
        return found
