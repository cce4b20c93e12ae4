"""Converts between JSON objects and batches, for both JSON formats."""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.batch.batch import Batch, create_json_columns
from connectors.batch.provenance import RejectedRecord
from connectors.errors import InvalidValueError, truncate_value
from connectors.formats.base import ReadOptions, ReadRequest
from connectors.formats.text_blocks import REJECTS_HINT, TextBlock
from connectors.formats.text_encoding import NOT_UTF8, is_utf8
from connectors.limits import TOO_DEEP
from connectors.types import arrays, json_text, non_finite
from connectors.types.format import to_json
from connectors.types.json_text import build_objects

_JSON_TYPE_BY_FIRST_BYTE = {
    b"{": "an object",
    b"[": "an array",
    b'"': "a string",
    b"t": "a boolean",
    b"f": "a boolean",
    b"n": "null",
}
_JSON_FILE_START = re.compile(rb"\[|\{\s*$|.*\}\s*\{")


def parse_json_objects(objects: pa.Array, block: TextBlock, request: ReadRequest) -> Batch:
    """Validate `objects` and extract the keys that `request` needs. Raise `ValueError` if one is not a valid object."""
    projection, allows_nan = request.projection, request.options.allows_nan
    if not arrays.are_all_true(pc.and_(pc.starts_with(objects, "{"), pc.ends_with(objects, "}"))):
        raise ValueError("not an object")
    json_text.validate_depth(objects)
    all_fields = None
    if projection.all_columns and projection.extract_all_keys:
        # The operator that needs all keys extracts them again, and reports the error with its location.
        with suppress(InvalidValueError, json_text.SparseObjectsError):
            all_fields = json_text.extract_all_fields(objects, allows_nan=allows_nan)
    fields = all_fields or json_text.extract_fields(objects, sorted(projection.names), allows_nan=allows_nan)
    has_deferred_keys = not all_fields and bool(projection.deferred_names - projection.names)
    return Batch(
        create_json_columns(fields),
        pa.arange(0, len(objects)),
        block,
        json_records=objects if projection.all_columns or has_deferred_keys else None,
        has_dynamic_schema=True,
        header=json_text.list_keys(objects[0].as_py()) if len(objects) else (),
        deferred_projection=projection if has_deferred_keys else None,
        has_all_keys=bool(all_fields),
    )


def parse_valid_records(records: Sequence[bytes], block: TextBlock, request: ReadRequest) -> Batch:
    """Validate `records` one by one, and reject the invalid ones. This is the slow path, for a block that has some."""
    valid_records: dict[int, bytes] = {}
    rejected_records: list[RejectedRecord] = []
    for row, record in enumerate(records):
        if reason := _find_record_error(record, request.options):
            rejected_records.append(block.reject_record(row, reason, record, request))
        else:
            valid_records[row] = record
    objects = json_text.strip_line_breaks(pa.array(valid_records.values(), pa.string()))
    batch = parse_json_objects(objects, block, request)
    return replace(batch, row_indices=pa.array(list(valid_records), pa.int64()), rejected_records=rejected_records)


def find_syntax_error(text: bytes, *, allows_nan: bool, subject: str, hint: str = "Correct it.") -> str | None:
    """Return an error message about `subject` unless `text` is one valid JSON value. `hint` ends a generic message."""
    if not is_utf8(text):
        return NOT_UTF8
    try:
        json_text.validate_json(text, allows_nan=allows_nan)
    except ValueError as error:
        if str(error) == TOO_DEEP:
            return TOO_DEEP
        if not allows_nan and (token := non_finite.find_token(text)):
            return find_syntax_error(text, allows_nan=True, subject=subject, hint=hint) or (
                f"{subject} has {token[2].decode()}{_describe_key(text, token.start(2))}, which is not valid JSON. "
                'Set "allow_nan: true" to read it as a double.'
            )
        cause = str(error).removeprefix("JSON is malformed: ").replace("Input data was truncated", "it is truncated")
        if re.search(rb"(?i)\\ud[89ab]..(?!\\ud[c-f])", text):
            cause = "it has an unpaired UTF-16 surrogate"
        return f"{subject} is not valid JSON: {describe_markup(text) or cause}. {hint}"
    return None


def describe_markup(text: bytes) -> str | None:
    """Return the cause of an error if `text` starts with a comment or a code fence, and otherwise None."""
    if text.startswith(b"```"):
        return "it starts with a Markdown code fence"
    return "it starts with a comment" if text.startswith((b"//", b"/*", b"#")) else None


def get_json_type_name(first_byte: bytes) -> str:
    return _JSON_TYPE_BY_FIRST_BYTE.get(first_byte, "a number")


def normalize_line_ends(data: bytes) -> bytes:
    """Return `data` with a line feed at the end of every line."""
    normalized = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    return normalized if normalized.endswith(b"\n") else normalized + b"\n"


def _describe_key(text: bytes, offset: int) -> str:
    """Name the key whose value contains `offset` in the innermost object of the valid JSON `text`, if there is one."""
    keys: list[bytes | None] = []
    for token in re.finditer(rb"(%b)(\s*:)?|[{}]" % json_text.STRING_PATTERN, text[:offset]):
        if token[0] == b"{":
            keys.append(None)
        elif token[0] == b"}":
            keys.pop()
        elif token[2]:
            keys[-1] = token[1]
    return f" at the key {truncate_value(keys[-1][1:-1].decode())}" if keys and keys[-1] else ""


def _find_record_error(record: bytes, options: ReadOptions) -> str | None:
    is_line = options.format != "json"
    format_hint = ' If the file is one JSON array, or has objects of several lines, set "format: json".'
    hint = f"Correct it, {REJECTS_HINT}{format_hint if is_line and _JSON_FILE_START.match(record) else ''}"
    if error := find_syntax_error(record, allows_nan=options.allows_nan, subject="the record", hint=hint):
        return error
    if record.startswith(b"{"):
        return None
    hint = f"Each record must be {{...}}.{format_hint if is_line and record.startswith(b'[') else ''}"
    return f"the record is {get_json_type_name(record[:1])}, not an object. {hint}"


def encode_json_objects(batch: Batch, suffix: str = "") -> pa.Array:
    """Return each row as a JSON object followed by `suffix`. An unmodified record keeps its original text."""
    if batch.json_records is not None:
        return arrays.join_strings(batch.json_records, suffix)
    return build_objects(batch.map_columns(lambda _, column: to_json(column)), len(batch), suffix)
