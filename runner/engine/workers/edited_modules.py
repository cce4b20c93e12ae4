"""Unloads user modules that were edited after their import, so that the next run in this process imports them again."""

import importlib.util
import linecache
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

USER_MODULE_PREFIX = "_runner_user_"
_EXCLUDED_PACKAGES = ("runner", "connectors", "__main__", "__mp_main__")


class EditedModuleTracker:
    def __init__(self) -> None:
        self._import_times_ns: dict[str, int] = {}
        """For each module, the time of the last scan before its import."""
        self._last_scan_time_ns: int | None = None

    def unload_edited_modules(self, code_directories: Sequence[str]) -> None:
        """Remove the edited user modules from `sys.modules`.

        Any module in `code_directories` may have imported names from an edited one, so those are removed with it.
        """
        scan_time_ns = time.time_ns()
        previous_scan_time_ns = self._last_scan_time_ns or scan_time_ns
        self._last_scan_time_ns = scan_time_ns
        module_paths = _find_user_modules()
        for name in module_paths:
            self._import_times_ns.setdefault(name, previous_scan_time_ns)
        edited_names = [name for name, path in module_paths.items() if _is_edited(path, self._import_times_ns[name])]
        if not edited_names:
            return
        edited_packages = {name.partition(".")[0] for name in edited_names}
        directory_prefixes = tuple(os.path.join(directory, "") for directory in code_directories)
        for name, path in module_paths.items():
            is_workflow_code = name.startswith(USER_MODULE_PREFIX) or path.startswith(directory_prefixes)
            if is_workflow_code or name.partition(".")[0] in edited_packages:
                del sys.modules[name], self._import_times_ns[name]
        for name in edited_names:
            with suppress(OSError):  # A .pyc file is valid for any source with the same size and mtime in seconds.
                os.remove(importlib.util.cache_from_source(module_paths[name]))
        importlib.invalidate_caches()
        linecache.checkcache()


def _find_user_modules() -> dict[str, str]:
    """Return the source path of each imported module that is neither installed nor part of the runner."""
    standard_library = os.path.dirname(os.__file__)
    paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: path
        for name, path in paths.items()
        if isinstance(path, str)
        and path.endswith(".py")
        and not (path.startswith(standard_library) or "-packages" + os.sep in path)
        and name.partition(".")[0] not in _EXCLUDED_PACKAGES
    }


def _is_edited(path: str, import_time_ns: int) -> bool:
    try:
        return os.stat(path).st_ctime_ns > import_time_ns
    except OSError:
        return False
