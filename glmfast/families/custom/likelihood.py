"""What the engine needs from a family, worked out from a log-likelihood written in Python."""

from __future__ import annotations

import numpy as np

from glmfast.data.source import Source
from glmfast.families.calculus import difference_step, rounded_inwards, terms_in_eta
from glmfast.families.custom.derivatives import best_means, call, derivatives, find_form, unit_loglike
from glmfast.families.custom.formulas import Form, WrittenFormulas
from glmfast.families.custom.vetting import vet_likelihood
from glmfast.families.definition import Definition
from glmfast.families.totals import PerRow

_SOME_ROWS = 32  # about how many show the form of a likelihood that has not been vetted


class WrittenLikelihood(WrittenFormulas):
    """The formulas of a family that defines `loglike`. `form` is what vetting found, if the family has had any."""

    def __init__(self, family: Definition, form: Form | None) -> None:
        super().__init__(family)
        self.form = form

    def _form_at(self, y: np.ndarray) -> Form:
        if self.form is not None:
            return self.form
        some = np.unique(y[:: 1 + len(y) // _SOME_ROWS])
        return find_form(self.family, some, rounded_inwards(self.family.mean_domain, np.array([some.mean()])))

    def vet(self, source: Source, y: np.ndarray, mu: np.ndarray) -> Form:
        return vet_likelihood(self.family, self.form, source, y, mu)

    def loglike(self, y: np.ndarray, mu: np.ndarray, dispersion: PerRow) -> np.ndarray:
        if self.family.fixed_dispersion:
            return call(self.family, "loglike", y, mu) / dispersion
        return call(self.family, "loglike", y, mu, dispersion)

    def saturated_loglike(self, y: np.ndarray, dispersion: PerRow) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.loglike(y, best_means(self.family, self._form_at(y), y), dispersion) if len(y) else y

    def row_terms(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        family, form = self.family, self._form_at(y)
        mu, best = rounded_inwards(family.mean_domain, family.link.inverse(eta)), best_means(family, form, y)
        # The likelihood is taken at a dispersion of 1, where small residuals do not mean that it is sharp.
        sharp = family.fixed_dispersion or not family.mean_domain.restricted
        step = difference_step(family.mean_domain, mu, y - mu if sharp else None)
        here, gap = unit_loglike(family, y, mu), best - mu
        deviance = 2 * (unit_loglike(family, y, best) - here)
        score, hessian = derivatives(family, y, mu, here, step)
        # So near an inner peak, differences of the loglike are mostly rounding, and its parabola is more exact.
        if (close := (np.abs(gap) < step) & (best == y) & (hessian < 0)).any():
            score = np.where(close, -hessian * gap, score)
            deviance = np.where(close, score * gap, deviance)
        if family.defines("information"):
            expected = call(family, "information", mu)
        elif form.exponential and family.defines("variance"):
            expected = 1 / call(family, "variance", mu)
        else:  # 1 / V(mu) in an exponential family, and in any other a positive weight that the search can use
            expected = np.abs(np.where(np.abs(gap) > step, score / gap, hessian))
        if family.defines("variance") and family.fixed_dispersion:
            pearson = (y - mu) ** 2 / call(family, "variance", mu)
        elif form.exponential:
            pearson = np.abs(score * (y - mu))
        else:
            pearson = score * score / expected if family.defines("information") else np.abs(deviance)
        return terms_in_eta(family.link, eta, (deviance, pearson, score, expected, -hessian))
