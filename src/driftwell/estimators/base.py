"""The base class of the two scikit-learn transformers."""

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from driftwell.core.arrays import Rng, Seed, generator
from driftwell.estimators.tables.frames import InputTable, TableLike

RandomState = Seed | np.random.Generator | np.random.RandomState | None


class TableTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer that returns a table of the same type and columns as it is given."""

    random_state: RandomState

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _table_to_fit(self, X: TableLike) -> InputTable:
        table = InputTable(X)
        validate_data(self, X, skip_check_array=True)
        self._names, self._has_names = table.names, table.has_names
        return table

    def _table_like_fit(self, X: TableLike) -> InputTable:
        check_is_fitted(self)
        table = InputTable(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        # scikit-learn compares only names that are text.
        if self._has_names and table.has_names and table.names != self._names:
            raise ValueError(f"X must have the columns of fit, in order: {self._names!s:.300}")
        return table

    def _generator(self) -> Rng:
        state = self.random_state
        if state is None or isinstance(state, np.random.Generator):
            return np.random.default_rng(state)
        return generator(
            state.randint(2**31) if isinstance(state, np.random.RandomState) else state
        )
