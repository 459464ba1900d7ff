"""Runs `driftwell sample`."""

import inspect
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from driftwell.cli.model_data import read_data
from driftwell.core.errors import SolveError
from driftwell.core.files import replacing, require_free, require_input
from driftwell.sampling.posterior import Posterior
from driftwell.sampling.sample import sample, sample_numpyro


def sample_file(
    path: Path,
    data_path: Path | None,
    output: Path,
    force: bool,
    all_draws: bool = False,
    **settings: Any,
) -> Posterior:
    """Runs the user's Python file, which defines `model`, or `log_density` and `init`."""
    require_free(output, force)
    require_input(path, "model file")
    data = {} if data_path is None else read_data(data_path)
    try:
        result = _sampled(runpy.run_path(str(path)), data, settings)
    except (ValueError, SolveError) as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error
    with replacing(output) as scratch:
        # A run that was stopped early may have no chains, and still has its particles.
        tree = result.to_datatree(all_draws and result.all_draws is not None)
        tree.to_netcdf(scratch, engine="h5netcdf")
    return result


def _sampled(defined: dict[str, Any], data: dict[str, Any], settings: dict[str, Any]) -> Posterior:
    if "model" in defined:
        arguments = _arguments(defined["model"], data, 0)
        return sample_numpyro(defined["model"], (), arguments, **settings)
    if "log_density" not in defined or "init" not in defined:
        raise ValueError("it must define a NumPyro `model`, or `log_density` and `init`")
    arguments = _arguments(defined["log_density"], data, 1)
    return sample(lambda x: defined["log_density"](x, **arguments), defined["init"], **settings)


def _arguments(function: Callable, data: dict[str, Any], skipped: int) -> dict[str, Any]:
    """Matches the data by name to the parameters after `skipped`. One called `data` takes all."""
    arguments: dict[str, Any] = {}
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    for parameter in parameters:
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD:
            return data | arguments
        if name in data or name == "data":
            arguments[name] = data.get(name, data)
            if arguments[name] is None:
                raise ValueError(f"{name!r} is null in --data: give it a value, or leave it out")
        elif parameter.default is parameter.empty:
            raise ValueError(f"{name!r} is not in --data, which has {list(data)!s:.200}")
    unset = [p.name for p in parameters if p.default is None and p.name not in arguments]
    unused = [name for name in data if name not in arguments and "data" not in arguments]
    # With `y=None` and the data under another name, the prior would be sampled without a word.
    if unused and (unset or not arguments):
        raise ValueError(f"no argument takes {unused!s:.200} of --data, and {unset} get nothing")
    return arguments
