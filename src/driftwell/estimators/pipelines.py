"""Notices a scikit-learn pipeline that transforms the source, but hands over the target as it is.

No test of the numbers can: a target in other units is just what an adapter is there to match.
Nor does scikit-learn tell a step where it stands, so the pipeline is found among the callers.
"""

import traceback
from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline


def require_target_transformed(adapter: Any) -> None:
    """Refuses a fit by a pipeline whose earlier steps `X_target` has not been through."""
    for pipeline, earlier in _enclosing_pipelines(adapter):
        if earlier and "X_target" not in (pipeline.transform_input or ()):
            raise ValueError(
                f"the pipeline passes X through {', '.join(earlier)} before FlowAdapter, but not "
                "X_target. Put the adapter first, or call sklearn.set_config("
                "enable_metadata_routing=True), give the pipeline transform_input=['X_target'], "
                "and pass X_target= to its fit"
            )


def _enclosing_pipelines(adapter: Any) -> Iterator[tuple[Pipeline, list[str]]]:
    """Each calling pipeline, and the names of its steps before the one that holds the adapter."""
    for frame, _ in traceback.walk_stack(None):
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(pipeline := frame.f_locals.get("self"), Pipeline):
            earlier: list[str] = []
            for name, step in pipeline.steps:
                if step is None or isinstance(step, str):
                    continue
                # By type, since a pipeline with a cache fits clones of its steps.
                parts = step.get_params().values() if hasattr(step, "get_params") else ()
                if any(isinstance(part, type(adapter)) for part in (step, *parts)):
                    yield pipeline, earlier
                    break
                earlier.append(name)
