"""Starts a window's network from the one before it."""

import numpy as np

from driftwell.matching.frame import AffineMap, MovingFrame
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.confinement import input_size
from driftwell.matching.paths.window import Window


def warm_start(last: Window, window: Window) -> Field:
    """Returns a field for `window` whose velocity is that at the end of `last`."""
    assert last.field is not None

    def map_of_inputs(each: Window, s: float) -> AffineMap:
        components, _, dim = each.frame.means.shape
        means, scales = map(np.array, MovingFrame.identity(components, input_size(window.domain)))
        # Periodic features follow no affine map, so for them only the change of dt/ds carries over.
        if window.unrolled or not window.domain.is_periodic:
            means[..., :dim], scales[..., :dim, :dim] = each.frame
        return MovingFrame(means, scales).at(each.span, s)

    return last.field.continued(map_of_inputs(last, 1.0), map_of_inputs(window, 0.0))
