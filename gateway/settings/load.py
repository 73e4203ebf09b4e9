"""Reads a TOML file and the environment into settings, or says in one line what is wrong with them."""

import difflib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

import tomli
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gateway.errors import OfframpError, UsageError
from gateway.settings.table import Table

ENVIRONMENT_PREFIX = "OFFRAMP_"

Settings = TypeVar("Settings", bound=Table)


def load_settings(path: Path, kind: type[Settings]) -> Settings:
    tables = read_toml(path)
    with errors_at(f"{path}: "):
        return validated(kind, overlaid(tables, environment(kind)), path.absolute().parent)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def environment(kind: type[Table]) -> dict[str, Any]:
    if not any(name.upper().startswith(ENVIRONMENT_PREFIX) for name in os.environ):
        return {}  # spares start-up the import
    from pydantic_settings import EnvSettingsSource, SettingsError

    try:
        kind.model_rebuild()
        return EnvSettingsSource(kind, env_prefix=ENVIRONMENT_PREFIX, env_nested_delimiter="__")()  # type: ignore[arg-type]
    except SettingsError as error:
        raise UsageError(f"{error}; in the environment, write a list as JSON") from None


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; any other value replaces the one below."""
    merged = dict(below)
    for key, value in above.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = overlaid(merged[key], value) if both_tables else value
    return merged


def validated(kind: type[Settings], tables: Mapping[str, Any], folder: Path) -> Settings:
    try:
        return kind.model_validate(tables, context={"folder": folder})
    except ValidationError as error:
        # A misspelt key also leaves a key missing, and the spelling is the cause.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UsageError(_explained(problem, kind)) from None


@contextmanager
def errors_at(place: str, kind: type[OfframpError] = OfframpError) -> Iterator[None]:
    """Reports a failure inside it as a wrong setting at `place`, such as "gateway.toml: " or "pipelines.door."."""
    try:
        yield
    except kind as error:
        raise UsageError(f"{place}{error}") from None


def _explained(problem: ErrorDetails, kind: type[BaseModel]) -> str:
    """Never quotes the value, which could be a secret."""
    keys, known = _walk(problem["loc"], kind)
    key = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(keys[-1].lower(), known, n=1)
        advice = f'did you mean "{close[0]}"?' if close else f"the settings there are {', '.join(known)}"
        return f"{key} is not a setting; {advice}"
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key} must be a table, such as [{key}]"
    text = problem["msg"].removeprefix("Value error, ").replace("Input should", "must").replace("valid tuple", "list")
    return f"{key} {text}" if text[0].islower() else f"{key}: {text}"


def _walk(location: tuple[int | str, ...], annotation: Any) -> tuple[list[str], list[str]]:
    """The keys in an error's location, without pydantic's names for types, and the settings beside the last."""
    keys: list[str] = []
    known: list[str] = []
    for part in map(str, location):
        options = (annotation, *get_args(annotation))
        mapping = next((option for option in options if getattr(option, "__origin__", None) is dict), None)
        table = next((option for option in options if hasattr(option, "model_fields")), None)
        if mapping:
            annotation = get_args(mapping)[1]
        elif table and part != "[key]":
            known = list(table.model_fields)
            annotation = table.model_fields[part].annotation if part in known else None
        else:
            break
        keys.append(part)
    return keys, known
