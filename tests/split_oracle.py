"""A reference implementation of the split hash in docs/splits-and-subsets.md, independent of the runner's."""

import json
from hashlib import sha256

from tests.project import create_action, read_files

SPLIT_CONFIG = {"seed": 42, "train": 80, "validation": 10, "test": 10}
PART_NAMES = ("train", "validation", "test")


def compute_hash(encoded_key, seed=42, salt="id"):
    """Return the 64-bit hash of `encoded_key`, which is a key in compact JSON."""
    return int.from_bytes(sha256(f"{seed}\0{salt}\0{encoded_key}".encode()).digest()[:8])


def compute_bucket(encoded_key, seed=42, salt="id"):
    return compute_hash(encoded_key, seed, salt) % 100


def compute_part(key):
    """Return the name of the part to which a split with `SPLIT_CONFIG` assigns the Python value `key`."""
    encoded_key = json.dumps(key, ensure_ascii=False, separators=(",", ":"))
    for character in "<>&\u2028\u2029":
        encoded_key = encoded_key.replace(character, f"\\u{ord(character):04x}")
    bucket = compute_bucket(encoded_key)
    if bucket < 80:
        return "train"
    return "validation" if bucket < 90 else "test"


def assert_split_bucket(project, input_path, expected_bucket, **config):
    """Assert that a split with seed 42 and `config` assigns the only row of `input_path` to `expected_bucket`.

    The row must be outside `train` at `expected_bucket` percent, and inside it at one percent more.
    """
    for train_percent, expected_row_count in ((expected_bucket, 0), (expected_bucket + 1, 1)):
        percentages = {"train": train_percent, "test": 100 - train_percent}
        split = create_action("split", seed=42, partition="train", **percentages, **config)
        assert len(project.write_workflow(read_files(input_path), split).collect()) == expected_row_count


def select_subset_keys(keys, count, seed):
    """Return, sorted, the `count` integer `keys` that a subset with `seed` selects: those with the lowest hashes."""
    return sorted(sorted(keys, key=lambda key: compute_hash(key, seed, salt="subset"))[:count])
