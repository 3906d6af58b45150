"""Link functions. Each checks its domain, and none clips."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from glmfast._native import elementwise
from glmfast._native.enums import LinkFunction, LinkKind
from glmfast.base.errors import DomainError
from glmfast.base.interval import NEGATIVE, POSITIVE, REAL, UNIT, Interval
from glmfast.base.threads import reduce_in_order

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = [
    "CLogLog", "Cauchit", "Identity", "Inverse", "InverseSquared", "Link", "Log", "LogLog", "Logit", "NegativeInverse",
    "Power", "Probit", "Sqrt",
]  # fmt: skip

_MOST_ALONE = 262_144  # values; more are worth several threads


class Link:
    """A monotone map from the mean `mu` to the linear predictor `eta`.

    Every method takes a scalar or an array of any shape. The built-in links raise `DomainError` for a value outside
    the domain.

    To write a link, subclass this with ``__call__``, `inverse`, one of the two derivatives, and the two domains.
    The methods must work on whole arrays.

    Attributes
    ----------
    mean_domain, predictor_domain : (lower, upper)
        The open intervals on which the link and its inverse are defined.

    Examples
    --------
    >>> Logit()([0.2, 0.75]).round(4)
    array([-1.3863,  1.0986])
    >>> Inverse().inverse(0.25)
    4.0
    """

    mean_domain: Interval = REAL
    predictor_domain: Interval = REAL
    code: tuple[int, float] | None = None  # the kernel's kind and exponent; None for a link written in Python

    @property
    def name(self) -> str:
        """The name that messages and summaries use."""
        return type(self).__name__

    def __call__(self, mu: ArrayLike) -> Any:
        """The linear predictor that gives the mean `mu`."""
        raise NotImplementedError(f"{self.name} must define __call__(self, mu), the link function.")

    def at(self, mu: float) -> float:
        """The linear predictor at one valid mean."""
        return float(self(np.array([mu]))[0])

    def inverse(self, eta: ArrayLike) -> Any:
        """The mean at the linear predictor `eta`."""
        raise NotImplementedError(f"{self.name} must define inverse(self, eta).")

    def derivative(self, mu: ArrayLike) -> Any:
        """d eta / d mu, at the mean `mu`."""
        if not self.defines("inverse_derivative"):
            raise NotImplementedError(f"{self.name} must define derivative(self, mu) or inverse_derivative(self, eta).")
        return 1 / self.inverse_derivative(self(mu))

    def inverse_derivative(self, eta: ArrayLike) -> Any:
        """d mu / d eta, at the linear predictor `eta`."""
        return 1 / self.derivative(self.inverse(eta))

    def inverse_second_derivative(self, eta: ArrayLike) -> Any:
        """d^2 mu / d eta^2. It only steers the search, so by default it is a central difference."""
        eta = np.asarray(eta, float)
        lower, upper = self.predictor_domain
        step = 1e-5 * np.minimum(np.minimum(eta - lower, upper - eta), 1 + np.abs(eta))
        return (self.inverse_derivative(eta + step) - self.inverse_derivative(eta - step)) / (2 * step)

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether the link has its own version of a method."""
        return getattr(cls, method) is not getattr(Link, method)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class CompiledLink(Link):
    """A link that the kernel evaluates."""

    kind: ClassVar[LinkKind]
    name: str
    _exponent = 0.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ != __name__:  # the kernel would ignore the subclass's methods
            raise TypeError(f"{cls.__name__} cannot extend a built-in link; subclass glmfast.links.Link.")
        cls.code = cls.kind, 0.0
        # The kernel gives NaN for a kind that it has no branch for. One half is a valid mean under every link.
        value = np.array([0.5])
        for function, formulas in ((LinkFunction.ETA_OF_MU, "predictor_of"), (LinkFunction.MU_OF_ETA, "mean_of")):
            elementwise.apply_link(cls.kind, 1.0, function, REAL, value, 1, value)
            if math.isnan(value[0]):
                raise TypeError(
                    f"The kernel has no formulas for the kind of {cls.__name__}. Add a branch for it to {formulas} in "
                    "src/links.pxd, and rebuild."
                )

    def __call__(self, mu: ArrayLike) -> Any:
        return self._apply(LinkFunction.ETA_OF_MU, mu, "mu", self.mean_domain)

    def at(self, mu: float) -> float:
        return float(self(mu))

    def derivative(self, mu: ArrayLike) -> Any:
        return self._apply(LinkFunction.DETA, mu, "mu", self.mean_domain)

    def inverse(self, eta: ArrayLike) -> Any:
        return self._apply(LinkFunction.MU_OF_ETA, eta, "eta", self.predictor_domain)

    def inverse_derivative(self, eta: ArrayLike) -> Any:
        return self._apply(LinkFunction.DMU, eta, "eta", self.predictor_domain)

    def inverse_second_derivative(self, eta: ArrayLike) -> Any:
        return self._apply(LinkFunction.D2MU, eta, "eta", self.predictor_domain)

    def _apply(self, function: int, given: ArrayLike, symbol: str, domain: Interval) -> Any:
        result = elementwise.apply_link(self.kind, self._exponent, function, domain, given, _MOST_ALONE)
        return self._share_or_refuse(function, given, symbol, domain) if result is None else result

    def _share_or_refuse(self, function: int, given: ArrayLike, symbol: str, domain: Interval) -> np.ndarray:
        values = np.asarray(given, float)
        flat, result, step = values.reshape(-1), np.empty(values.size), _MOST_ALONE // 2

        def fill(start: int) -> bool:
            part, out = flat[start : start + step], result[start : start + step]
            return elementwise.apply_link(self.kind, self._exponent, function, domain, part, step, out) is not None

        if reduce_in_order(fill, range(0, values.size, step), min, None):
            return result.reshape(values.shape)
        first = np.unravel_index(np.argmin(domain.contains(values)), values.shape)
        place = f"{symbol}[{', '.join(map(str, first))}]" if first else symbol
        raise DomainError(f"The {self.name} link needs {domain.describe(symbol)}, but {place} = {values[first]:.10g}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompiledLink) and self.code == other.code

    def __hash__(self) -> int:
        return hash(self.code)


class Identity(CompiledLink):
    """``eta = mu``."""

    kind, name = LinkKind.IDENTITY, "identity"


class Log(CompiledLink):
    """``eta = log(mu)``."""

    kind, name, mean_domain = LinkKind.LOG, "log", POSITIVE


class Logit(CompiledLink):
    """``eta = log(mu / (1 - mu))``."""

    kind, name, mean_domain = LinkKind.LOGIT, "logit", UNIT


class Probit(CompiledLink):
    """`eta` is the standard normal quantile of `mu`."""

    kind, name, mean_domain = LinkKind.PROBIT, "probit", UNIT


class CLogLog(CompiledLink):
    """``eta = log(-log(1 - mu))``."""

    kind, name, mean_domain = LinkKind.CLOGLOG, "cloglog", UNIT


class LogLog(CompiledLink):
    """``eta = -log(-log(mu))``."""

    kind, name, mean_domain = LinkKind.LOGLOG, "loglog", UNIT


class Cauchit(CompiledLink):
    """``eta = tan(pi * (mu - 1/2))``."""

    kind, name, mean_domain = LinkKind.CAUCHIT, "cauchit", UNIT


class Sqrt(CompiledLink):
    """``eta = sqrt(mu)``, for eta > 0."""

    kind, name, mean_domain, predictor_domain = LinkKind.SQRT, "sqrt", POSITIVE, POSITIVE


class Inverse(CompiledLink):
    """``eta = 1 / mu``, for eta > 0."""

    kind, name, mean_domain, predictor_domain = LinkKind.INVERSE, "inverse", POSITIVE, POSITIVE


class InverseSquared(CompiledLink):
    """``eta = 1 / mu**2``, for eta > 0."""

    kind, name, mean_domain, predictor_domain = LinkKind.INVERSE_SQUARED, "inverse_squared", POSITIVE, POSITIVE


class NegativeInverse(CompiledLink):
    """``eta = -1 / mu``, for eta < 0."""

    kind, name, mean_domain, predictor_domain = LinkKind.NEGATIVE_INVERSE, "negative_inverse", POSITIVE, NEGATIVE


class Power(CompiledLink):
    """``eta = mu**p``, for eta > 0.

    Parameters
    ----------
    p : float
        Any finite exponent but zero.
    """

    kind, name, mean_domain, predictor_domain = LinkKind.POWER, "power", POSITIVE, POSITIVE

    def __init__(self, p: float) -> None:
        if not math.isfinite(p) or p == 0:
            raise ValueError(f"Power needs a finite p other than 0, not {p}. The limit at 0 is the Log link.")
        self._exponent = float(p)
        self.code, self.name = (self.kind, self._exponent), f"power({self._exponent:g})"

    @property
    def p(self) -> float:
        """The exponent."""
        return self._exponent

    def __repr__(self) -> str:
        return f"Power({self.p!r})"


BY_NAME: dict[str, Link] = {link.name: link() for link in CompiledLink.__subclasses__() if link is not Power}


def as_link(link: str | Link) -> Link:
    """The link that a ``link=`` argument names."""
    if isinstance(link, Link):
        return link
    if isinstance(link, str) and link in BY_NAME:
        return BY_NAME[link]
    if isinstance(link, type) and issubclass(link, Link):
        raise TypeError(f"link must be an instance: write {link.__name__}(), with the parentheses.")
    raise ValueError(
        f"link must be a glmfast.links.Link, such as Power(1/3), or one of {', '.join(BY_NAME)}; not {link!r}."
    )
