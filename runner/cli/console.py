"""Terminal output. All of it is redacted, and its control characters are escaped."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import override

from connectors.errors import RunnerError
from connectors.redaction import redact

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Redact `text` and escape its control characters, so that data cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], redact(text))


def print_status(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


def print_output(text: str) -> None:
    print(escape_control_characters(text))


def print_error(error: RunnerError, *, verbose: bool) -> None:
    if verbose:
        import traceback

        print_status("".join(traceback.format_exception(error)))
    has_position = error.position or re.match(r"\S.*:\d+:\d+: ", str(error))
    print_status(str(error) if has_position else f"error: {error}")


def format_count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def format_table(rows: Sequence[Sequence[str]], right_aligned: Sequence[int] = ()) -> str:
    """Format `rows` as aligned columns. `right_aligned` contains column indices."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(width) if index in right_aligned else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def print_warning(message: str) -> None:
    print_status(f"warning: {message}")


class _LogHandler(logging.Handler):
    """Prints log records immediately, such as the warning that another database session blocks the run."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print_warning(record.getMessage())
        else:
            print_status(record.getMessage())


_logger = logging.getLogger("runner")
_logger.addHandler(_LogHandler())


@contextmanager
def print_log_records() -> Iterator[None]:
    """Print the engine's decisions within the block."""
    previous_level = _logger.level
    _logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _logger.setLevel(previous_level)
