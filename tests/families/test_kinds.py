"""Every kind of the kernel has formulas and a reference, and a class whose kind has no formulas is refused."""

import pytest

from glmfast import links
from glmfast._native.enums import FamilyKind, LinkKind
from glmfast.families.compiled import CompiledFamily
from tests.core import reference


def test_the_reference_covers_every_kind():
    assert {reference.make_family(name, None).kind for name in reference.FAMILIES} == set(FamilyKind)
    assert {link.kind for link in reference.LINKS} == set(LinkKind)


def test_a_family_with_no_branch_is_refused():
    class Unregistered(CompiledFamily):
        kind = max(FamilyKind) + 1

    with pytest.raises(TypeError, match=r"Unregistered.*terms_of in src/families\.pxd"):
        Unregistered()


def test_a_family_with_no_kind_is_refused():
    class Kindless(CompiledFamily):
        pass

    with pytest.raises(TypeError, match="Kindless must set kind"):
        Kindless()


def test_a_link_with_no_branch_is_refused():
    with pytest.raises(TypeError, match=r"Unregistered.*predictor_of in src/links\.pxd"):

        class Unregistered(links.CompiledLink):
            __module__ = links.__name__
            kind, name = max(LinkKind) + 1, "unregistered"
