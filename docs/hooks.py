"""What MkDocs and mkdocstrings need in order to read this project's pages and docstrings."""

import ast
import re

import griffe

PARAMETER = re.compile(r"^(([\w*]+)(?:, [\w*]+)*)(?: : (.*))?$", re.MULTILINE)  # its names, the first of them, its type


def on_page_markdown(markdown: str, **_: object) -> str:
    """GitHub needs a backslash before a bar in a table's code, and MkDocs would print it."""
    return re.sub(r"^\|.*", lambda row: row[0].replace(r"\|", "|"), markdown, flags=re.MULTILINE)


def on_page_content(html: str, **_: object) -> str:
    """Drop the dash after a parameter whose name and type say it all."""
    return re.sub(r'\N{EN DASH}\s*<div class="doc-md-description">\s*</div>', "", html)


class Docstrings(griffe.Extension):
    """Make the API reference show what `help` does."""

    def on_attribute_instance(self, *, node: ast.AST, attr: griffe.Attribute, **_: object) -> None:
        """A `Shown` property takes its docstring as an argument."""
        if str(attr.value).startswith("Shown["):
            attr.docstring = griffe.Docstring(ast.literal_eval(node.value.args[0]), parent=attr)

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        """A `cached` method is a property."""
        if any(decorator.callable_path.endswith("caching.cached") for decorator in func.decorators):
            func.parent.set_member(func.name, griffe.Attribute(func.name, docstring=func.docstring))

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        """A named tuple's fields are its arguments."""
        if "NamedTuple" in map(str, cls.bases):
            kind = griffe.ParameterKind.positional_or_keyword
            fields = [field for field in cls.attributes.values() if "property" not in field.labels]
            arguments = [griffe.Parameter(field.name, kind=kind, default=field.value) for field in fields]
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*arguments)))

    def on_object(self, *, obj: griffe.Object, **_: object) -> None:
        """Link to the guides, and list the parameters as written: griffe would give `a, b` both the default of `a`."""
        if not (docstring := obj.docstring):
            return
        docstring.value = re.sub(r"docs/([\w-]+\.md)", r"[the guide](../\1)", docstring.value).replace("::\n", ":\n")
        for section in docstring.parsed if "Parameters\n" in docstring.value else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                described = {parameter.name: parameter.description for parameter in section.value}
                section.value = [
                    griffe.DocstringParameter(names, annotation=kind or None, description=described.pop(first))
                    for names, first, kind in PARAMETER.findall(docstring.value)
                    if first in described
                ]
