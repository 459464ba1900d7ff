"""Notices a scikit-learn pipeline that transforms the source, but hands over the target as it is.

No test of the numbers can: a target in other units is just what an adapter is there to match.
Nor does scikit-learn tell a step where it stands, so the pipeline is found among the callers.
"""

import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from driftwell.estimators.tables.frames import Frame

Steps = list[tuple[str, Any]]


def require_target_transformed(adapter: Any, target: Any) -> None:
    """Refuses a fit by a pipeline whose earlier steps would change `target`, but never saw it."""
    for pipeline, earlier in _enclosing_pipelines(adapter):
        is_routed = "X_target" in (pipeline.transform_input or ())
        if earlier and not is_routed and _would_change(earlier, target):
            raise ValueError(
                f"the pipeline passes X through {', '.join(dict(earlier))} before FlowAdapter, but "
                "not X_target. Put the adapter first, or call sklearn.set_config("
                "enable_metadata_routing=True), give the pipeline transform_input=['X_target'], "
                "and pass X_target= to its fit"
            )


def _would_change(steps: Steps, target: Any) -> bool:
    """The steps are fitted by now. An imputer, for one, leaves a target with no gaps as it is."""
    changed = target
    try:
        for _, step in steps:
            changed = step.transform(changed)
        before, after = Frame(target).columns, Frame(changed).columns
    except (ValueError, TypeError, LookupError):
        return True
    return len(before) != len(after) or not all(map(np.array_equal, before, after))


def _enclosing_pipelines(adapter: Any) -> Iterator[tuple[Pipeline, Steps]]:
    """Each calling pipeline, and its transformers before the step that holds the adapter."""
    for frame, _ in traceback.walk_stack(None):
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(pipeline := frame.f_locals.get("self"), Pipeline):
            steps = [(name, step) for name, step in pipeline.steps if hasattr(step, "transform")]
            for place, (_, step) in enumerate(steps):
                # By type, since a pipeline with a cache fits clones of its steps.
                parts = step.get_params().values() if hasattr(step, "get_params") else ()
                if any(isinstance(part, type(adapter)) for part in (step, *parts)):
                    yield pipeline, steps[:place]
                    break
