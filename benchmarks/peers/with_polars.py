"""Runs a job as a hand-written Polars script: `python with_polars.py JOB INPUT OUTPUT [LOWER UPPER]`."""

import datetime as dt
import os
import sys

import polars as pl

job, source, target, *bounds = sys.argv[1:]
extension = source.removesuffix(".gz").rpartition(".")[2]
os.makedirs(target)

if source.startswith("postgres"):
    query = f"SELECT * FROM cases WHERE number >= {bounds[0]} AND number < {bounds[1]}"
    # The default engine, ConnectorX, takes less CPU time than ADBC for this query.
    pl.read_database_uri(query, source).write_parquet(f"{target}/out.parquet", compression="snappy")
    sys.exit()

if extension == "files":
    frame = pl.scan_ndjson(f"{source}/*.jsonl")
elif extension == "hive":
    frame = pl.scan_parquet(source, hive_partitioning=True)
elif extension == "xlsx":
    frame = pl.read_excel(source, engine="calamine").lazy()
else:
    frame = {"jsonl": pl.scan_ndjson, "csv": pl.scan_csv, "parquet": pl.scan_parquet}[extension](source)

if job == "prep":
    refunds = frame.filter("is_refund").select("id", "text", "label").collect(engine="streaming")
    bucket = refunds["id"].hash() % 100
    for name, mask in (("train", bucket < 80), ("validation", (bucket >= 80) & (bucket < 90)), ("test", bucket >= 90)):
        getattr(refunds.filter(mask), f"write_{extension.replace('jsonl', 'ndjson')}")(f"{target}/{name}.{extension}")
    sys.exit()

if job == "range":
    frame = frame.filter(pl.col("number").is_between(int(bounds[0]), int(bounds[1]), closed="left"))
elif job == "day":
    frame = frame.filter(pl.col("day") == dt.date(2030, 1, 5))
frame.sink_parquet(f"{target}/out.parquet", compression="snappy")
