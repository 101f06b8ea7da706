"""Reads TOML. Python 3.10 has no tomllib, and needs the package tomli instead."""

import sys
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError if the text is not TOML."""
    table: dict[str, Any] = tomllib.loads(text)
    return table
