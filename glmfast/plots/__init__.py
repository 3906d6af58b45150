"""Diagnostic panels on plain arrays. `Fit.plot` and `Fit.plot_effect` draw them for a fit."""

from glmfast.plots.panels import leverage, normal_quantiles, observed_expected, residuals_expected

__all__ = ["leverage", "normal_quantiles", "observed_expected", "residuals_expected"]
