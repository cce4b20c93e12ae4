"""Streams a large XML part of a workbook in blocks, and tokenizes a block without a Python object per element.

Malformed XML raises `ValueError` or `expat.error`.
"""

import codecs
import html
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import chain
from typing import IO
from xml.parsers import expat

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from connectors.limits import MAX_RECORD_BYTES
from connectors.types import arrays

_TOO_LARGE = "the XML of a row or a string is larger than the limit of 16 MiB"
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
_NAMESPACE_PREFIX = re.compile(rb"""xmlns:([\w.-]+)\s*=\s*["'][^"']*/spreadsheetml/(?:2006/)?main["']""")
_COMMENT_OR_CDATA = re.compile(rb"<!--.*?-->|<\?.*?\?>|<!\[CDATA\[(?P<cdata>.*?)]]>|(?P<incomplete><[!?].*)", re.S)
_PHONETIC_RUN = re.compile(rb"<rPh\b[^>]*(?:/>|(?<!/)>.*?</rPh\s*>)", re.S)
_REFERENCE = re.compile(r"&(?:#x([0-9a-fA-F]{1,6});|#([0-9]{1,7});|(\w+);)?")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_ESCAPE = re.compile(r"_x((?i:d[89ab][0-9a-f]{2}))__x((?i:d[c-f][0-9a-f]{2}))_|_x((?i:(?!d[89a-f])[0-9a-f]{4}))_")


class Tag(IntEnum):
    OTHER = 0
    ROW = 1
    CELL = 2
    FORMULA = 3
    SHARED_STRING = 4
    VALUE = 5
    TEXT = 6


def _build_tag_table() -> pa.Array:
    """Return the `Tag` for each value of the two bytes after `<`, which identify it within rows and shared strings."""
    tags = {"ro": Tag.ROW, "si": Tag.SHARED_STRING}
    for name, tag in {"c": Tag.CELL, "f": Tag.FORMULA, "v": Tag.VALUE, "t": Tag.TEXT}.items():
        tags |= {name + terminator: tag for terminator in "> /\t\n"}
    table = bytearray(1 << 16)
    for prefix, tag in tags.items():
        table[int.from_bytes(prefix.encode())] = tag
    return arrays.as_uint8_array(table)


def _build_usual_block_pattern() -> str:
    """Return a pattern for rows and shared strings without rich text. Whatever it matches is well-formed."""

    def build_element(name: str, content: str = "[^<]*") -> str:
        return f'(?:<{name}(?: [a-zA-Z][a-zA-Z0-9:]*="[^"<]*")* ?(?:/>|>{content}</{name}>))'

    text = build_element("t")
    cell = build_element("c", f"{build_element('f')}?{build_element('v')}?{build_element('is', text)}?")
    return rf"(?:{build_element('row', f'{cell}*')}|{build_element('si', text)}|\s)*"


_TAG_TABLE = _build_tag_table()
_USUAL_BLOCK_PATTERN = _build_usual_block_pattern()


def iter_blocks(stream: IO[bytes], parent: bytes, child: bytes, block_bytes: int) -> Iterator[bytes]:
    """Yield the content of the element `parent` in blocks of complete `child` elements.

    A block is UTF-8, without comments, CDATA sections or prefixes of the SpreadsheetML namespace.
    """
    chunks = _iter_normalized_chunks(stream, block_bytes)
    buffer = b""

    def read_chunk() -> bytes:
        if len(buffer) > MAX_RECORD_BYTES:
            raise ValueError(_TOO_LARGE)
        if (chunk := next(chunks, None)) is None:
            raise ValueError(f"the element <{parent.decode()}> is missing or not closed")
        return chunk

    while not (start_tag := re.search(rb"<%b(?:\s[^>]*)?/?>" % parent, buffer)):
        buffer += read_chunk()
    outer_parser = expat.ParserCreate()  # It validates what surrounds the blocks.
    outer_parser.Parse(buffer[: start_tag.end()])
    buffer = buffer[start_tag.end() :]
    if not start_tag[0].endswith(b"/>"):
        while (end := sz.find(buffer, b"</" + parent)) < 0:
            if (end := buffer.rfind(b"<" + child)) > 0:
                yield buffer[:end]
                buffer = buffer[end:]
            buffer += read_chunk()
        yield buffer[:end]
        buffer = buffer[end:]
    for chunk in chain([buffer], chunks):  # Reading to the end also verifies the checksum.
        outer_parser.Parse(chunk)
    outer_parser.Parse(b"", True)


def _iter_normalized_chunks(stream: IO[bytes], chunk_bytes: int) -> Iterator[bytes]:
    """Yield the text of `stream` in chunks that do not end within a tag."""
    buffer = b""
    prefixes: set[bytes] = set()
    for chunk in _iter_utf8_chunks(stream, chunk_bytes):
        buffer += chunk
        end = buffer.rfind(b">") + 1
        if sz.find(buffer, b"<!") >= 0 or sz.find(buffer, b"<?") >= 0:
            buffer = _COMMENT_OR_CDATA.sub(_replace_comment_or_cdata, buffer)
            incomplete = _COMMENT_OR_CDATA.search(buffer)
            end = incomplete.start() if incomplete else buffer.rfind(b">") + 1
        text, buffer = buffer[:end], buffer[end:]
        if len(buffer) > MAX_RECORD_BYTES:
            raise ValueError(_TOO_LARGE)
        if sz.find(text, b"xmlns:") >= 0:
            prefixes.update(_NAMESPACE_PREFIX.findall(text))
        for prefix in prefixes:
            text = text.replace(b"<%b:" % prefix, b"<").replace(b"</%b:" % prefix, b"</")
        yield text


def _iter_utf8_chunks(stream: IO[bytes], chunk_bytes: int) -> Iterator[bytes]:
    head = stream.read(100)
    declaration = _DECLARED_ENCODING.match(head)
    encoding = declaration[1].decode() if declaration else "utf-8"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    chunks = chain([head], iter(lambda: stream.read(chunk_bytes), b""))
    return chunks if encoding.lower() == "utf-8" else map(str.encode, codecs.iterdecode(chunks, encoding))


def _replace_comment_or_cdata(match: re.Match[bytes]) -> bytes:
    return match["incomplete"] or html.escape((match["cdata"] or b"").decode()).encode()


class Tokens:
    """The tags of a block. A token is a tag without its `<`, followed by the text up to the next tag."""

    def __init__(self, block: bytes) -> None:
        # The pattern is several times faster than the parser, and releases the GIL.
        if arrays.match_pattern(pa.array([block]), _USUAL_BLOCK_PATTERN).false_count:
            expat.ParserCreate().Parse(b"<block>%b</block>" % block, True)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if sz.find(block, b"<rPh") >= 0:
            block = _PHONETIC_RUN.sub(b"", block)
        self._tokens = arrays.split_bytes(block, "<")[1:]
        first_bytes, second_bytes = (arrays.get_bytes_at(self._tokens, index).cast(pa.int32()) for index in (0, 1))
        self._tags = _TAG_TABLE.take(pc.add(pc.multiply(first_bytes, pa.scalar(256, pa.int32())), second_bytes))
        self._masks: dict[Tag, pa.Array] = {}

    def match_tag(self, tag: Tag) -> pa.Array:
        if tag not in self._masks:
            self._masks[tag] = pc.equal(self._tags, pa.scalar(tag, pa.uint8()))
        return self._masks[tag]

    def select_tokens(self, tag: Tag) -> pa.Array:
        return self._tokens.filter(self.match_tag(tag))

    def count_children(self, parent: Tag, child: Tag) -> pa.Array:
        """Return the number of `child` elements in each `parent` element."""
        return pc.pairwise_diff(self._compute_child_offsets(parent, child))[1:]

    def join_texts(self, parent: Tag, child: Tag) -> pa.Array:
        """Return the concatenated text of the `child` elements of each `parent` element, or null if it has none."""
        texts, child_offsets = self._extract_texts(child), self._compute_child_offsets(parent, child)
        _, offsets, data = texts.buffers()
        text_offsets = pa.Array.from_buffers(pa.int32(), len(texts) + 1, [None, offsets]).take(child_offsets)
        has_children = pc.less(child_offsets[:-1], child_offsets[1:])
        buffers = [has_children.buffers()[1], text_offsets.buffers()[1], data]
        return pa.Array.from_buffers(pa.string(), len(has_children), buffers)

    def _compute_child_offsets(self, parent: Tag, child: Tag) -> pa.Array:
        """Return the number of `child` elements before each `parent` element, followed by their total."""
        is_child = self.match_tag(child)
        if not is_child.true_count:
            return arrays.repeat_value(pa.array([0], pa.int32()), self.match_tag(parent).true_count + 1)
        counts = pc.cumulative_sum(is_child.cast(pa.int32()))
        return pa.concat_arrays([counts.filter(self.match_tag(parent)), counts[-1:]])

    def _extract_texts(self, tag: Tag) -> pa.Array:
        """Return the unescaped text of each `VALUE` or `TEXT` element."""
        tokens = self.select_tokens(tag)
        if arrays.get_distinct_bytes(tokens, 1) <= {ord(">")}:
            texts = arrays.slice_bytes(tokens, 2)
        else:
            parts = pc.split_pattern(tokens, ">", max_splits=1)
            texts = pc.if_else(pc.ends_with(pc.list_element(parts, 0), "/"), "", pc.list_element(parts, 1))
        texts.validate(full=True)
        for marker, unescape in (("&", _resolve_references), ("_x", unescape_text)):
            if sz.find(arrays.get_data_buffer(texts), marker) >= 0:
                texts = arrays.transform_selected(texts, pc.match_substring(texts, marker), unescape)
        return texts


def _resolve_references(text: str) -> str:
    def resolve_reference(match: re.Match[str]) -> str:
        hexadecimal, decimal, name = match.groups()
        if hexadecimal or decimal:
            return chr(int(hexadecimal, 16) if hexadecimal else int(decimal))
        if name not in _ENTITIES:
            raise ValueError('a text has an "&" that is not escaped')
        return _ENTITIES[name]

    return _REFERENCE.sub(resolve_reference, text)


def unescape_text(text: str) -> str:
    """Decode each `_xHHHH_`, which is a UTF-16 code unit. An unpaired surrogate is kept as written."""
    return _ESCAPE.sub(lambda match: bytes.fromhex("".join(match.groups(""))).decode("utf-16-be"), text)
