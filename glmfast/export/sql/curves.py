"""Splines, smooths and polynomials in SQL: a polynomial in Horner's form on each span between knots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from glmfast.export.atoms import settings
from glmfast.export.sql import nodes
from glmfast.export.sql.expressions import Translator
from glmfast.export.sql.nodes import Operand, Sql
from glmfast.formula.smooths import smooth_value
from glmfast.formula.splines import IN_PLACE, Spline
from glmfast.formula.transforms import SMOOTHS, STATEFUL, settings_of

# Writes the sum over an atom's columns, or the choice among its levels. It gets coefficients with that atom along their
# first axis, and the function that writes the rest of the product from one entry along that axis.
Writer = Callable[[np.ndarray, Callable[[np.ndarray], Operand]], Sql]


def product(writers: Sequence[Writer], last: Callable[[np.ndarray], Operand], coef: np.ndarray) -> Operand:
    """The columns of a product of atoms times their coefficients, which have an axis for each."""
    return writers[0](coef, partial(product, writers[1:], last)) if writers else last(coef)


class Piecewise(NamedTuple):
    """Functions that are polynomials in ``(x - origins[s]) / widths[s]``, where s counts the breaks up to x."""

    breaks: np.ndarray
    origins: np.ndarray
    widths: np.ndarray
    polynomials: np.ndarray  # span x power x function

    @classmethod
    def through(cls, functions: Callable[[np.ndarray], np.ndarray], knots: np.ndarray, degree: int) -> Piecewise:
        """By interpolation between knots, which is exact for polynomials. Those at the ends go on past them."""
        origins, widths = (knots[1:] + knots[:-1]) / 2, np.diff(knots) / 2
        points = np.polynomial.chebyshev.chebpts1(degree + 1)
        values = functions((origins[:, None] + widths[:, None] * points).ravel()).reshape(len(origins), degree + 1, -1)
        return cls(knots[1:-1], origins, widths, np.linalg.solve(np.vander(points, increasing=True), values))

    def write(self, x: Sql, coef: np.ndarray, rest: Callable[[np.ndarray], Operand]) -> Sql:
        """With `x` given, a `Writer`."""
        spans = []
        for origin, width, powers in zip(*self[1:3], np.tensordot(self.polynomials, coef, 1), strict=True):
            t = nodes.divide(nodes.subtract(x, origin), float(width))
            degree = max((k for k, each in enumerate(powers) if each.any()), default=0)
            value = rest(powers[degree])
            for lower in powers[:degree][::-1]:
                value = nodes.add(rest(lower), nodes.multiply(t, value))
            spans.append(value)
        return nodes.case(
            zip([*(nodes.binary(exp.LT, x, each) for each in self.breaks), nodes.is_known(x)], spans, strict=True)
        )


def _of_spline(spline: Spline, x: Sequence[Sql], coef: np.ndarray, rest: Callable[[np.ndarray], Operand]) -> Sql:
    margins: list[Writer] = []
    for value, basis, cyclic in zip(x, spline.bases, spline.cyclic, strict=True):
        first, last = basis.knots[[0, -1]].tolist()
        wrapped = nodes.add(first, nodes.remainder(nodes.subtract(value, first), last - first)) if cyclic else value
        curves = Piecewise(basis.knots, basis.origins, basis.widths, basis.curve(np.eye(basis.size)))
        margins.append(partial(curves.write, wrapped))
    shape = *(basis.size for basis in spline.bases), *coef.shape[1:]
    return product(margins, rest, np.tensordot(spline.table, coef, 1).reshape(shape))


def _bounded(
    writer: Writer, inside: Sql, outside: float | None, coef: np.ndarray, rest: Callable[[np.ndarray], Operand]
) -> Sql:
    branches = [(inside, writer(coef, rest)), (nodes.negation(inside), outside)]
    return nodes.case(branches[: 1 if outside is None else 2])


def _as_matrix(columns: object) -> np.ndarray:
    columns = getattr(columns, "__wrapped__", columns)
    return np.column_stack(list(columns.values())) if isinstance(columns, dict) else np.asarray(columns)


def curve_writer(translator: Translator) -> Writer | None:
    """The writer of an atom that is a spline, a smooth or a polynomial."""
    recipe, call = translator.recipe, translator.atom.tree
    if (name := translator.built_in(call) or "") not in (*SMOOTHS, *IN_PLACE, "poly"):
        return None
    state = recipe.scope.states[call.key]
    if name in SMOOTHS:
        spline = smooth_value([np.array(knots[:1]) for knots in state["knots"]], state)
        return partial(_of_spline, spline, list(map(translator.number, call.args)))
    x, (args, options) = translator.number(call.args[0]), settings(recipe, translator.atom, call)

    def columns(values: np.ndarray) -> np.ndarray:
        return _as_matrix(STATEFUL[name](values, *args, **options, _state=dict(state)))

    if name == "poly":
        degree = args[0] if args else options.get("degree", 1)
        if not state:
            return partial(Piecewise(np.empty(0), np.zeros(1), np.ones(1), np.eye(degree + 1)[None, :, 1:]).write, x)
        spread = np.sqrt(state["norms2"][1] / state["norms2"][0])
        return partial(Piecewise.through(columns, state["alpha"][0] + spread * np.array([-2, 2]), degree).write, x)
    given, bounds = settings_of(name, args, options), (float(state["lower_bound"]), float(state["upper_bound"]))
    beyond = given.get("extrapolation", "raise" if name == "bs" else "extend")
    at = nodes.clip(x, *bounds) if beyond == "clip" else x
    if (found := IN_PLACE[name](np.array(bounds), state, given)) is not None:
        writer: Writer = partial(_of_spline, found, [at])
    elif name == "bs" and beyond != "extend":
        writer = partial(Piecewise.through(columns, np.unique(state["knots"]), given.get("degree", 3)).write, at)
    else:
        raise translator.refusal(call)
    if beyond in ("extend", "clip"):
        return writer
    return partial(_bounded, writer, nodes.within(x, *bounds, True, True), 0.0 if beyond == "zero" else None)
