"""JSON: detects whether a file is an array, a sequence of objects or a wrapper of an array. Writes an array."""

from collections.abc import Iterator

import pyarrow as pa

from connectors.batch.batch import Batch
from connectors.formats.base import Encoder, ReadRequest
from connectors.formats.json import array, sequence
from connectors.formats.json.grammar import skip_space
from connectors.formats.json.records import encode_json_objects
from connectors.formats.line_writer import LineEncoder
from connectors.formats.text_encoding import TextFile
from connectors.interfaces import Partition
from connectors.storage.file import StoredFile
from connectors.types import arrays

_PROBE_BYTES = 1 << 16


def plan_partitions(file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
    text_file = TextFile.from_file(file, request.options.encoding)
    if request.options.records_path:
        from connectors.formats.json.wrapper import plan_wrapped_partitions

        return plan_wrapped_partitions(text_file, request)
    prefix = text_file.read_prefix(_PROBE_BYTES)
    start = skip_space(prefix)
    if prefix.startswith(b"[", start):
        return array.plan_partitions(text_file, start + 1, request)
    is_ambiguous = request.options.records_path is None and not sequence.has_several_objects(prefix)
    if is_ambiguous and prefix.startswith(b"{", start) and (len(prefix) == _PROBE_BYTES or b"[" in prefix):
        from connectors.formats.json.wrapper import validate_not_wrapper

        validate_not_wrapper(text_file)
    return sequence.plan_partitions(text_file, request)


def create_encoder(format_name: str) -> Encoder:
    return LineEncoder(_format_lines, separator=b",", footer=b"\n]\n")


def _format_lines(batch: Batch) -> tuple[str, pa.Array]:
    return "[", arrays.join_strings(",\n", encode_json_objects(batch))
