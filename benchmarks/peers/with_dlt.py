"""Runs a job with dlt, ConnectorX and ADBC: `python with_dlt.py JOB INPUT OUTPUT`."""

import os
import sys

import dlt

job, source, target = sys.argv[1:]
source, target = (url.replace("mysql://", "mysql+pymysql://") for url in (source, target))
target = target.replace("admin@", "admin:unused@")  # dlt requires a password.
if "://" in source:
    from dlt.sources.sql_database import sql_database

    # ConnectorX reads whole tables here, because its streaming mode is slower on these jobs.
    data = sql_database(
        source, table_names=None if job == "tables" else ["cases"], backend="connectorx", reflection_level="minimal"
    )
    if job == "incremental":
        data.cases.apply_hints(incremental=dlt.sources.incremental("created_at"))
elif job == "lines":
    import json

    with open(source) as file:
        data = dlt.resource([json.loads(line) for line in file], name="cases")
else:
    import pyarrow.parquet as pq

    data = dlt.resource(pq.ParquetFile(source).iter_batches(200_000), name="cases")

if target.startswith("postgres"):
    destination = dlt.destinations.postgres(target)
elif "://" in target:
    destination = dlt.destinations.sqlalchemy(target)
else:
    destination = dlt.destinations.filesystem(os.path.abspath(target))
if target.startswith("sqlite"):
    dataset = "main"
elif target.startswith("mysql"):
    dataset = target.rpartition("/")[2]
else:
    dataset = "public"
merge_key = {"merge": "id", "incremental": "number"}.get(job)
write_options = (
    {"write_disposition": "merge", "primary_key": merge_key} if merge_key else {"write_disposition": "replace"}
)
pipeline = dlt.pipeline("bench", destination=destination, dataset_name=dataset, pipelines_dir=".dlt-state")
pipeline.run(data, loader_file_format="parquet", **write_options)
