"""Errors that give our spelling of the names that users of statsmodels reach for."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

ATTRIBUTES = {
    "resid_pearson": "residuals('pearson')",
    "resid_deviance": "residuals('deviance')",
    "resid_response": "residuals('response')",
    "resid_working": "residuals('working')",
    "scale": "dispersion",
    "mu": "fittedvalues",
    "bic_llf": "bic",
    "fit": "the result of glm() or fit() itself, which is already fitted",
    "get_prediction": "predict_interval(new), and to_frame() on that for summary_frame()",
    "get_margeff": "margins()",
    "get_influence": "leverage() or cooks_distance()",
    "get_hat_matrix_diag": "leverage()",
    "get_robustcov_results": "robust()",
    "t_test": "wald_test()",
    "f_test": "wald_test(hypothesis, test='F')",
    "wald_test_terms": "drop1(), or wald_test(term)",
    "t_test_pairwise": "means(name).pairwise()",
    "summary2": "summary().to_frame()",
}
_ARGUMENTS = {
    "cov_type": ".robust('HC0') or .robust(cluster=...) on the fit",
    "cov_kwds": ".robust(cluster=...) on the fit",
    "var_weights": "weights=",
    "start_params": "start=",
    "maxiter": "max_iter=",
    "scale": "a family with a dispersion, such as QuasiPoisson()",
}


def with_our_spellings(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a function that fits say what to write in place of statsmodels' arguments."""

    @wraps(function)
    def checked(*args: Parameters.args, **options: Parameters.kwargs) -> Result:
        for name in filter(_ARGUMENTS.get, options):
            raise TypeError(f"{function.__name__}() has no argument {name}=. Use {_ARGUMENTS[name]}.")
        return function(*args, **options)

    return checked
