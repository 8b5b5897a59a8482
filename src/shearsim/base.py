"""What every package shares: the errors, the frozen model and its number types."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)


class ShearsimError(Exception):
    """A fault that the user can mend. The command line prints it without a traceback."""


class InputError(ShearsimError, ValueError):
    """A recipe, table or argument that cannot be used."""


class AccuracyError(ShearsimError):
    """The solver cannot reach the accuracy that was asked for."""


class StoreError(ShearsimError):
    """A store that is absent, foreign, unfinished or damaged."""


class RunError(ShearsimError):
    """A training run that is absent, unfinished or damaged, or that cannot go on."""


@contextmanager
def named(before: str = "", after: str = "") -> Iterator[None]:
    """Say where the fault lies, on each line of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        lines = (before + line + after for line in str(error).splitlines())
        raise InputError("\n".join(lines)) from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    """With its keys and its words in lower case. A `file` is a path from the TOML's folder."""
    try:
        fields = _tidied(tomllib.loads(read_text(path)), path)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}") from None
    if not fields:
        raise InputError("the file is empty")
    return fields


def _tidied(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_tidied(item, path) for item in value]
    if not isinstance(value, dict):
        return value.strip().lower() if isinstance(value, str) else value
    lowered: dict[str, Any] = {}
    for key, item in value.items():
        if key.lower() in lowered:
            raise InputError(f"{key.lower()} is given twice")
        is_path = key.lower() == "file" and isinstance(item, str)
        lowered[key.lower()] = (
            path.parent / Path(item).expanduser() if is_path else _tidied(item, path)
        )
    return lowered


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number")
    return value


def _positive(value: float) -> float:
    if value <= 0:
        raise ValueError(f"{value:g} is not positive")
    return value


def _not_negative(value: float) -> float:
    if value < 0:
        raise ValueError(f"{value:g} is negative")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Positive = Annotated[Number, AfterValidator(_positive)]
NotNegative = Annotated[Number, AfterValidator(_not_negative)]
Count = Annotated[int, BeforeValidator(_not_boolean), AfterValidator(_positive)]


def off(default: Any) -> Any:
    """The default of a key that a dump leaves out until it is used.

    A store's identity is a digest of its recipe's dump, which further keys must not change.
    """
    return Field(default=default, exclude_if=lambda value: value == default)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    choices = list(choices)
    near = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from {', '.join(choices)}"


class Model(BaseModel):
    """A frozen, validated record. Bad values raise `InputError`, which names the field."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(_describe(error)) from None

    # Pydantic then builds nested models itself, so that a fault keeps its whole dotted name.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: Any) -> Any:
        for key in fields if isinstance(fields, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key}; {suggestion(key, cls.model_fields)}")
        return fields

    def replace(self, **changes: Any) -> Self:
        """A validated copy. A dict changes only the named fields of a nested model."""
        return type(self)(**merge(self.model_dump(), changes))

    def differences(self, other: Self) -> list[str]:
        """Each field in which `other` differs, as "name is its value, not this one's"."""
        found = []
        for name in type(self).model_fields:
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, Model) and isinstance(theirs, Model):
                found += [f"{name}.{change}" for change in ours.differences(theirs)]
            elif ours != theirs:
                found.append(f"{name} is {theirs!s:.100}, not {ours!s:.100}")
        return found


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if nested else value
    return merged


def _describe(error: ValidationError) -> str:
    lines = []
    for fault in error.errors():
        if fault["type"] == "value_error":
            text = str(fault["ctx"]["error"])
        elif fault["type"] == "missing":
            text = "is required"
        else:
            text = f"{fault['msg'].removeprefix('Input ')}, not {fault['input']!r:.60}"
        name = ".".join(part for part in fault["loc"] if isinstance(part, str))
        lines.append(f"{name}: {text}" if name else text)
    return "\n".join(dict.fromkeys(lines))
