"""The tables in docs/families.md hold for every family and link."""

from pathlib import Path

import pytest

import glmfast as gf
from glmfast.links import BY_NAME, Power

PAGE = (Path(__file__).parents[2] / "docs" / "families.md").read_text("utf-8")
ARGUMENTS = {"theta": 2.0, "power": 1.5, "shape": 2.0}


def table(first_title):
    (text,) = (block for block in PAGE.split("\n\n") if block.startswith(f"| {first_title} |"))
    titles, _, *rows = ([cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


def documented_families():
    for row in table("Family | Response"):
        name, argument = row["Family"].rstrip(")").split("(")
        yield pytest.param(getattr(gf, name), {argument: ARGUMENTS[argument]} if argument else {}, row, id=name)
    for row in table("`variance`"):
        yield pytest.param(gf.Quasi, {"variance": row["variance"].strip('"')}, row, id=row["variance"])


def links_of(row):
    powers = {"Power(p), p > 0": [Power(0.3), Power(2)], "Power(p), p < 0": [Power(-0.3), Power(-3)]}
    return powers.get(row["Link"], [row["Link"].strip('"')])


@pytest.mark.parametrize(("kind", "arguments", "row"), list(documented_families()))
def test_each_pair_has_its_documented_range(kind, arguments, row):
    family = kind(**arguments)
    assert family.link.name == row["Default link"]
    assert family.fixed_dispersion == (row.get("Dispersion") == "1")
    assert family.support.contains(0.0) == (row["Response"] != "positive")
    for link_row in table("Link"):
        for link in links_of(link_row):
            domain = kind(**arguments, link=link).predictor_domain
            assert (domain.describe("eta") if domain.restricted else "any") == link_row[row["Mean"]], link


def test_the_tables_leave_nothing_out():
    assert {case.values[0].__name__ for case in documented_families()} == set(gf.families.__all__) - {"Family"}
    assert {row["Link"].strip('"') for row in table("Link")} >= set(BY_NAME)
