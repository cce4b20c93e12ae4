"""What is known about a plan node before it runs."""

from collections.abc import Iterable

from msgspec import Struct


class PlanProperties(Struct, frozen=True):
    """Facts that hold for every batch of a node. The defaults describe a table with a fixed, typed schema."""

    is_typed: bool = True
    """Every column has its final type."""
    has_text_columns: bool = False
    """Some columns may hold untyped text, as read from CSV."""
    has_fixed_columns: bool = True
    """Every batch has the same columns."""
    pinned_columns: frozenset[str] = frozenset()
    """Columns that have their final type although others do not."""
    has_fixed_encodings: bool = False
    """Each column has the same encoding and Arrow type in every batch, even if it is untyped."""
    column_names: tuple[str, ...] = ()
    """The columns that are known before the run, or none. An operator may have dropped some, or added others."""

    @property
    def has_stable_types(self) -> bool:
        return self.is_typed or self.has_fixed_encodings


class ResourceRequest(Struct, frozen=True):
    """The workers that a user's function asks for."""

    backend: str | None = None
    worker_count: int | None = None
    cpus: float | None = None
    gpus: float = 0
    memory_bytes: int = 0
    is_stateful: bool = False
    code_paths: tuple[str, ...] = ()
    """The directories that workers on other machines need."""
    action: str = ""
    needs_dedicated_workers: bool = False


def merge_resource_requests(requests: Iterable[ResourceRequest | None]) -> ResourceRequest | None:
    """Return one request for functions that share their workers, or None if there is no function."""
    present = [request for request in requests if request]
    if len(present) < 2:
        return present[0] if present else None
    return ResourceRequest(
        is_stateful=any(request.is_stateful for request in present),
        code_paths=tuple(dict.fromkeys(path for request in present for path in request.code_paths)),
        action=present[0].action,
    )
