"""Notices a scikit-learn pipeline that transforms the source, but hands over the target as it is.

No test of the numbers can: a target in other units is just what an adapter is there to match.
Without metadata routing, a pipeline calls a step just as a user does, and no public interface of
scikit-learn tells the step what came before it. So the pipeline is found among the callers.
"""

import traceback
from collections.abc import Iterator

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from driftwell.estimators.tables.frames import InputTable, TableLike

Steps = list[tuple[str, BaseEstimator]]


def require_target_transformed(adapter: BaseEstimator, target: TableLike) -> None:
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


def _would_change(steps: Steps, target: TableLike) -> bool:
    """Whether the fitted steps alter the target. An imputer, for one, may leave it as it is."""
    changed = target
    try:
        for _, step in steps:
            changed = step.transform(changed)
        before, after = InputTable(target).columns, InputTable(changed).columns
    except ValueError, TypeError, LookupError:
        return True
    return len(before) != len(after) or not all(map(np.array_equal, before, after, strict=True))


def _enclosing_pipelines(adapter: BaseEstimator) -> Iterator[tuple[Pipeline, Steps]]:
    """Yields each calling pipeline, with its transformers that come before the adapter."""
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
