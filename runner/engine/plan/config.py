"""The resources and options of one execution."""

from msgspec import Struct

from connectors.limits import PartitioningConfig
from runner.engine.spill.block_store import BlockStore, LocalBlockStore


class ExecutionConfig(Struct, frozen=True):
    temp_directory: str
    partitioning: PartitioningConfig
    memory_limit: int
    """The bytes that a blocking operator may hold before it spills."""
    worker_count: int
    uses_workers: bool = True
    """False runs every stage in the calling thread."""
    is_distributed: bool = False
    """Whether workers may be on other machines by default."""
    disabled_rules: frozenset[str] = frozenset()

    @property
    def block_store(self) -> BlockStore:
        return LocalBlockStore(self.temp_directory)
