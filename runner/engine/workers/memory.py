"""Tuning of the allocator, the garbage collector and process exit.

Nothing here changes a result. The command imports this module at start-up, so it imports Arrow lazily.

| function                   | called                                     | saves                          |
|----------------------------|--------------------------------------------|--------------------------------|
| `configure_process`        | when the command starts                    | import time and peak memory    |
| `raise_mmap_threshold`     | when a worker starts                       | page faults                    |
| `freeze_inherited_objects` | in a forked worker                         | copy-on-write page copies      |
| `release_unused_memory`    | before a fork, and after large allocations | resident memory                |
| `exit_process`             | when the command ends                      | the interpreter's finalization |
"""

import gc
import os
import sys
from typing import NoReturn

from connectors.limits import MIB
from runner.engine.workers.stdio import flush_stdio

_MODULES_WITH_EXIT_HANDLERS = ("ray", "runner.engine.workers.udf_loader")
"""Ray registers `atexit` handlers, and any user code may."""


def configure_process() -> None:
    """Tune the garbage collector and select Arrow's allocator. Call it before Arrow is imported."""
    gc.set_threshold(200_000)  # Start-up allocates nearly this many objects, and produces no garbage.
    if sys.platform == "linux":  # glibc's allocator is as fast as Arrow's default, and uses a quarter less memory.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def raise_mmap_threshold() -> None:
    """Make glibc reuse heap memory for allocations of up to 30 MiB, instead of calling `mmap` for each.

    glibc raises its dynamic mmap threshold to the size of the largest mapped block that has been freed.
    """
    bytes(30 * MIB)


def freeze_inherited_objects() -> None:
    """Exclude all existing objects from garbage collection, which would write to pages shared with the parent."""
    gc.freeze()


def release_unused_memory() -> None:
    """Return the free pages of Arrow's memory pool to the operating system."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


def exit_process(request: SystemExit) -> NoReturn:
    """Exit with the code of `request`. All files and connections must be closed already.

    The interpreter's finalization takes a tenth of a short run, so it is skipped unless exit handlers may need it.
    """
    has_exit_handlers = any(name in sys.modules for name in _MODULES_WITH_EXIT_HANDLERS)
    if has_exit_handlers or not isinstance(request.code, int):
        gc.freeze()  # Skips the final garbage collection.
        raise request
    flush_stdio()
    os._exit(request.code)
