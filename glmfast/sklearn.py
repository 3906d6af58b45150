"""scikit-learn estimators, thin over `glmfast.fit`."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from glmfast import families, links
from glmfast.base.errors import DomainError, require, warn
from glmfast.data.alignment import check_order
from glmfast.data.inputs import per_row

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.preprocessing import LabelEncoder  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d, validate_data  # noqa: E402

from glmfast.api.fit import Fit  # noqa: E402
from glmfast.api.fitting import fit_training, keeps_all_levels  # noqa: E402
from glmfast.api.inputs import prepare_arrays  # noqa: E402
from glmfast.api.names import family_class  # noqa: E402
from glmfast.data.arguments import Arguments  # noqa: E402
from glmfast.engine.records import DEFAULT_MAX_ITER  # noqa: E402
from glmfast.families.compiled import ShapedFamily  # noqa: E402
from glmfast.fitted.findings import Advice, findings  # noqa: E402
from glmfast.penalties.kinds import ElasticNet, Firth  # noqa: E402
from glmfast.several.families import Multinomial, with_parts  # noqa: E402

__all__ = ["GLMClassifier", "GLMRegressor"]

# As in scikit-learn and glum. Under these families' own default links, a held-out row may have no valid mean.
_LOG_BY_DEFAULT = families.Gamma, families.InverseGaussian, families.Exponential
_EXACT = 1e-12  # the relative error of fitted means that is only rounding
_FLOATS = [np.float64, np.float32]


def _other_types(X: Any) -> set[str]:
    """The types of a data frame's columns that are not plain numbers."""
    if not hasattr(X, "columns"):
        return set()
    schema = require("narwhals", "formula").from_native(X, eager_only=True).schema
    return {type(dtype).__name__ for dtype in schema.values() if not dtype.is_numeric()}


def _classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes and each row's code. Sorting all of a column of text would take many times as long as the fit."""
    if y.dtype.kind == "O":
        try:
            codes = (encoder := LabelEncoder()).fit_transform(y)
            classes = np.sort(encoder.classes_)  # which refuses the None that the encoder lets by
        except TypeError:
            raise ValueError("y mixes types of label. Give only text or only numbers, and no None.") from None
    else:
        codes = (classes := np.unique(y)).searchsorted(y)
    check_classification_targets(classes.repeat(min(len(y) // max(len(classes), 1), 3)))  # it doubts rare repeats
    return classes, codes


def _check_lengths(predictions: np.ndarray, y: np.ndarray) -> None:
    if len(predictions) != len(y):
        raise ValueError(f"y must have a value for each of the {len(predictions):,} rows of X; it has {len(y):,}.")


def _quiet_fit(
    X: Any,
    y: np.ndarray,
    family: families.Family,
    arguments: Arguments,
    penalty: ElasticNet | Firth | None = None,
    bounds: Any = None,
) -> Fit:
    """`glmfast.fit` without its warnings, which advise arguments that the estimators lack."""
    arguments = arguments._replace(progress=False, all_levels=keeps_all_levels(penalty))
    family, arguments = with_parts(family, arguments)
    return Fit(fit_training(prepare_arrays(X, y, arguments), family, arguments, penalty, bounds))


class _GLM(BaseEstimator):
    # Requested by default, so that what is passed to a pipeline or a search arrives once routing is enabled.
    __metadata_request__fit: ClassVar = {"offset": True, "exposure": True}
    __metadata_request__predict: ClassVar = {"offset": True, "exposure": True}
    __metadata_request__score: ClassVar = {"offset": True, "exposure": True}

    alpha: float
    l1_ratio: float
    standardize: bool
    firth: bool
    fit_intercept: bool
    bounds: Any
    tol: float | None
    max_iter: int | None
    threads: int | None
    _against_separation: ClassVar[str]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _checked(self, X: Any, reset: bool) -> Any:
        if _other_types(X) if reset else self.result_.record.encoder.labelled:
            if hasattr(X, "columns"):
                return validate_data(self, X, reset=reset, skip_check_array=True)
            if self._needs_frame:
                raise TypeError("This model was fitted to a data frame with factors, so X must be a data frame too.")
            return validate_data(self, X, reset=reset, dtype=_FLOATS)
        # NaN and infinity show in the results, with no pass of their own.
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False)

    def _target(self, X: Any, y: Any, sample_weight: Any, offset: Any, exposure: Any) -> np.ndarray:
        """y as an array, once all the arguments are known to be in one order."""
        check_order({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, "exposure": exposure})
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(y, warn=True)

    def _fit(
        self,
        X: Any,
        y: np.ndarray,
        family: families.Family,
        weights: Any,
        offset: Any,
        exposure: Any,
    ) -> None:
        if self.firth and self.alpha != 0:
            raise ValueError("firth=True and alpha > 0 are two different penalties. Choose one.")
        penalty: ElasticNet | Firth | None = Firth() if self.firth else None
        if self.alpha != 0:
            penalty = ElasticNet(self.alpha, self.l1_ratio, standardize=self.standardize)
        X = self._checked(X, reset=True)
        arguments = Arguments(
            weights=per_row(weights, len(y), "sample_weight"),
            offset=offset,
            exposure=exposure,
            threads=self.threads,
            tol=self.tol,
            max_iter=self.max_iter,
            intercept=self.fit_intercept,
            names=None if hasattr(X, "columns") else getattr(self, "feature_names_in_", None),
        )
        self.result_ = _quiet_fit(X, y, family, arguments, penalty, self.bounds)
        self.n_iter_ = max(self.result_.n_iter, 1)
        self._needs_frame = bool(_other_types(X) - {"Boolean"})
        # A fold may lack a level. Without a penalty there is no neutral effect to give it, only the base level's.
        unseen = "base" if isinstance(penalty, ElasticNet) else "warn"
        self._options: dict[str, Any] = {"unseen": unseen} if self.result_.record.encoder.labelled else {}
        for category, text in findings(self.result_.record, self._advice()):
            warn(text, category)

    def _advice(self) -> Advice:
        """The remedies that this estimator has. Among them there is no start."""
        limit = DEFAULT_MAX_ITER if self.max_iter is None else self.max_iter
        failure = f"it used all max_iter={limit} iterations. Raise max_iter" if self.result_.n_iter >= limit else None
        profile = "result_.conf_int(method='profile')"
        return Advice("fit_intercept=False", self._against_separation, profile, failure, about_tests=False)

    def _predict(self, X: Any, offset: Any, exposure: Any, scale: Any = "response") -> np.ndarray:
        check_is_fitted(self)
        given = {"offset": offset, "exposure": exposure}
        check_order({"X": X, **given})
        X = self._checked(X, reset=False)
        values = np.asarray(self.result_.predict(X, scale=scale, invalid="nan", **given, **self._options))
        if np.isfinite(values).all():
            return values
        if not self.result_.record.encoder.labelled:
            assert_all_finite(X, input_name="X")
        family = self.result_.family
        eta = np.asarray(self.result_.predict(X, scale="link", **given, **self._options))
        if not family.several and (invalid := np.isnan(values) & ~np.isnan(eta)).any():
            raise DomainError(
                f"There is no valid mean in row {invalid.argmax()} of X, where eta = {eta[invalid][0]:g}: the "
                f"{family.link.name} link needs {family.predictor_domain.describe('eta')}. Use a link with no edge, "
                "or result_.predict(X, invalid='nan') to get NaN for such rows."
            )
        return values


class GLMRegressor(RegressorMixin, _GLM):
    """A generalized linear model as a scikit-learn regressor.

    `X` may be an array, a sparse matrix, or a data frame whose categorical and text columns are factors.

    Parameters
    ----------
    family : Family or str
        Such as ``Tweedie(1.5)``, or a name such as "poisson" or "inverse_gaussian".
    link : str or Link, optional
        For a family given by name. The default is "log" for "gamma", "inverse_gaussian" and "exponential", and
        otherwise the family's own.
    power : float, optional
        Of the family "tweedie", so that a search can vary it. Score such a search by one fixed measure: the default
        score uses each candidate's own deviance.
    alpha, l1_ratio, standardize
        As for `glmfast.ElasticNet`. The default is no penalty.
    firth : bool
        Use Firth's penalty, for counts and proportions.
    fit_intercept : bool
    bounds, tol, max_iter, threads
        As for `glmfast.fit`.

    Attributes
    ----------
    coef_ : ndarray
        With 0 for an aliased column. Factors have one per level; ``result_.names`` names them.
    intercept_ : float
    result_ : Fit
    n_iter_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 6, 10]).predict([[1]]).round(6)
    array([8.])
    """

    _against_separation = "alpha > 0"

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = None,
        power: float | None = None,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        firth: bool = False,
        fit_intercept: bool = True,
        bounds: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.family, self.link, self.fit_intercept, self.bounds = family, link, fit_intercept, bounds
        self.alpha, self.l1_ratio, self.standardize = alpha, l1_ratio, standardize
        self.power, self.firth = power, firth
        self.tol, self.max_iter, self.threads = tol, max_iter, threads

    def _family(self) -> families.Family:
        kind = family_class(self.family) if isinstance(self.family, str) else None
        if self.power is not None and kind is not families.Tweedie:
            raise ValueError(f"power goes with family='tweedie', not with {self.family!r}.")
        if kind is None:
            if self.link is not None:
                raise ValueError("link goes with a family's name. A family object takes its own: Gamma(link='log').")
            return self.family
        shape = {} if self.power is None else {"power": self.power}
        return kind(link="log" if self.link is None and kind in _LOG_BY_DEFAULT else self.link, **shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            tags.target_tags.positive_only = self._family().valid.means.lower >= 0
        except (AttributeError, TypeError, ValueError):  # tags must not raise; fit reports a bad family
            return tags
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, exposure: Any = None) -> Self:
        """Fit the model. `sample_weight` gives prior weights; `offset` and `exposure` are as for `glmfast.fit`."""
        self.__dict__.pop("result_", None)  # a fit that fails leaves no model
        if getattr(family := self._family(), "several", False):
            raise ValueError(f"{family.label} has several linear predictors. Use glmfast.fit, or GLMClassifier.")
        self._fit(X, self._target(X, y, sample_weight, offset, exposure), family, sample_weight, offset, exposure)
        params = self.result_.record.params  # zero for an aliased column
        self.coef_ = params[int(self.fit_intercept) :].copy()
        self.intercept_ = float(params[0]) if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any, offset: Any = None, exposure: Any = None) -> np.ndarray:
        """The mean of each row. A model fitted with an offset or an exposure needs one here."""
        return self._predict(X, offset, exposure)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, exposure: Any = None) -> float:
        """D squared: the share of deviance explained, which is R squared for a Gaussian model.

        It is measured against the best constant, with the same offset. If that constant fits exactly, as it does a
        constant `y`, the score is 1 for exact predictions and otherwise 0, as in `sklearn.metrics.r2_score`.
        """
        eta, y, family = (
            self._predict(X, offset, exposure, "link"),
            self._target(X, y, sample_weight, offset, exposure),
            self.result_.family,
        )
        _check_lengths(eta, y)
        if isinstance(family, ShapedFamily) and family.estimated:  # both deviances need the same shape
            family = family.at(family.parameter)
        arguments = Arguments(sample_weight, offset=offset, exposure=exposure, threads=self.threads)
        null = _quiet_fit(np.empty((len(y), 0)), y, family, arguments)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float) * np.ones(len(y))
        used = slice(None) if weights.all() else weights > 0
        y, eta, weights = y[used].astype(float, copy=False), eta[used], weights[used]
        if not family.predictor_domain.contains(eta).all():
            return -np.inf
        constant = offset is None and exposure is None and y.min() == y.max()
        rounding = abs(null.record.least_deviance) <= null.record.estimate.figures.noise
        if constant or null.separated or (rounding and np.allclose(null.fittedvalues[used], y, rtol=_EXACT, atol=0)):
            return float(np.allclose(family.link.inverse(eta), y, rtol=_EXACT, atol=0))
        return float(1 - weights @ family.row_terms(y, weights, eta)[0] / null.deviance)


class GLMClassifier(ClassifierMixin, _GLM):
    """A generalized linear model as a scikit-learn classifier: binomial for two classes, and multinomial for more.

    Parameters
    ----------
    link : str or Link
        More than two classes need the logit.
    firth : bool
        Use Firth's penalty, which keeps the coefficients finite under separation. It is for two classes.
    alpha, l1_ratio, standardize, fit_intercept, bounds, tol, max_iter, threads
        As for `GLMRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        With two, the model is for the probability of the second.
    coef_ : ndarray of shape (1, n_coefficients) or (n_classes, n_coefficients)
        With more than two classes and no penalty, the first class is the base, and its row is zero.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    result_, n_iter_, n_features_in_, feature_names_in_
        As for `GLMRegressor`.

    Examples
    --------
    >>> GLMClassifier().fit([[0], [0], [0], [1], [1], [1]], list("aababb")).predict([[0], [1]]).tolist()
    ['a', 'b']
    """

    _against_separation = "firth=True"
    __metadata_request__predict_proba: ClassVar = {"offset": True, "exposure": True}
    __metadata_request__decision_function: ClassVar = {"offset": True, "exposure": True}

    def __init__(
        self,
        link: str | links.Link = "logit",
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        firth: bool = False,
        fit_intercept: bool = True,
        bounds: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.link, self.firth, self.fit_intercept, self.bounds = link, firth, fit_intercept, bounds
        self.alpha, self.l1_ratio, self.standardize = alpha, l1_ratio, standardize
        self.tol, self.max_iter, self.threads = tol, max_iter, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._takes_many_classes
        return tags

    @property
    def _takes_many_classes(self) -> bool:
        return not self.firth and (self.link == "logit" or isinstance(self.link, links.Logit))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, exposure: Any = None) -> Self:
        """Fit the model. `sample_weight` gives prior weights; `offset` and `exposure` are as for `glmfast.fit`."""
        self.__dict__.pop("result_", None)  # a fit that fails leaves no model
        y = self._target(X, y, sample_weight, offset, exposure)
        assert_all_finite(y, input_name="y")
        self.classes_, codes = _classes(y)
        if len(self.classes_) > 2 and not self._takes_many_classes:
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.classes_)} classes, which need the logit "
                "link and firth=False; or wrap this estimator in OneVsRestClassifier."
            )
        if len(self.classes_) == 1:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}, and a classifier needs two.")
        present = np.asarray(1 if sample_weight is None else sample_weight) != 0
        if present.shape == y.shape and np.count_nonzero(np.bincount(codes[present])) == 1:
            raise ValueError("sample_weight leaves only one class, and a classifier needs two.")
        many = len(self.classes_) > 2
        family = Multinomial() if many else families.Binomial(self.link)
        self._fit(X, codes if many else codes == 1, family, sample_weight, offset, exposure)
        record, first = self.result_.record, int(self.fit_intercept)
        params = record.params.reshape(-1, len(record.encoder.first_encoder.names))  # zero for an aliased column
        if many:
            params = self._by_class(np.pad(params, ((len(self._fitted_classes) - len(params), 0), (0, 0))).T, 0.0).T
        self.coef_, self.intercept_ = params[:, first:].copy(), params[:, 0] * first
        return self

    @property
    def _fitted_classes(self) -> list[int]:
        """The positions of those with rows of positive weight, under the multinomial model."""
        return list(self.result_.family.arguments["levels"])

    def _by_class(self, values: np.ndarray, fill: float) -> np.ndarray:
        """From a column for each of the `_fitted_classes`, to one for each class."""
        if values.shape[1] == len(self.classes_):
            return values
        full = np.full((len(values), len(self.classes_)), fill)
        full[:, self._fitted_classes] = values
        return full

    def decision_function(self, X: Any, offset: Any = None, exposure: Any = None) -> np.ndarray:
        """The linear predictor, measured from even odds so that it is positive for the second class.

        With more than two classes it has a column for each: the log odds, but for a constant in each row.
        """
        eta, family = self._predict(X, offset, exposure, "link"), self.result_.family
        if family.several:
            return self._by_class(eta, -np.inf)
        return (eta - family.link(0.5)) * (1 if family.valid.increasing else -1)

    def predict_proba(self, X: Any, offset: Any = None, exposure: Any = None) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        mu = self._predict(X, offset, exposure)
        return self._by_class(mu, 0.0) if mu.ndim == 2 else np.column_stack([1 - mu, mu])

    def predict(self, X: Any, offset: Any = None, exposure: Any = None) -> np.ndarray:
        """The likelier class of each row."""
        decision = self.decision_function(X, offset, exposure)
        if len(missing := np.nonzero(np.isnan(decision))[0]):
            raise ValueError(f"Row {missing[0]} of X has a missing value, and so no class.")
        return self.classes_[decision.argmax(axis=1) if decision.ndim == 2 else (decision > 0).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, exposure: Any = None) -> float:
        """The weighted share of rows that are classified rightly."""
        y, predicted = self._target(X, y, sample_weight, offset, exposure), self.predict(X, offset, exposure)
        _check_lengths(predicted, y)
        return float(np.average(predicted == y, weights=sample_weight))
