"""The entry point of the command. It tunes the process before the commands and their libraries are imported."""

import io
import signal
import sys
from typing import NoReturn

from runner.engine.workers.memory import configure_process, exit_process


class TerminatedBySignal(KeyboardInterrupt):
    exit_code = 143


def _handle_sigterm(signal_number: int, frame: object) -> NoReturn:
    raise TerminatedBySignal


def main() -> None:
    configure_process()
    signal.signal(signal.SIGTERM, _handle_sigterm)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    from runner.cli.main import cli

    try:
        cli(prog_name="runner")
    except SystemExit as exit_request:
        exit_process(exit_request)


if __name__ == "__main__":
    main()
