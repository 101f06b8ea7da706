"""Markdown tables, in the form that docs/benchmarks.md uses."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others, ""])


def milliseconds(seconds: float | None) -> str:
    """Formats a time in ms, with three significant digits for usual times. None gives a dash."""
    if seconds is None:
        return "-"
    decimals = 3 if seconds < 1e-3 else 2 if seconds < 1e-2 else 1 if seconds < 1e-1 else 0
    return f"{seconds * 1e3:,.{decimals}f}"
