"""Surveys of batches merge into the encoder of the whole table."""

import pickle
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from glmfast.formula.encoder import FormulaEncoder
from glmfast.formula.evaluation import Interpreter
from glmfast.formula.recipe import make_recipe
from glmfast.formula.survey import Survey, survey_of
from glmfast.formula.tables import Table
from tests.formula.tables import densified, model_matrix, sample

TABLE = sample().astype({"c": pd.CategoricalDtype(["s", "q", "p", "r"])}).sort_values(["a", "b", "k"])
FORMULA = "b ~ a * log(x) + c + C(k, Sum)"


@given(st.sets(st.integers(1, 239), max_size=5))
def test_batches_encode_as_the_whole_table_does(cuts):
    edges = [0, *sorted(cuts), 240]
    recipe = pickle.loads(pickle.dumps(make_recipe(FORMULA, Table(TABLE[:0]), {"weights": "w"}, {})))
    batches = [recipe.read(Table(TABLE[start:stop]), {}) for start, stop in pairwise(edges)]
    survey = reduce(Survey.merge, [survey_of(recipe, Interpreter(rows, recipe.scope))[0] for rows in batches])
    encoder = pickle.loads(pickle.dumps(FormulaEncoder.from_survey(recipe, survey)))
    chunks, expected = [encoder.encode_training(rows) for rows in batches], model_matrix(FORMULA, TABLE)
    assert list(encoder.names) == list(expected)
    assert_array_equal(np.vstack([densified(chunk.design) for chunk in chunks]), expected)
    assert_array_equal(np.concatenate([chunk.y for chunk in chunks]), TABLE["b"] == "yes")
