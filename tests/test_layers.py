"""Imports point one way, and no part of the package uses another's private names.

Every import statement counts, those inside functions and under TYPE_CHECKING included.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "glmfast"
# Lowest first. Each is a folder or a module of the package, and imports only from those before it.
LAYERS = [
    *("_version", "_native", "base", "data", "links", "families", "engine", "fitted"),
    *("formula", "streams", "effects", "absorbed", "penalties", "smooth", "inference", "validation", "export"),
    *("plots", "many", "several", "saving", "bayes", "mixed", "api", "sklearn", "__init__"),
]
# These read data, and know nothing of models.
READERS = {"formula": {"_native", "base", "data"}}
NAMED_TUPLE_METHODS = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}

TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}


def layer_of(module):
    return module.partition(".")[0]


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in LAYERS


def file_of(dotted):
    """The module of the package in which a dotted name is found, or None for another library's."""
    top, *parts = dotted.split(".")
    prefixes = (parts[:stop] + tail for stop in range(len(parts), -1, -1) for tail in ([], ["__init__"]))
    return next(name for name in map(".".join, prefixes) if name in TREES) if top == "glmfast" else None


def imports(tree):
    """Each dotted name that a module imports from the package, with the module that holds it."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "write imports in full, from glmfast"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return [(name, home) for name in names if (home := file_of(name))]


def definitions(tree):
    """The names that a module gives to functions, variables and attributes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def foreign_privates(trees):
    """Uses of a private name that other layers define, and the user's own does not."""
    owners = {}
    for module, tree in trees.items():
        for name in filter(is_private, definitions(tree)):
            owners.setdefault(name, set()).add(layer_of(module))
    found = []
    for module, tree in trees.items():
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)} - NAMED_TUPLE_METHODS
        found += [
            f"{module}: .{name}" for name in attributes if name in owners and layer_of(module) not in owners[name]
        ]
        for name, home in imports(tree):
            if layer_of(home) != layer_of(module) and any(map(is_private, name.split("."))):
                found.append(f"{module}: {name}")
    return sorted(found)


def test_every_part_has_a_layer():
    assert set(map(layer_of, TREES)) == set(LAYERS)


def test_imports_point_down():
    upward = []
    for module, tree in TREES.items():
        own = layer_of(module)
        allowed = READERS.get(own, set(LAYERS[: LAYERS.index(own)])) | {own}
        upward += [f"{module}: {name}" for name, home in imports(tree) if layer_of(home) not in allowed]
    assert upward == []


def test_no_files_import_each_other_in_a_circle():
    graph = {module: {home for _, home in imports(tree)} - {module} for module, tree in TREES.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_no_layer_uses_the_private_names_of_another():
    assert foreign_privates(TREES) == []


def test_a_foreign_private_name_would_be_found():
    sources = {
        "data.a": "class A:\n    def _hidden(self): return self._hidden",
        "api.b": "def f(a):\n    from glmfast.data.chunk import _other\n    return a._hidden()",
    }
    found = foreign_privates({module: ast.parse(source) for module, source in sources.items()})
    assert found == ["api.b: ._hidden", "api.b: glmfast.data.chunk._other"]


def test_the_package_loads_its_own_modules_by_import_statements_alone():
    """Otherwise these tests and mypy would not see them. A compiled module's name depends on the processor."""
    hidden = [
        f"{module}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__", "require"))
        if "glmfast." in ast.unparse(node).replace("glmfast._native", "")
    ]
    assert hidden == []
