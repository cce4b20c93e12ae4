"""Runs the flat-map job with the local runner of Vane: `python with_vane.py JOB INPUT OUTPUT`."""

import os
import sys

os.environ["VANE_RUNNER"] = "local"

import vane


def split_words(row):
    for word in row["text"].split():
        yield {"id": row["id"], "word": word}


if __name__ == "__main__":
    _, source, target = sys.argv[1:]
    os.makedirs(target)
    schema = {"id": vane.sqltypes.VARCHAR, "word": vane.sqltypes.VARCHAR}
    vane.connect().read_parquet(source).flat_map(split_words, schema=schema).write_parquet(f"{target}/out.parquet")
