"""What a simulation shows: a progress bar, and its warnings."""

import logging
import re
import sys
from collections import Counter
from typing import Any

from fedagg._log import ServerLog

# Thousands of clients often have the same problem. Warnings that differ only in their numbers are
# shown this often, and then counted.
_MAX_SIMILAR_WARNINGS = 3


class Progress:
    def __init__(self, rounds: int | None, log_format: str | None, is_shown: bool) -> None:
        from tqdm import tqdm

        self._options: dict[str, Any] = {"total": rounds, "unit": "round", "disable": not is_shown}
        self._bar: Any = None
        self._log = ServerLog(
            log_format, logging.WARNING, lambda line: tqdm.write(line, sys.stderr)
        )
        self._similar: Counter[str] = Counter()

    def start(self, rounds_done: int) -> None:
        from tqdm import tqdm

        self._bar = tqdm(initial=rounds_done, dynamic_ncols=True, **self._options)

    def show_round(self, rounds_done: int, figures: str) -> None:
        if self._bar is None or self._bar.disable:
            return
        if figures:
            self._bar.set_postfix_str(figures.strip(), refresh=False)
        self._bar.update(rounds_done - self._bar.n)

    def log(self, level: int, message: str) -> None:
        # Most simulations evaluate on the server, and their clients have no `evaluate`.
        if message.endswith("evaluate is not implemented"):
            level = logging.INFO
        if level == logging.WARNING:
            self._similar[pattern := re.sub(r"\d+", "N", message)] += 1
            if self._similar[pattern] > _MAX_SIMILAR_WARNINGS:
                return
        self._log.emit(level, message)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        for pattern, count in self._similar.items():
            if count > _MAX_SIMILAR_WARNINGS:
                more = count - _MAX_SIMILAR_WARNINGS
                self._log.emit(logging.WARNING, f"{more} more of the kind: {pattern}")
