"""What all tables of settings share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from gateway.errors import UsageError


class Table(BaseModel):
    """A table of settings. Each one has a row in docs/settings.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _is_no_switch_for_a_number(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """pydantic reads `true` as 1, so `audit = true` would send every sample to the cloud."""
        setting = validate(value)
        if isinstance(value, bool) and not isinstance(setting, bool):
            raise ValueError("must be a number, not true or false")
        return setting


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("must be a path")
    return folder / os.path.expanduser(path)  # noqa: PTH111  (pathlib's raises where there is no such home)


LocalPath = Annotated[Path, AfterValidator(beside_the_file)]


def _or_its_credential(path: Path) -> Path:
    """A service cannot read a secret that only root may; systemd hands it a copy under the same name."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if folder and not os.access(path, os.R_OK) and Path(folder, path.name).exists():
        return Path(folder, path.name)
    return path


SecretPath = Annotated[LocalPath, AfterValidator(_or_its_credential)]


def read_secret(key: str, path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UsageError(f"{key}: {path}: {cause}") from None


def is_a_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError("must be a name of up to 64 letters, digits, dots, dashes and underscores")
    return name


Name = Annotated[str, AfterValidator(is_a_name)]  # safe as a topic level, a file name or a client id


def _is_a_root(root: str) -> str:
    if not all(root.split("/")) or set(root) & set("+#\0") or root.startswith("$"):
        raise ValueError('must be a topic with no wildcard or empty level, such as "offramp"')
    return root


Root = Annotated[str, AfterValidator(_is_a_root)]  # the first levels of topics

Item = TypeVar("Item")
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
