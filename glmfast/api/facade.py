"""What the classes that users hold have in common: each shows one frozen record."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, Self, TypeVar, cast

Record = TypeVar("Record")
Value = TypeVar("Value")
Call = TypeVar("Call", bound=Callable[..., Any])


class Facade(Generic[Record]):
    """An immutable object, whose methods hand its `record` to the functions that do the work."""

    record: Record

    def __init__(self, record: Record) -> None:
        object.__setattr__(self, "record", record)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable; make a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Shown(Generic[Value]):
    """A property of a facade that is its record's attribute of the same name."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, facade: Facade[Any] | None, owner: type | None = None) -> Value:
        return self if facade is None else getattr(facade.record, self.name)  # type: ignore[return-value]


def for_one_predictor(method: Call) -> Call:
    """Mark a method that assumes one linear predictor. A model with several gives its own answer, or says why not."""

    @wraps(method)
    def dispatch(facade: Facade[Any], *args: Any, **options: Any) -> Any:
        if not facade.record.family.several:
            return method(facade, *args, **options)
        from glmfast.several.results import answer

        return answer(method, facade.record, args, options)

    return cast(Call, dispatch)
