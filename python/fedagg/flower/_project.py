"""Reads a Flower app from its folder, or from the .fab file that `flwr build` makes."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from fedagg.flower._agent.server_app import load_object
from fedagg.flower._toml import parse_toml

_MAX_UNPACKED_BYTES = 64 << 20

Config = dict[str, Any]

# For each package of an app, the checksums that its files had when this process imported it.
_imported: WeakKeyDictionary[ModuleType, dict[str, str | None]] = WeakKeyDictionary()


def flatten(table: Mapping[str, Any], prefix: str = "") -> Config:
    """Joins the keys of nested tables with dots, as Flower does."""
    flat: Config = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def _unpack(fab: Path) -> Path:
    folder = tempfile.mkdtemp(prefix="fedagg-app-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with zipfile.ZipFile(fab) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise ValueError("its files are over the limit of 64 MiB")
        archive.extractall(folder)
    return Path(folder)


class Project:
    """Raises ValueError if the path is not a Flower app."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._checksums: dict[str, str | None] = {}
        try:
            self._folder = _unpack(Path(path)) if Path(path).is_file() else Path(path).resolve()
            toml = parse_toml((self._folder / "pyproject.toml").read_text("utf-8-sig"))
            app, project = toml["tool"]["flwr"]["app"], toml["project"]
            self.id = f"{app['publisher']}/{project['name']} {project['version']}"
            self._references = {key: app["components"][key] for key in ("serverapp", "clientapp")}
            self.run_config = flatten(app.get("config", {}))
        except KeyError as error:
            raise ValueError(f"the pyproject.toml of {path} has no {error}") from None
        except (OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a Flower app's folder or .fab: {error}") from None

    def files_unlike(self, settings: Mapping[str, Any]) -> list[str]:
        """Names the files that differ from those of the server that sent these settings."""
        theirs = {line[9:]: line[:8] for line in settings["sources"].splitlines()}
        files = [name for name in theirs if self._checksum(name) != theirs[name]]
        if any(settings[key] != reference for key, reference in self._references.items()):
            files.append("pyproject.toml")
        return files

    def has_same_server_app(self, settings: Mapping[str, Any]) -> bool:
        """Compares only the ServerApp's own module, and not the modules that it imports."""
        if settings["serverapp"] != self._references["serverapp"]:
            return False
        stem = self._module("serverapp").replace(".", "/")
        return not {f"{stem}.py", f"{stem}/__init__.py"} & set(self.files_unlike(settings))

    def load(self, component: str) -> Any:
        """Imports the "serverapp" or the "clientapp"."""
        if str(self._folder) not in sys.path:
            sys.path.insert(0, str(self._folder))
        package = self._package(component)
        checksums = self._checksums_of(package)
        loaded = load_object(self._references[component])
        self._checksums |= _imported.setdefault(sys.modules[package], checksums)
        return loaded

    def check_import_is_current(self, component: str) -> None:
        """Raises ValueError if `load` would return older code, as after an edit in a notebook."""
        package = self._package(component)
        now = self._checksums_of(package)
        if package in sys.modules and _imported.get(sys.modules[package], now) != now:
            raise ValueError(f"this process has imported other code as {package}: restart Python")

    def host_script(self) -> str | None:
        """The path of the running script in the app's folder, unless the app imports it."""
        script = getattr(sys.modules["__main__"], "__file__", None)
        if script is None or not (path := Path(script).resolve()).is_relative_to(self._folder):
            return None
        name = path.relative_to(self._folder)
        module = ".".join(name.with_suffix("").parts)
        is_imported = module in sys.modules or module == self._module("clientapp")
        return None if is_imported and module != "__main__" else name.as_posix()

    def _module(self, component: str) -> str:
        return str(self._references[component]).partition(":")[0]

    def _package(self, component: str) -> str:
        return self._module(component).partition(".")[0]

    def _checksums_of(self, package: str) -> dict[str, str | None]:
        paths = (*self._folder.glob("*.py"), *self._folder.glob(f"{package}/**/*.py"))
        names = (path.relative_to(self._folder).as_posix() for path in paths)
        return {name: self._checksum(name) for name in names}

    def _checksum(self, name: str) -> str | None:
        """Reads each file only once, because a later edit does not change the imported code."""
        if name not in self._checksums:
            path = Path(os.path.normpath(self._folder / name))
            # The name may come from the server, which must learn nothing about other files.
            if not (path.is_relative_to(self._folder) and path.suffix == ".py" and path.is_file()):
                return None
            source = path.read_bytes().replace(b"\r", b"")
            self._checksums[name] = hashlib.sha256(source).hexdigest()[:8]
        return self._checksums[name]
