"""How to pace."""

import atexit
import json
from typing import Literal, TypedDict

from . import _native

atexit.register(_native.close)


class Settings(TypedDict, total=False):
    """Each is written as the command's flag of that name is. None is needed."""

    limits: list[str]
    concurrency: int
    profile: str
    reserve: str
    max_wait: str
    idempotent: bool
    quota: str
    priority: Literal["high", "normal", "low"]
    slots: int
    store: str
    require_store: bool


def checked(settings: Settings) -> str:
    """The settings as the native code takes them. Equal ones share a pacer."""
    if unknown := settings.keys() - Settings.__annotations__.keys():
        known = ", ".join(Settings.__annotations__)
        raise TypeError(f"{min(unknown)} is not one of Paceline's settings: {known}")
    text = json.dumps(settings, sort_keys=True)
    try:
        _native.check(text)
    except ValueError as error:
        # The column is within our JSON, so it is turned into the name of the setting there.
        cause, _, column = str(error).partition(" at line 1 column ")
        names = [it for it in sorted(settings) if f'"{it}":' in text[: int(column or 0)]]
        raise ValueError(": ".join([*names[-1:], cause])) from None
    return text
