"""Refits of the same rows with other terms."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from math import nan
from typing import Any

import pandas as pd

from glmfast.fitted.abilities import Ability
from glmfast.fitted.figures import deviance
from glmfast.fitted.record import Fitted
from glmfast.fitted.smooths import TermTest, joint_test
from glmfast.formula.editing import edited, summands
from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.scope import caller_context
from glmfast.inference.comparison import check_same_rows
from glmfast.inference.deviance import robust_test
from glmfast.inference.likelihood_ratio import lr_test
from glmfast.inference.robust import robust
from glmfast.inference.wald import HypothesisTest, chosen_test, refer

LikelihoodRatio = Callable[[Fitted, Fitted, str | None], HypothesisTest]


def update(fit: Fitted, change: str) -> Fitted:
    """As `Fit.update`."""
    if (call := fit.require_training().call) is None:
        raise ValueError("Only a fit from glmfast.glm has a formula to change. Call the function that made it again.")
    encoder, arguments = fit.encoder.first_encoder, call.arguments
    assert isinstance(encoder, FormulaEncoder)
    recipe = encoder.recipe
    formula = edited(recipe, encoder.labels, change)
    # A name keeps the meaning that it had in the fit.
    given = caller_context() if arguments.context is None else arguments.context
    context = ChainMap(recipe.scope.functions, recipe.scope.values, given)  # type: ignore[arg-type]
    complete = recipe.columns if fit.data.n_dropped else ()
    refit: Fitted = call.repeat(formula, arguments._replace(start=None, context=context, complete=complete))
    if refit.data.n_dropped > fit.data.n_dropped:
        raise ValueError(
            f"The new terms are missing in {refit.data.n_dropped - fit.data.n_dropped:,} of the fitted rows, so the "
            "two fits would not compare. Drop those rows or fill them in, and fit again."
        )
    if not encoder.groupings:  # which drop further rows, by their terms
        try:
            check_same_rows(fit, refit)
        except ValueError:
            raise ValueError("The table's rows have changed since the fit. Fit it again with glmfast.glm.") from None
    return robust(refit, *fit.sandwich.asked) if fit.sandwich else refit


def _beside_smooths(larger: Fitted, term: str, new: list[int], test: str) -> TermTest:
    """Wald's test of the new columns, since differences of penalised deviance have no known distribution."""
    if any(each.random and each.columns[0] in new for each in larger.encoder.smooths):
        raise ValueError(f"{term} gives a random effect beside a smooth, which has no test. Compare AICs, by update().")
    larger.require(Ability.WALD, "Wald tests")
    if found := joint_test(larger, new, test):
        return found
    df = int((~larger.dropped[new]).sum())
    result = robust_test(larger, tuple(new), df, test) if df else refer(larger, nan, 0, test)
    return TermTest(df, result.statistic, result.pvalue)


def add1(
    fit: Fitted,
    terms: str | Sequence[str],
    test: str | None,
    lr_test: LikelihoodRatio = lr_test,
    deviance: Callable[[Fitted], float] = deviance,
) -> Any:
    """As `Fit.add1`."""
    if not fit.estimate.smoothing:
        fit.require(Ability.REFITS, "analysis of deviance")
    test = chosen_test(fit, "chi2" if test is None and fit.family.n_estimated and not fit.sandwich else test)
    candidates = [part for text in ([terms] if isinstance(terms, str) else terms) for part in summands(text)]
    if any(sign == "-" for sign, _ in candidates):
        raise ValueError("add1 tests terms to add. For those to remove, use drop1().")
    lines = {}
    for _, term in candidates:
        larger = update(fit, f"+ {term}")
        new = [j for name, columns in larger.encoder.terms.items() if name not in fit.encoder.terms for j in columns]
        if not new:
            raise ValueError(f"{term} adds no term with coefficients to the model. Leave it out, or use update().")
        if larger.estimate.smoothing:
            df, statistic, pvalue = _beside_smooths(larger, term, new, test)
            lines[term] = df, deviance(larger), statistic, pvalue
            continue
        if not (df := larger.df_model - fit.df_model):
            result = refer(larger, nan, 0, test)
        else:
            result = robust_test(larger, tuple(new), df, test) if fit.sandwich else lr_test(fit, larger, test)
        lines[term] = df, deviance(larger), result.statistic, result.pvalue
    return pd.DataFrame(list(lines.values()), pd.Index(list(lines), name="term"), ["df", "deviance", test, "pvalue"])
