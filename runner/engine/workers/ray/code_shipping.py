"""Copies the user's Python files to Ray nodes that lack them."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from connectors.errors import RunnerError
from connectors.limits import MIB
from runner.engine.workers.udf_loader import MODULE_LOADER

_MAX_CODE_BYTES = 50 * MIB

type CodeBundle = dict[str, dict[str, bytes]]
"""For each code directory of the driver, the content of its Python files by relative path."""


def collect_code(directories: Iterable[str]) -> CodeBundle:
    """Read only the Python files in `directories`, so that no data or secret leaves this machine by accident."""
    return {directory: _read_python_files(directory) for directory in directories}


def install_code(bundle: CodeBundle) -> None:
    """Write each directory of `bundle` to a temporary directory, unless this machine has identical files."""
    for directory, sources in bundle.items():
        local_directory = MODULE_LOADER.shipped_directories.get(directory, directory)
        if all(_has_content(Path(local_directory, name), source) for name, source in sources.items()):
            continue
        temp_directory = tempfile.mkdtemp(prefix="runner-code-")
        atexit.register(shutil.rmtree, temp_directory, ignore_errors=True)
        MODULE_LOADER.shipped_directories[directory] = temp_directory
        for name, source in sources.items():
            path = Path(temp_directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)


def _read_python_files(directory: str) -> dict[str, bytes]:
    sources = {}
    total_bytes = 0
    for parent, subdirectories, filenames in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if _is_package_directory(Path(parent, name))]
        for path in (Path(parent, filename) for filename in filenames if filename.endswith(".py")):
            sources[str(path.relative_to(directory))] = source = path.read_bytes()
            total_bytes += len(source)
            if total_bytes > _MAX_CODE_BYTES:
                raise RunnerError(
                    f"the Python files in {directory} exceed the limit of {_MAX_CODE_BYTES // MIB} MiB for code that "
                    "is sent to Ray workers. Move the function to a separate directory."
                )
    return sources


def _is_package_directory(path: Path) -> bool:
    """Return whether `path` has an importable name and is not a virtual environment."""
    return path.name.isidentifier() and not os.path.exists(path / "pyvenv.cfg")


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
