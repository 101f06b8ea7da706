"""Reads rounds.jsonl while a server may be appending to it."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from fedagg._track.errors import InputError
from fedagg._track.run_folder import parse_versioned


@dataclass(frozen=True)
class Prefix:
    """Identifies the first `size` bytes of a rounds.jsonl."""

    size: int = 0
    digest: str = hashlib.sha256().hexdigest()


class RecordReader:
    """Reads the records in order. It keeps the file open, and so notices if it is replaced."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._size = 0
        self._digest = hashlib.sha256()
        self._newlines = 0
        self._line_number = 0

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    @property
    def prefix(self) -> Prefix:
        """What has been read so far."""
        return Prefix(self._size, self._digest.hexdigest())

    @property
    def place(self) -> str:
        """The file and the line of the record that new_records gave last, for a message."""
        return f"{self._path}:{self._line_number}"

    def starts_with(self, prefix: Prefix) -> bool:
        digest = hashlib.sha256()
        if file := self._open_at(0):
            while block := file.read(min(prefix.size - file.tell(), 1 << 20)):
                digest.update(block)
        return digest.hexdigest() == prefix.digest

    def was_replaced(self) -> bool:
        """A resumed run replaces the file when it has to take records back."""
        if self._file is None:
            return False
        try:
            current = self._path.stat()
        except FileNotFoundError:
            return True
        opened = os.fstat(self._file.fileno())
        return not os.path.samestat(current, opened) or current.st_size < self._size

    def new_records(self) -> Iterator[dict[str, Any]]:
        """Gives the records that were added since the last call.

        If the last line has no newline and does not parse, the server is still writing it or died
        while writing it. That line is left for the next call.
        """
        for line in self._open_at(self._size) or ():
            self._line_number = self._newlines + 1
            try:
                record = parse_versioned(line) if line.strip() else None
            except ValueError as error:
                if not line.endswith(b"\n"):
                    return
                raise InputError(f"{self.place}: {error}") from error
            self._size += len(line)
            self._digest.update(line)
            self._newlines += line.endswith(b"\n")
            if record is not None:
                yield record

    def _open_at(self, offset: int) -> BinaryIO | None:
        """Returns None while there is no file."""
        if self._file is None:
            try:
                self._file = self._path.open("rb")
            except FileNotFoundError:
                return None
        self._file.seek(offset)
        return self._file
