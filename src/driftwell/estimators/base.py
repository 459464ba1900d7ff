"""What the two scikit-learn transformers share."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from driftwell.core.arrays import Floats, generator
from driftwell.estimators.tables.frames import Frame, is_numeric
from driftwell.estimators.tables.gap_codes import code_screen


class TableTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A table goes in, and one of the same kind and with the same columns comes out."""

    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _first_frame(self, X: Any) -> Frame:
        frame = Frame(X)
        validate_data(self, X, skip_check_array=True)
        self._names, self._has_names = frame.names, frame.has_names
        return frame

    def _frame(self, X: Any) -> Frame:
        check_is_fitted(self)
        frame = Frame(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        # scikit-learn compares only names that are text.
        if self._has_names and frame.has_names and frame.names != self._names:
            raise ValueError(f"X must have the columns of fit, in order: {self._names!s:.300}")
        return frame

    def _fit_codes(self, frame: Frame, indices: list[int]) -> dict[Any, Floats]:
        """The codes such as -999 in those columns, for the name of each that has any."""
        columns = {i: frame.columns[i] for i in indices if is_numeric(frame.columns[i])}
        self._screens = {index: code_screen(cells) for index, cells in columns.items()}
        return {frame.names[i]: s.codes for i, s in self._screens.items() if len(s.codes)}

    def _new_codes(self, frame: Frame) -> dict[Any, Floats]:
        """As `_fit_codes`, for new rows and the codes that `fit` did not meet."""
        return {
            self._names[index]: codes
            for index, screen in self._screens.items()
            if is_numeric(cells := frame.columns[index]) and len(codes := screen.new_codes(cells))
        }

    def _generator(self) -> np.random.Generator:
        state = self.random_state
        if state is None or isinstance(state, np.random.Generator):
            return np.random.default_rng(state)
        return generator(
            state.randint(2**31) if isinstance(state, np.random.RandomState) else state
        )
