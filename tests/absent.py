"""Takes the name of a library that cannot be installed, and skips each test that calls it. See variant.sh."""

import pytest


class _Skips(type):
    def __call__(cls, *arguments, **keywords):
        pytest.skip(f"needs {__name__}", allow_module_level=True)


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _Skips(name, (), {})  # a class, since libraries ask whether a value is an instance of it
