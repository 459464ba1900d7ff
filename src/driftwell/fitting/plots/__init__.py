"""Computes what a fitted model predicts of its data, for `report` to draw."""

from driftwell.fitting.plots.figure import fit_figure

__all__ = ["fit_figure"]
