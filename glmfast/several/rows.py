"""What a model with several predictors says of each row: its predictors, means, probabilities and scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmfast._native import rows
from glmfast._native.enums import Structure
from glmfast.base.caching import cached
from glmfast.data.basis import plain_basis
from glmfast.data.chunk import Chunk
from glmfast.engine.estimate import Covariance
from glmfast.engine.tasks import means
from glmfast.families import Binomial
from glmfast.fitted.covariance import as_contrasts
from glmfast.links import as_link
from glmfast.several.encoder import Part, Role
from glmfast.several.families import COUNTED, Hurdle, Multinomial, Ordinal, SeveralFamily, density_of
from glmfast.several.kernel import Stack, compiled, likelihood_of

_LOGIT = Binomial().link
_MIRRORED = {"cloglog": "loglog", "loglog": "cloglog"}  # 1 - F(x) is this link's F(-x); the others are symmetric


def part_predictor(part: Part, params: np.ndarray, chunk: Chunk) -> np.ndarray:
    """The linear predictor of one part, from all the user's coefficients. The offset belongs to the mean's."""
    with_offset = chunk if part.role is Role.MEAN else None
    return rows.Rows(part.design_in(chunk.design), plain_basis(part.n_columns), with_offset).predict(part.own(params))


class Response(NamedTuple):
    """The expected response of each row, or its probability of one category."""

    value: np.ndarray
    slopes: dict[int, np.ndarray]  # in each predictor that moves it, by its position in `Evaluated.predictors`


class Evaluated:
    """Some rows under given coefficients. Each figure is worked out when it is first asked for."""

    def __init__(self, family: SeveralFamily, parts: tuple[Part, ...], params: np.ndarray, chunk: Chunk) -> None:
        self.family, self.parts, self.params, self.chunk = family, parts, params, chunk
        self.likelihood, self.n_rows = likelihood_of(family, parts), chunk.design.n_rows

    @cached
    def eta(self) -> np.ndarray:
        """A row for each part but the thresholds."""
        if isinstance(self.family, Multinomial):  # its parts share a design, which is read once
            kernel = rows.Rows(self.chunk.design, plain_basis(self.parts[0].n_columns))
            return kernel.predict(self.params.reshape(len(self.parts), self.parts[0].n_columns))
        moving = (part for part in self.parts if part.role is not Role.THRESHOLDS)
        return np.array([part_predictor(part, self.params, self.chunk) for part in moving])

    @cached
    def mu(self) -> np.ndarray:
        """The mean of the first part alone: before any zeros or truncation. NaN where there is none."""
        return means(density_of(self.family), self.eta[0])

    @property
    def has_zeros(self) -> bool:
        """Whether the second part is a chance of a zero."""
        return len(self.parts) > 1 and self.parts[1].role is Role.ZERO

    @cached
    def zero(self) -> np.ndarray:
        """The chance that the zero part gives."""
        return np.asarray(_LOGIT.inverse(self.eta[1])) if self.has_zeros else np.zeros(self.n_rows)

    @cached
    def not_zero(self) -> np.ndarray:
        """One minus `zero`, with its digits."""
        return np.asarray(_LOGIT.inverse(-self.eta[1])) if self.has_zeros else np.ones(self.n_rows)

    @cached
    def dispersion(self) -> np.ndarray:
        """Before any division by the weight."""
        if self.parts[-1].role is Role.DISPERSION:
            return np.exp(self.eta[-1])
        return np.full(self.n_rows, 1 / self.likelihood.precision)

    def terms(self, chunk: Chunk) -> np.ndarray:
        """The log-likelihood of the responses of a chunk of these rows, then the score in each predictor."""
        eta = self.eta
        if isinstance(self.family, Ordinal):
            edges = np.r_[0.0, self.params[self.parts[1].columns], 0.0]
            eta = np.array([eta[0], edges[:-1].take(chunk.response), edges[1:].take(chunk.response)])
        return compiled.row_terms(self.likelihood, eta, chunk)

    @cached
    def count_at_zero(self) -> np.ndarray:
        """The log probability of a zero under the count part alone, then its slope in each predictor of that part."""
        eta = np.delete(self.eta, 1, axis=0) if self.has_zeros else self.eta
        alone = self.likelihood._replace(structure=int(Structure.UNMIXED), n_predictors=len(eta))
        return compiled.row_terms(alone, eta, Chunk(self.chunk.design, np.zeros(self.n_rows)))

    @property
    def truncated(self) -> bool:
        """Whether the first part is a count that cannot be zero."""
        return isinstance(self.family, Hurdle) and isinstance(self.family.family, COUNTED)

    @cached
    def scale(self) -> np.ndarray:
        """How many times as likely each positive response is as under the first part alone."""
        return self.not_zero / -np.expm1(self.count_at_zero[0]) if self.truncated else self.not_zero

    def mean(self) -> Response:
        """Of a response of numbers, zeros included."""
        scale, slopes = self.scale, dict[int, np.ndarray]()
        if self.truncated:
            log_zero, *zero_slopes = self.count_at_zero
            with np.errstate(over="ignore"):
                pulls = (self.mu * scale / np.expm1(-log_zero) * slope for slope in zero_slopes)
                slopes = dict(zip((0, 2), pulls, strict=False))
        value, density = self.mu * scale, density_of(self.family)
        inside = np.where(np.isnan(self.mu), density.valid.inside, self.eta[0])
        slopes[0] = slopes.get(0, 0) + scale * density.link.inverse_derivative(inside)
        if self.has_zeros:
            slopes[1] = -value * self.zero
        return Response(value, slopes)

    @property
    def log_odds(self) -> np.ndarray:
        """A row for each category of a multinomial model, the base included."""
        return np.vstack([np.zeros((self.likelihood.n_categories - len(self.parts), self.n_rows)), self.eta])

    @cached
    def _gaps(self) -> np.ndarray:
        """A row for each threshold of an ordinal model, less eta."""
        return np.subtract.outer(self.params[self.parts[1].columns], self.eta[0])

    @cached
    def _densities(self) -> np.ndarray:
        return np.asarray(self.family.link.inverse_derivative(self._gaps))

    @cached
    def probabilities(self) -> np.ndarray:
        """A row for each category."""
        if isinstance(self.family, Ordinal):
            link, gaps = self.family.link, self._gaps
            below, above = link.inverse(gaps), as_link(_MIRRORED.get(link.name, link)).inverse(-gaps)
            # Of the two differences, that of the smaller tails keeps its digits.
            between = np.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])
            return np.vstack([below[0], between, above[-1]])
        odds = self.log_odds
        odds -= odds.max(axis=0)
        odds /= np.exp(odds, out=odds).sum(axis=0)
        return odds

    def probability(self, code: int) -> Response:
        """Of one category."""
        if isinstance(self.family, Multinomial):
            chances, first = self.probabilities, self.likelihood.n_categories - len(self.parts)
            slopes = -chances[code] * chances
            slopes[code] = 0
            slopes[code] = -slopes.sum(axis=0)  # where one less a probability would cancel
            return Response(chances[code], dict(enumerate(slopes[first:])))
        densities, last = self._densities, self.likelihood.n_categories - 1
        slopes = ({code: -densities[code - 1]} if code else {}) | ({code + 1: densities[code]} if code < last else {})
        return Response(self.probabilities[code], {0: -sum(slopes.values()), **slopes})  # type: ignore[dict-item]

    @cached
    def expected(self) -> np.ndarray:
        """A row for the mean, or for the probability of each category."""
        return self.probabilities if self.likelihood.n_categories else self.mean().value[None]

    def response(self, code: int | None) -> Response:
        """The probability of a category, or with None the mean."""
        return self.mean() if code is None else self.probability(code)

    @cached
    def predictors(self) -> list[Part]:
        """The parts, with each threshold as a constant of its own."""
        *others, last = self.parts
        if last.role is not Role.THRESHOLDS:
            return list(self.parts)
        return others + [
            last._replace(first=last.first + k, n_columns=1, intercept=True) for k in range(last.n_columns)
        ]

    @cached
    def _kernels(self) -> list[rows.Rows]:
        return [rows.Rows(part.design_in(self.chunk.design), plain_basis(part.n_columns)) for part in self.predictors]

    @cached
    def _columns(self) -> list[np.ndarray]:
        """For each predictor, those that have coefficients, as columns x rows."""
        every = np.arange(self.n_rows, dtype=np.int64)
        if isinstance(self.family, Multinomial):
            return [np.ascontiguousarray(self._kernels[0].take(every).T)] * len(self.parts)
        each = zip(self._kernels, self.predictors, strict=True)
        return [kernel.take(every).T[part.first < 0 :] for kernel, part in each]

    def gradient(self, response: Response, weights: np.ndarray, groups: np.ndarray | None, n_groups: int) -> np.ndarray:
        """Of the weighted sum of a response over each group of rows, in the user's coefficients."""
        total, unused = np.zeros((n_groups, len(self.params))), np.flatnonzero(weights == 0)
        for place, slope in response.slopes.items():
            part, kernel, values = self.predictors[place], self._kernels[place], weights * slope
            values[unused] = 0
            own = kernel.accumulate(values)[0][None] if groups is None else kernel.group_sums(values, groups, n_groups)
            total[:, part.columns] = own[:, part.first < 0 :]
        return total

    def jacobian(self, response: Response) -> np.ndarray:
        """The same for each row alone, as coefficients x rows."""
        matrix = np.zeros((len(self.params), self.n_rows))
        for place, slope in response.slopes.items():
            np.multiply(self._columns[place], slope, out=matrix[self.predictors[place].columns])
        return matrix

    def variances(self, responses: Sequence[Response], covariance: Covariance) -> np.ndarray:
        """Of each response in each row. They all come from the covariance of that row's few predictors."""
        to_working, count = as_contrasts(covariance), len(self.predictors)
        used = [np.flatnonzero(to_working[part.columns].any(axis=0)) for part in self.predictors]
        own = [to_working[self.predictors[k].columns, used[k]].T @ self._columns[k] for k in range(count)]
        places, columns = np.concatenate(used), np.vstack(own)
        owners = np.eye(count).repeat(list(map(len, used)), axis=1)
        between = [owners @ (covariance.matrix[places][:, used[k]] @ own[k] * columns) for k in range(count)]
        slopes = np.zeros((len(responses), count, self.n_rows))
        for line, response in zip(slopes, responses, strict=True):
            line[list(response.slopes)] = list(response.slopes.values())
        slopes = np.ascontiguousarray(slopes.transpose(2, 0, 1))
        return np.einsum("nka,nka->kn", slopes @ np.ascontiguousarray(np.transpose(between)), slopes)


def score_sums(stack: Stack, chunk: Chunk, scores: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """The score in the working coefficients for each group of rows, from each row's score in each predictor."""
    predictors = stack.predictors(chunk)
    sums = np.zeros((n_groups, predictors[-1].positions[-1] + 1))
    for (design, basis, positions, _), values in zip(predictors, scores, strict=True):
        own = rows.Rows(design, basis).group_sums(np.ascontiguousarray(values), codes, n_groups)
        sums[:, positions[positions >= 0]] += own[:, positions >= 0]
    return sums
