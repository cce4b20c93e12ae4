"""Storage for the intermediate data of one run."""

import os
from contextlib import suppress
from typing import Any, Protocol

from msgspec import Struct

from runner.engine import serialization


class BlockRef(Struct, frozen=True):
    key: str
    size_bytes: int


class BlockStore(Protocol):
    """Stores picklable values. The store itself must be picklable."""

    @property
    def is_remote(self) -> bool:
        """Whether workers on other machines can use it."""

    def put_block(self, value: Any) -> BlockRef: ...

    def read_block(self, ref: BlockRef) -> Any: ...

    def delete_block(self, ref: BlockRef) -> None: ...


class LocalBlockStore(Struct, frozen=True):
    """Keeps each block in a file on the driver's machine."""

    directory: str

    is_remote = False

    def put_block(self, value: Any) -> BlockRef:
        os.makedirs(self.directory, mode=0o700, exist_ok=True)
        key = os.urandom(8).hex()
        with open(os.path.join(self.directory, key), "wb") as file:
            return BlockRef(key, serialization.write_object(value, file.write))

    def read_block(self, ref: BlockRef) -> Any:
        with open(os.path.join(self.directory, ref.key), "rb", buffering=0) as file:
            return serialization.read_object(file.readinto)

    def delete_block(self, ref: BlockRef) -> None:
        with suppress(FileNotFoundError):
            os.remove(os.path.join(self.directory, ref.key))
