"""Runs a job with Daft: `python with_daft.py JOB INPUT OUTPUT`."""

import os
import sys

import daft
from daft import col

job, source, target = sys.argv[1:]
extension = source.removesuffix(".gz").rpartition(".")[2]
if source.startswith("s3://"):
    s3_config = daft.io.S3Config(
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],
        key_id=os.environ["AWS_ACCESS_KEY_ID"],
        access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region_name="us-east-1",
        use_ssl=False,
    )
    daft.set_planning_config(default_io_config=daft.io.IOConfig(s3=s3_config))
if extension == "files":
    frame = daft.read_json(f"{source}/*.jsonl")
else:
    frame = {"jsonl": daft.read_json, "csv": daft.read_csv, "parquet": daft.read_parquet}[extension](source)

if job == "prep":
    bucket = col("id").hash() % 100
    part = daft.functions.when(bucket < 80, "train").when(bucket < 90, "validation").otherwise("test")
    frame = frame.where(col("is_refund")).select("id", "text", "label").with_column("part", part)
    {"jsonl": frame.write_json, "csv": frame.write_csv, "parquet": frame.write_parquet}[extension](
        target, partition_cols=["part"]
    )
    sys.exit()
if job == "words":

    @daft.func(return_dtype=daft.DataType.list(daft.DataType.string()))
    def split_words(text):
        return text.split()

    frame = frame.select("id", split_words(col("text")).alias("word")).explode("word")
elif job == "yield-words":

    @daft.func(return_dtype=daft.DataType.string())
    def iter_words(text):
        yield from text.split()

    frame = frame.select("id", iter_words(col("text")).alias("word"))
elif job == "lengths":

    @daft.func.batch(return_dtype=daft.DataType.int64())
    def count_words(texts):
        return [len(text.split()) for text in texts.to_pylist()]

    frame = frame.select("id", count_words(col("text")).alias("words"))
elif job == "chain":
    for customer_id in range(100):
        frame = frame.where(col("customer_id") != customer_id)
frame.write_parquet(target)
