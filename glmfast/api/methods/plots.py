"""Pictures of a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from glmfast.api.facade import for_one_predictor
from glmfast.api.methods.base import FitMethods
from glmfast.base.errors import require
from glmfast.base.seeds import Seed
from glmfast.fitted.record import Fitted

Fits = FitMethods | Sequence[FitMethods] | Mapping[str, FitMethods]


class Plots(FitMethods):
    """The methods of `Fit` that draw."""

    @for_one_predictor
    def plot(self, *, ax: Any = None, seed: Seed = 0) -> Any:
        """Draw observed against expected, residuals against expected, a Q-Q plot of quantile residuals, and leverage.

        Parameters
        ----------
        ax : four matplotlib Axes, optional
        seed
            As for `residuals`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from glmfast.plots.diagnostics import diagnostic_figure

        return diagnostic_figure(self.record, ax, seed)

    @for_one_predictor
    def plot_effect(
        self,
        name: str,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        span: tuple[float, float] | None = None,
        others: Fits = (),
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Draw the data and the fitted mean against one variable, with bands, and shade where there is no valid mean.

        Parameters
        ----------
        name : str
            The variable along the axis, or a smooth such as ``"s(age)"``. One of two variables is drawn as a map.
        by : str, optional
            A curve for each level of this variable; for a number with many values, for each of its quartiles.
            A variable that is in one `te` with `name` gives the map.
        at : dict, optional
            Values for the other variables. The default is the median, or the commonest level.
        span : (float, float), optional
            The range of `name`. The default is a little wider than the data.
        others : Fit, or a sequence or dict of them, optional
            More fits to draw, in other line styles. The keys of a dict label them.
        alpha : float
            One less the coverage of the bands.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        require("formulaic", "formula")
        from glmfast.plots.effect import effect_plot

        return effect_plot(self.record, name, by, at or {}, span, _labelled_records(others), alpha, ax)


def _labelled_records(others: Fits) -> list[tuple[Fitted, str | None]]:
    labels = list(map(str, others)) if isinstance(others, Mapping) else None
    fits = (
        [others] if isinstance(others, FitMethods) else list(others.values()) if isinstance(others, Mapping) else others
    )
    if not isinstance(fits, list | tuple) or not all(isinstance(each, FitMethods) for each in fits):
        raise TypeError("others must be a fit, or a list or dict of fits.")
    return [(each.record, labels[k] if labels else None) for k, each in enumerate(fits)]
