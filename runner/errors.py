"""The errors that end a run with an exit code of their own."""

from collections.abc import Sequence

from connectors.errors import RunnerError


class WorkflowError(RunnerError):
    """The workflow or the way it was called is wrong. `problems` has every mistake that was found."""

    exit_code = 2

    def __init__(self, problems: Sequence[RunnerError]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    def __reduce__(self) -> tuple[object, ...]:
        return WorkflowError, (self.problems,)


class CheckFailed(RunnerError):
    exit_code = 3


class LockHeld(RunnerError):
    exit_code = 75
