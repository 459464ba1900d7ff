"""What the two scikit-learn transformers share."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from driftwell.core.arrays import generator
from driftwell.estimators.tables.frames import Frame, is_numeric
from driftwell.estimators.tables.gap_codes import beside_tails, require_no_codes, tails_of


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

    def _watch_for_codes(self, frame: Frame, indices: list[int]) -> None:
        """Refuses a code such as -999 in these columns, and prepares `_check_for_codes`."""
        indices = [index for index in indices if is_numeric(frame.columns[index])]
        require_no_codes({frame.names[index]: frame.columns[index] for index in indices}, "X")
        self._tails = {index: tails_of(frame.columns[index]) for index in indices}

    def _check_for_codes(self, frame: Frame) -> Frame:
        """New rows may be too few to judge alone, so they are set beside those of fit."""
        columns = {
            self._names[index]: beside_tails(frame.columns[index], tails)
            for index, tails in self._tails.items()
            if is_numeric(frame.columns[index])
        }
        require_no_codes(columns, "X")
        return frame

    def _generator(self) -> np.random.Generator:
        state = self.random_state
        if state is None or isinstance(state, np.random.Generator):
            return np.random.default_rng(state)
        return generator(
            state.randint(2**31) if isinstance(state, np.random.RandomState) else state
        )
