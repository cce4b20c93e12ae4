"""Escape sequences, such as those of MySQL's OUTFILE.

Each sequence is first replaced by a mask: two bytes that UTF-8 never contains. Masked text has the same offsets, and
can be split and parsed as CSV without escapes. An unknown sequence stays as it is written.
"""

from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.types import arrays

_MASK_PREFIX = b"\xff"
_CONTROL_CHARACTERS = {
    b"0": b"\0",
    b"b": b"\b",
    b"f": b"\f",
    b"n": b"\n",
    b"r": b"\r",
    b"t": b"\t",
    b"v": b"\v",
    b"Z": b"\x1a",
}


class EscapeCodec(Struct, frozen=True, dict=True):
    escape: bytes
    """The escape character, or no bytes if there is none."""
    special_characters: bytes
    """The delimiter and the quote."""

    @cached_property
    def _sequences(self) -> list[tuple[bytes, bytes, bytes]]:
        """Each sequence with its mask and its value. The doubled escape character must be replaced first."""
        literals = [bytes([byte]) for byte in self.escape + self.special_characters + b"\"'\t\r\n"]
        values = {literal: literal for literal in literals} | _CONTROL_CHARACTERS
        return [
            (self.escape + character, _MASK_PREFIX + bytes([0x80 + index]), value)
            for index, (character, value) in enumerate(values.items())
        ]

    def mask_sequences(self, data: bytes) -> bytes:
        if self.escape and self.escape in data:
            for sequence, mask, _ in self._sequences:
                data = data.replace(sequence, mask)
        return data

    def unmask_cell(self, cell: bytes) -> bytes:
        if self.escape and _MASK_PREFIX in cell:
            for _, mask, value in self._sequences:
                cell = cell.replace(mask, value)
        return cell

    def unmask_column(self, cells: pa.Array) -> pa.Array:
        if not self.escape or not arrays.contains_any_byte(cells, _MASK_PREFIX):
            return cells
        content, unmasked = bytes(arrays.get_data_buffer(cells)), cells.view(pa.binary())
        for _, mask, value in self._sequences:
            if mask in content:
                unmasked = pc.replace_substring(unmasked, mask, value)
        return unmasked.view(pa.string())
