"""Files that the first release wrote still open, whole, and give the answers that they gave then."""

import json

import pytest
from numpy.testing import assert_allclose

import glmfast as gf
from tests.saving.format1 import make

STORED = [json.loads(line) for line in (make.FOLDER / "answers.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("saved_again", [False, True], ids=["as written", "saved again"])
@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored["name"])
def test_a_file_gives_its_stored_answers(stored, saved_again, tmp_path):
    name = stored["name"]
    model = make.load(name)
    if saved_again:
        model.save(tmp_path / f"{name}.json")
        model = make.load(name, tmp_path)
    assert list(model.names) == stored["names"]
    found = make.answers(name, model)
    tolerance = 1e-4 if name == "ill_conditioned" else 1e-9  # its terms cancel by ten digits, in an order that varies
    for figure, expected in stored["answers"].items():
        assert_allclose(found[figure], expected, rtol=tolerance, err_msg=figure)
    if isinstance(model, gf.Fit):
        assert model.family.name in str(model.summary())


def test_a_file_with_one_spelling_of_a_label_takes_the_others():
    rows = make.read_rows()
    for name in ("bases", "arithmetic"):
        assert_allclose(make.load(name).predict(rows.assign(a=rows["a"] + " ")), make.load(name).predict(rows))
    tidied = rows.assign(padded=rows["padded"].str.strip())
    assert_allclose(make.load("twin_labels").predict(tidied), make.load("twin_labels").predict(rows))
