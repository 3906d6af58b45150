"""Factors to absorb that come beside a matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from glmfast.base.errors import choose, listing
from glmfast.data.alignment import check_order
from glmfast.data.arguments import Arguments
from glmfast.data.arrays import ArrayEncoder, matrix_design
from glmfast.data.encoder import Encoded
from glmfast.data.groups import Grouping, Groups, add_effects
from glmfast.data.inputs import make_chunk
from glmfast.data.memory import MemorySource
from glmfast.data.training import Training
from glmfast.formula.groups import coded, codes_among, given_factors
from glmfast.formula.levels import Unseen
from glmfast.formula.tables import TableRows


class AbsorbingEncoder(ArrayEncoder):
    """The columns of a matrix, with factors that new rows must come with too."""

    def encode(
        self, new: Any, offset: Any = None, exposure: Any = None, *, absorb: Any = None, unseen: Unseen = "raise"
    ) -> Encoded:
        choose("unseen", unseen, ("raise", "base", "warn"))
        encoded, names = super().encode(new, offset, exposure), [grouping.name for grouping in self.groupings]
        if absorb is None:
            raise ValueError(f"The model absorbs {listing(names)}, so new rows need absorb= too, with their levels.")
        if isinstance(absorb, Mapping) and set(names) <= set(absorb):
            absorb = {name: absorb[name] for name in names}
        n_rows = encoded.design.n_rows
        columns, labels = given_factors(absorb, n_rows, encoded.labels, len(names))
        groups = tuple(
            Groups(codes_among(levels, coded([column]), name, TableRows({}, n_rows), unseen), len(levels))
            for (name, levels, *_), column in zip(self.groupings, columns.values(), strict=True)
        )
        offset = add_effects(encoded.offset, self.groupings, groups)
        return Encoded(encoded.design._replace(groups=groups), offset, labels=labels)

    def _refuse_box(self, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            "Where a model with absorbed effects is valid depends on each row's levels. Use predictor_range(new, "
            "absorb=...), or predict(invalid='nan')."
        )

    box_extremes = valid_interval = _refuse_box


def prepare_absorbing(X: Any, y: Any, arguments: Arguments) -> Training:
    """The training data for a matrix and ``absorb=``. The effects take the place of the intercept."""
    design, per_row = matrix_design(X, False), arguments.per_row
    columns, labels = given_factors(arguments.absorb, design.n_rows, check_order({"X": X, "y": y, **per_row}))
    found = {name: coded([column]) for name, column in columns.items()}
    encoder = AbsorbingEncoder(design.n_columns, False, arguments.names, arguments.offsets)
    encoder.groupings = tuple(Grouping(name, levels) for name, (_, levels) in found.items())
    design = design._replace(groups=tuple(Groups(codes, len(levels)) for codes, levels in found.values()))
    source = MemorySource(make_chunk(design, y, **per_row), arguments.threads)
    return Training(source, encoder, labels=labels, threads=arguments.threads)
