"""Runs a job as a hand-written DuckDB script: `python with_duckdb.py JOB INPUT OUTPUT [LOWER UPPER]`.

The queries preserve row order wherever the runner does, except that `prep` writes its parts in one unordered pass.
"""

import os
import sys

import duckdb

job, source, target, *bounds = sys.argv[1:]
extension = source.removesuffix(".gz").rpartition(".")[2]
scan = f"read_json('{source}/*.jsonl')" if extension == "files" else f"'{source}'"
numbered_scan = f"read_parquet('{source}', file_row_number = true)"
customers = f"'{source.replace('cases', 'customers')}'"
split_hash = """('0x' || left(sha256('42' || chr(0) || 'id' || chr(0) || '"' || id || '"'), 16))::UBIGINT"""
order_by = "ORDER BY file_row_number"
os.makedirs(target)


def write_parquet(query, name="out"):
    duckdb.sql(f"COPY ({query}) TO '{target}/{name}.parquet'")


if job == "prep":
    if extension == "jsonl":
        scan = f"read_json('{source}', columns = {{id: VARCHAR, text: VARCHAR, label: VARCHAR, is_refund: BOOLEAN}})"
    part = f"['train', 'validation', 'test'][1 + greatest(0, ({split_hash} % 100)::INT // 10 - 7)]"
    options = f"FORMAT {extension.removesuffix('l')}, PARTITION_BY part"
    duckdb.sql(f"COPY (SELECT id, text, label, {part} AS part FROM {scan} WHERE is_refund) TO '{target}' ({options})")
elif job == "exact":
    rank = f"(row_number() OVER (PARTITION BY label ORDER BY {split_hash}) - 1) / count(*) OVER (PARTITION BY label)"
    duckdb.sql(f"CREATE TABLE ranks AS SELECT file_row_number, {rank} < 0.8 AS train FROM {numbered_scan}")
    for name, predicate in (("train", "train"), ("test", "NOT train")):
        write_parquet(
            f"SELECT * EXCLUDE (file_row_number, train) FROM {numbered_scan} JOIN ranks USING (file_row_number) "
            f"WHERE {predicate} {order_by}",
            name,
        )
elif job == "range":
    write_parquet(f"FROM {scan} WHERE number >= {bounds[0]} AND number < {bounds[1]}")
elif job == "day":
    write_parquet(f"FROM read_parquet('{source}/*/*.parquet', hive_partitioning = true) WHERE day = '2030-01-05'")
elif job == "check":
    assert duckdb.sql(f"SELECT count(*) = count(DISTINCT id) AND bool_and(amount >= 0) FROM {scan}").fetchall()[0][0]
    write_parquet(f"FROM {scan}")
elif job in ("subset", "root"):
    import sqlite3

    import pyarrow as pa

    def read_table(name):
        cursor = sqlite3.connect(source.removeprefix("sqlite:///")).execute(f"SELECT * FROM {name}")
        return pa.table(list(zip(*cursor.fetchall(), strict=True)), [column[0] for column in cursor.description])

    customers_table, cases_table = read_table("customers"), read_table("cases")
    parts = {
        "subset": {"out": "region = 'north'"},
        "root": {"train": "hash(customer_id) % 100 < 80", "test": "hash(customer_id) % 100 >= 80"},
    }
    for name, predicate in parts[job].items():
        write_parquet(f"FROM customers_table WHERE {predicate}", f"customers-{name}")
        write_parquet(
            f"FROM cases_table WHERE customer_id IN (SELECT customer_id FROM customers_table WHERE {predicate})",
            f"cases-{name}",
        )
else:
    first_rows_query = f"SELECT * EXCLUDE (file_row_number) FROM {numbered_scan} WHERE file_row_number IN "
    first_rows_query += f"(SELECT min(file_row_number) FROM {numbered_scan} GROUP BY"
    queries = {
        "convert": f"FROM {scan}",
        "derive": f"SELECT * REPLACE (upper(label) AS label), amount * 1.2 AS gross, length(text) AS size FROM {scan}",
        "dedupe": f"{first_rows_query} customer_id, label) {order_by}",
        "dedupe-text": f"{first_rows_query} text) {order_by}",
        "join": f"SELECT id, text, amount, region FROM {scan} JOIN {customers} USING (customer_id)",
        "chain": f"FROM {scan} WHERE " + " AND ".join(f"customer_id != {customer_id}" for customer_id in range(100)),
    }
    write_parquet(queries[job])
