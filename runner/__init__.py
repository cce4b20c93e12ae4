"""A YAML workflow runner for data preparation. The public names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import connectors  # noqa: F401 - It must be imported before pyarrow.

if TYPE_CHECKING:
    from connectors.errors import RunnerError
    from runner.api import Workflow, load, run
    from runner.errors import CheckFailed, LockHeld, WorkflowError
    from runner.runtime.report import Report

__version__ = "0.6.0"
__all__ = ["CheckFailed", "LockHeld", "Report", "RunnerError", "Workflow", "WorkflowError", "load", "run"]

_MODULE_BY_NAME = {
    **dict.fromkeys(("Workflow", "load", "run"), "runner.api"),
    **dict.fromkeys(("CheckFailed", "LockHeld", "RunnerError", "WorkflowError"), "runner.errors"),
    "Report": "runner.runtime.report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'runner' has no attribute '{name}'")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
