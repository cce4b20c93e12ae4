"""Mutates JSON files of every layout, and compares the rows that are read with those of the json module.

RUNNER_FUZZ_SECONDS sets the duration, and RUNNER_FUZZ_SEED the seed.
"""

import faulthandler
import json
import math
import os
import random
import re
import sys
import time
from collections import Counter

from connectors.batch.projection import ALL_COLUMNS
from connectors.errors import RunnerError
from connectors.formats import load_format_module
from connectors.formats.base import ReadOptions, ReadRequest
from connectors.limits import PartitioningConfig
from connectors.storage.file import StoredFile
from connectors.storage.local import LocalStore

HANG_TIMEOUT_SECONDS = 60
KEYS = ["a", "b", "data", "x.y", "", "é", '"', "NaN"]
SCALARS = [None, True, 0, -12, 1.5, 1e-7, 10**25, "", "é😀", '}\n{"', "\\", "],[", "NaN", ": -Infinity"]
NON_FINITE = [math.nan, math.inf, -math.inf]
FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\n\r\f\0-.e0N\xff'),
    *(b"\r\n", b"}\n{", b"{}", b"[]", b"[\r]", b"NaN", b"-Infinity", b"null", b'"data":', b"\\u00e9", b"\\ud800"),
]
PATHS = [None, None, (), ("data",), ("a", "data"), ("a", 1)]
WHITESPACE = re.compile(r"[ \t\r\n]*")


class Pairs(list):
    """The entries of a JSON object, including those with duplicate keys."""

    def __repr__(self):
        return f"Pairs({super().__repr__()})"


def generate_value(rng, depth):
    kind = rng.random()
    if depth and kind < 0.2:
        return [generate_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if depth and kind < 0.4:
        return generate_object(rng, depth - 1)
    return rng.choice(NON_FINITE if kind > 0.98 else SCALARS)


def generate_object(rng, depth):
    keys = rng.choice([[], ["a"]]) + rng.sample(KEYS, rng.randrange(4))  # Boundaries are guessed from a first key.
    return {key: generate_value(rng, depth) for key in keys}


def generate_file(rng, format_name, path):
    def generate_document():
        document = [generate_object(rng, 2) for _ in range(rng.randrange(6))]
        for step in reversed(path or ()):
            siblings = generate_object(rng, 3)
            entries = [(key, value) for key, value in siblings.items() if key != step]
            entries.insert(rng.randint(0, len(entries)), (step, document))
            document = dict(entries) if isinstance(step, str) else [siblings, document, 0]
        return document

    if path:
        documents = [generate_document() for _ in range(rng.choice([1, 1, 3]))]
    else:
        documents = generate_document() if format_name == "jsonl" or rng.random() < 0.6 else [generate_document()]
    indent, separator = rng.choice([None, None, 0, 2]), rng.choice(["\n", "\n", "\n\n ", " ", ""])
    if format_name == "jsonl":
        indent, separator = None, "\n"
    text = separator.join(json.dumps(value, indent=indent, ensure_ascii=rng.random() < 0.5) for value in documents)
    return text.replace("\n", rng.choice(["\n", "\n", "\r\n", "\r"])).encode()


def mutate_content(rng, content):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        start = rng.randint(0, len(content))
        end = start + rng.choice([0, 0, 1, 1, rng.randrange(40), len(content)])
        copied = content[rng.randint(0, len(content)) :][: rng.randrange(40)]
        content = (
            content[:start] + rng.choice([b"", rng.choice(FRAGMENTS), rng.choice(FRAGMENTS), copied]) + content[end:]
        )
    return content


def decode_values(text, allows_nan):
    """Return the top-level values of `text`. Raise `ValueError` if it is invalid or has an unpaired surrogate."""

    def parse_constant(token):
        if not allows_nan:
            raise ValueError(token)
        return float(token)

    decoder = json.JSONDecoder(object_pairs_hook=Pairs, parse_float=lambda text: (text,), parse_constant=parse_constant)
    values, offset = [], 0
    while (offset := WHITESPACE.match(text, offset).end()) < len(text):
        value, offset = decoder.raw_decode(text, offset)
        values.append(value)
    json.dumps(values, ensure_ascii=False).encode()
    return values


def select_array(value, path):
    for step in path:
        if type(value) is not (Pairs if isinstance(step, str) else list):
            raise ValueError(step)
        (value,) = [item for key, item in (value if isinstance(step, str) else enumerate(value)) if key == step]
    if type(value) is not list:
        raise ValueError(path)
    return value


def contains_array_of_objects(value):
    if type(value) is Pairs:
        is_empty_page = any(key == "data" and type(item) is list and not item for key, item in value)
        return is_empty_page or any(contains_array_of_objects(item) for _, item in value)
    return type(value) is list and bool(value) and type(value[0]) is Pairs


def compute_expected_rows(content, options):
    """Return the rows of `content`, or None if reading it must fail."""
    try:
        text = content.decode()
        values = decode_values(text, options.allows_nan)
        if options.records_path:
            rows = [row for value in values or [None] for row in select_array(value, options.records_path)]
        elif options.format == "jsonl":
            lines = filter(None, (decode_values(line, options.allows_nan) for line in re.split("[\r\n]", text)))
            rows = [row for (row,) in lines]
        elif len(values) == 1 and type(values[0]) is list:
            rows = values[0]
        elif len(values) == 1 and options.records_path is None and contains_array_of_objects(values[0]):
            return None
        else:
            rows = values
    except ValueError:
        return None
    return rows if all(type(row) is Pairs for row in rows) else None


def read_rows(file, request):
    """Return the rows of `file`, or None if reading it fails with a `RunnerError`."""
    try:
        partitions = load_format_module(request.options.format).plan_partitions(file, request)
        batches = [batch for partition in partitions for batch in partition.read()]
    except RunnerError as error:
        assert error.location.startswith(file.name)
        return None
    assert batches
    return [row for batch in batches for text in batch.json_records.to_pylist() for row in decode_values(text, True)]


def test_mutated_files_are_read_exactly_or_refused(tmp_path):
    rng = random.Random(int(os.environ.get("RUNNER_FUZZ_SEED", "0")))
    deadline = time.monotonic() + float(os.environ.get("RUNNER_FUZZ_SECONDS", "3"))
    store, path, outcomes = LocalStore(), tmp_path / "in.json", Counter()
    while outcomes.total() < 500 or time.monotonic() < deadline:
        faulthandler.dump_traceback_later(HANG_TIMEOUT_SECONDS, exit=True, file=sys.__stderr__)
        options = ReadOptions(
            format=rng.choice(["json", "json", "json", "jsonl"]),
            records_path=rng.choice(PATHS),
            allows_nan=rng.random() < 0.6,
        )
        path.write_bytes(content := mutate_content(rng, generate_file(rng, options.format, options.records_path)))
        file = StoredFile(store, store.get_file_info(str(path)), path.name, rng.choice([None, content]))
        request = ReadRequest(options, ALL_COLUMNS, PartitioningConfig(rng.choice([1, 7, 16, 64, 300, 1 << 20])))
        expected = compute_expected_rows(content, options)
        assert repr(read_rows(file, request)) == repr(expected), (content, request, file.data is None)
        outcomes["refused" if expected is None else "read"] += 1
    faulthandler.cancel_dump_traceback_later()
    print(dict(outcomes))
    assert min(outcomes["read"], outcomes["refused"]) > outcomes.total() // 10
