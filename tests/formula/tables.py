"""A table with every kind of column, in each library, and a design written out in full."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from glmfast._native import rows
from glmfast.data.arguments import Arguments
from glmfast.data.basis import plain_basis
from glmfast.data.design import Contrasts, Numeric, Splines
from glmfast.formula.training import prepare

LIBRARIES = {
    "pandas": lambda table: table,
    "pandas nullable": lambda table: table.convert_dtypes(),
    "pandas on arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "pandas objects": lambda table: table.astype(object),
    "polars": pl.from_pandas,
    "polars categorical": lambda table: pl.from_pandas(table).with_columns(pl.col(pl.String).cast(pl.Categorical)),
    "arrow": pa.Table.from_pandas,
    "arrow in chunks": lambda table: pa.concat_tables([_dictionaries(table[:7]), _dictionaries(table[7:])]),
    "arrow batch": pa.RecordBatch.from_pandas,
    "arrays": lambda table: {name: column.to_numpy() for name, column in table.items()},
    "lists": lambda table: table.to_dict("list"),
}


def _dictionaries(table):
    arrays = {name: pa.array(column) for name, column in table.items()}
    text = {name: array.dictionary_encode() for name, array in arrays.items() if pa.types.is_large_string(array.type)}
    return pa.table(arrays | text)


def sample(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 5, n_rows), rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "y": rng.poisson(np.exp(0.3 * x + 0.2 * z)),
            "x": x,
            "z": z,
            "a": rng.choice(["north", "east", "south"], n_rows),
            "b": rng.choice(["yes", "no"], n_rows),
            "c": rng.choice(["p", "q", "r", "s"], n_rows),
            "k": rng.choice([2, 10, 1], n_rows),
            "flag": rng.random(n_rows) < 0.4,
            "w": rng.uniform(0.5, 2, n_rows),
        }
    )


def densified(design):
    matrix = np.zeros((design.n_rows, design.n_columns + 1))  # the last takes the levels that have no column
    matrix[:, 0] = design.intercept
    for piece in design.pieces:
        scale = 1.0 if piece.values is None else piece.values
        if isinstance(piece, Numeric):
            matrix[:, piece.columns] = piece.values
        elif isinstance(piece, Contrasts):
            matrix[:, piece.columns] = (piece.table[piece.codes].T * scale).T
        elif isinstance(piece, Splines):
            alone = rows.Rows(design._replace(pieces=(piece,), intercept=False), plain_basis(design.n_columns))
            matrix[:, :-1] += alone.take(np.arange(design.n_rows))
        else:
            matrix[np.arange(design.n_rows), piece.columns[piece.codes]] = scale
    return matrix[:, :-1]


def model_matrix(formula, table, context=None, **options):
    training = prepare(formula, table, Arguments(context=context or {}, **options))
    return pd.DataFrame(densified(training.source.sample.design), columns=training.encoder.names)
