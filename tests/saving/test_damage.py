"""Whatever is wrong with one value in a file, the model works or raises a ValueError."""

import json
import warnings
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import glmfast as gf
from glmfast.saving import schema
from tests.saving.format1 import make

ROWS = make.read_rows()
GONE = object()


def places(value, path=()):
    """The path of each value, but of only the first two in a list."""
    children = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def damaged(text, place, junk):
    document = json.loads(text)
    owner = reduce(getitem, place[:-1], document)
    if junk is GONE:
        del owner[place[-1]]
    else:
        owner[place[-1]] = junk
    return json.dumps(document)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "model.json"
    with warnings.catch_warnings(action="ignore"):
        fit = gf.glm("y ~ scale(x) + C(b, Sum) + x", ROWS, gf.NegativeBinomial(), exposure="w")
        fit.robust(cluster="k").save(path)
    return path.read_text()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("junk", [GONE, None, "text", 10**9, []], ids=["gone", "null", "text", "huge", "empty"])
@pytest.mark.parametrize("old", [None, "boundary"], ids=["format 2", "format 1"])
def test_damage_gives_no_other_error(old, junk, text, tmp_path):
    text, path = text if old is None else (make.FOLDER / f"{old}.json").read_text(), tmp_path / "model.json"
    for place in places(json.loads(text)):
        path.write_text(damaged(text, place, junk))
        with suppress(ValueError):
            model = gf.load(path)
            model.predict(ROWS)
            if isinstance(model, gf.Fit):
                str(model.summary()), model.predict_interval(ROWS), model.relativities()


@pytest.mark.parametrize(
    ("place", "junk", "message"),
    [
        (("design", "arguments"), None, "design.arguments cannot be None"),
        (("design", "codings", 0, "full", "omitted"), 10**9, r"design.codings\[0\] does not fit"),
        (("design", "states", "scale(x)", "center"), GONE, "lacks design.states.*center"),
        (("fit", "figures", "deviance"), "text", "fit.figures.deviance cannot be 'text'"),
        (("fit", "figures", "bic"), 1.0, "unknown key fit.figures.bic"),
    ],
)
def test_the_error_names_the_place(place, junk, message, text, tmp_path):
    (path := tmp_path / "model.json").write_text(damaged(text, place, junk))
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        gf.load(path)


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "saving.md").read_text()
    records = [each for each in vars(schema).values() if hasattr(each, "__required_keys__")]
    assert not [key for record in records for key in record.__required_keys__ if f"`{key}`" not in page]
