"""An output without a destination."""

from typing import Any

from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.interfaces import Output


class NullOutput(Output, Struct, frozen=True, dict=True):
    """Discards its rows. It makes a node run, for its errors and its row count."""

    columns: Projection = Projection()
    """The columns to decode."""

    is_remote = supports_distributed_writes = True

    @property
    def projection(self) -> Projection:
        return self.columns

    def prepare_batch(self, batch: Batch) -> Any:
        return None

    def encode_batches(self, prepared: list[Any]) -> Any:
        return None

    def open_writer(self) -> PayloadCollector:
        return PayloadCollector([])


class PayloadCollector(Struct, frozen=True):
    """A writer whose result is the list of its payloads."""

    payloads: list[Any]

    def write(self, payload: Any) -> None:
        if payload is not None:
            self.payloads.append(payload)

    def close(self) -> list[Any]:
        return self.payloads
