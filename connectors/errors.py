"""The errors that users see. Each has a place, a cause and a fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from connectors.redaction import redact

type ConfigPath = tuple[str | int, ...]

_MAX_REDACTED_LENGTH = 1 << 14


class RunnerError(Exception):
    """A run failed. `str()` gives the line that the command prints, without credentials."""

    exit_code = 1

    def __init__(self, message: str, *, location: str = "", config_path: ConfigPath = ()) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        """Where in the data: a file and line, or a table and key."""
        self.config_path = config_path
        """The setting at fault, as a path under the action's `config`."""
        self.action = ""
        self.position = ""
        """Where in the workflow: file, line and column."""

    def __str__(self) -> str:
        action = self.action and f'action "{self.action}"'
        return redact(": ".join(filter(None, (self.position, action, self.location, self.message))))


class InvalidValueError(RunnerError):
    """Some row holds a value that cannot be carried. Whoever has the batch finds the row."""

    column: str | None = None

    def with_location(self, location: str) -> RunnerError:
        column = "" if self.column is None else f'column "{self.column}": '
        return RunnerError(column + self.message, location=location, config_path=self.config_path)


class BatchTooLargeError(RunnerError):
    """Processing the batch at once would use too much memory. The engine retries with each half."""


def suggest_name(name: str, available_names: Iterable[str], *, lists_names: bool = True) -> str:
    """A sentence to append to a message: the nearest known name, or else the first few."""
    from difflib import get_close_matches

    names = list(dict.fromkeys(available_names))
    folded = {candidate.casefold(): candidate for candidate in reversed(names)}
    longer = [candidate for candidate in folded if candidate.startswith(name.casefold() + "_")]
    if nearest := get_close_matches(name.casefold(), folded, n=1) or longer:
        return f' Did you mean "{folded[nearest[0]]}"?'
    if not names or not lists_names:
        return ""
    return f" Choose from: {', '.join(names[:16])}{', ...' if len(names) > 16 else ''}."


def truncate_value(value: object) -> str:
    """A value as a message shows it: on one line, and short."""
    text = redact(str(value)[:_MAX_REDACTED_LENGTH]).replace("\n", "\\n").replace("\r", "\\r")
    text = text if len(text) <= 80 else text[:77] + "..."
    return f'"{text}"' if isinstance(value, str) else text


def summarize_error(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise RunnerError(
            f'{purpose} needs the "{extra}" extra. In the runner\'s folder, run: pip install ".[{extra}]"'
        ) from None


@contextmanager
def attribute_errors(action: str) -> Iterator[None]:
    """Name `action` in any error that has no action yet, and convert other exceptions to `RunnerError`."""
    try:
        yield
    except RunnerError as error:
        error.action = error.action or action
        raise
    except Exception as cause:
        if isinstance(cause, OSError) and cause.errno:
            failure = RunnerError(
                f"{summarize_error(cause)}. If the disk for temporary files is full, set TMPDIR to another."
            )
        else:
            failure = RunnerError(
                f"unexpected {type(cause).__name__}: {summarize_error(cause)}. Run with -v to see where."
            )
        failure.action = action
        raise failure from cause
