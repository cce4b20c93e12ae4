"""Imports, validates and instantiates user-defined functions, in the driver or in a worker."""

import importlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable
from hashlib import sha256
from types import ModuleType
from typing import Any

from msgspec import Struct

import runner
from connectors.errors import RunnerError, suggest_name
from runner.engine.workers.edited_modules import USER_MODULE_PREFIX, EditedModuleTracker

_INTERNAL_FRAME_PREFIXES = (os.path.dirname(runner.__file__) + os.sep, "<frozen", os.path.dirname(importlib.__file__))


class FunctionReference(Struct, frozen=True):
    """A serializable reference to a user's function or callable class."""

    directory: str
    module: str
    """A file in `directory` if it ends in `.py`, and otherwise a module name."""
    name: str
    token: str
    """Unique to one action of one run, so that a cached instance is never reused by another."""

    @staticmethod
    def from_string(text: str, directory: str) -> FunctionReference:
        """Parse `file.py:name` or `package.module:name`, relative to `directory`."""
        module, _, name = text.rpartition(":")
        if not module or not re.fullmatch(r"[\w.]+", name):
            raise RunnerError(f'"{text}" does not name a function. Write file.py:name or package.module:name.')
        if module.endswith(".py"):
            directory, module = os.path.split(os.path.normpath(os.path.join(directory, module)))
        return FunctionReference(directory, module, name, token=os.urandom(8).hex())

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def resolve_attribute(self) -> Any:
        """Import the module and return the object that `name` refers to."""
        target: Any = MODULE_LOADER.import_module(self.directory, self.module)
        for attribute in self.name.split("."):
            if not hasattr(target, attribute):
                public_names = [name for name in dir(target) if not name.startswith("_")]
                raise RunnerError(f'{self.module} has no "{self.name}".{suggest_name(attribute, public_names)}')
            target = getattr(target, attribute)
        return target

    def validate_signature(self) -> None:
        """Raise `RunnerError` unless this is a function of one argument, or a callable class without arguments."""
        target = self.resolve_attribute()
        is_class = inspect.isclass(target)
        call_method = _find_call_method(target if is_class else type(target))
        if call_method is None:
            raise RunnerError(f"{self} cannot be called. Name a function, or a class with a __call__ method.")
        if _is_async(target) or _is_async(call_method):
            raise RunnerError(f"{self} is async. Write a synchronous function, which may call asyncio.run().")
        try:
            signature = inspect.signature(target)
        except TypeError, ValueError:  # Some built-in callables have no signature.
            return
        arguments = () if is_class else (None,)
        try:
            signature.bind(*arguments)
        except TypeError:
            requirement = "have a constructor with no arguments" if is_class else "take one argument"
            raise RunnerError(f"{self} must {requirement}, but takes {signature}.") from None

    def load_callable(self, *, reuse_instance: bool) -> Callable[[Any], Any]:
        """Return the function, or an instance of the class: one per process if `reuse_instance` is set."""
        instances = MODULE_LOADER.instances
        if self not in instances or not reuse_instance:
            target = self.resolve_attribute()
            try:
                instances[self] = target() if inspect.isclass(target) else target
            except (Exception, SystemExit) as error:
                raise create_user_code_error(f"instantiating {self}", error) from None
        function: Callable[[Any], Any] = instances[self]
        return function

    def release_instance(self) -> None:
        MODULE_LOADER.instances.pop(self, None)


class ModuleLoader:
    """Imports user modules. It holds all state of user code, and is the only writer of `sys.path`."""

    def __init__(self) -> None:
        self.shipped_directories: dict[str, str] = {}
        """For each code directory that this machine lacks, the path of its local copy."""
        self.instances: dict[FunctionReference, Any] = {}
        self._directories: list[str] = []
        """The code directories on `sys.path`, with the most recently used one last."""
        self._edit_tracker = EditedModuleTracker()

    def import_module(self, directory: str, module: str) -> ModuleType:
        """Import `module`, which is a module name or a `.py` file in `directory`."""
        directory = self.shipped_directories.get(directory, directory)
        self._use_directory(directory)
        path = os.path.join(directory, module)
        is_file = module.endswith(".py")
        if is_file and not os.path.isfile(path):
            filenames = os.listdir(directory) if os.path.isdir(directory) else []
            python_filenames = [filename for filename in filenames if filename.endswith(".py")]
            raise RunnerError(f"there is no file {path}.{suggest_name(module, python_filenames)}")
        try:
            return _import_file(path) if is_file else importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise create_user_code_error(f"importing {module}", error) from None

    def get_base_sys_path(self) -> list[str]:
        """Return `sys.path` without the code directories."""
        return [entry for entry in sys.path if entry not in self._directories]

    def unload_edited_modules(self) -> None:
        self._edit_tracker.unload_edited_modules(self._directories)

    def _use_directory(self, directory: str) -> None:
        """Give the modules in `directory` precedence over those in the code directories of other workflows."""
        if self._directories[-1:] == [directory]:
            return
        other_directories = [entry for entry in self._directories if entry != directory]
        _unload_shadowed_modules(directory, other_directories)
        self._directories = [*other_directories, directory]
        # Insert after the standard library, so that a user's select.py or random.py does not shadow it.
        base_path = self.get_base_sys_path()
        site_indices = (index for index, entry in enumerate(base_path) if entry.endswith("-packages"))
        insert_index = next(site_indices, len(base_path))
        sys.path[:] = [*base_path[:insert_index], *reversed(self._directories), *base_path[insert_index:]]
        importlib.invalidate_caches()


MODULE_LOADER = ModuleLoader()
"""There is one loader per process, as there is one `sys.modules`."""


def refresh_user_code() -> None:
    """Make the next run import edited user modules again."""
    MODULE_LOADER.unload_edited_modules()


def create_user_code_error(operation: str, error: BaseException, location: str = "") -> RunnerError:
    """Return an error for a failed `operation`, with the traceback of `error` reduced to the user's frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_INTERNAL_FRAME_PREFIXES)]
    return RunnerError(f"{operation} failed:\n{''.join(report.format()).rstrip()}", location=location)


def _find_call_method(class_: type) -> Any:
    """Return the `__call__` method of the instances of `class_`, or None. `getattr` would find the metaclass's."""
    return next((vars(base)["__call__"] for base in class_.__mro__ if "__call__" in vars(base)), None)


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _unload_shadowed_modules(directory: str, other_directories: list[str]) -> None:
    """Remove the modules from `sys.modules` that came from `other_directories` and also exist in `directory`."""
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        module_path = getattr(module, "__dict__", {}).get("__file__") or ""
        if not any(module_path.startswith(os.path.join(entry, package)) for entry in other_directories):
            continue
        if any(os.path.exists(os.path.join(directory, package + extension)) for extension in ("", ".py")):
            del sys.modules[name]


def _import_file(path: str) -> ModuleType:
    """Import the file at `path` under a name derived from its path and content, so that an edit takes effect."""
    with open(path, "rb") as file:
        source = file.read()
    name = USER_MODULE_PREFIX + sha256(path.encode() + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
