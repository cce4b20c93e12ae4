"""The benchmark jobs.

In actions and peer arguments, `$in` and `$out` are placeholders for the input and output locations, `$customers` for
the customers file, and `$lower` and `$upper` for the bounds of a range that contains 1% of the row numbers.
"""

from dataclasses import dataclass
from pathlib import Path

from tests.project import create_action, filter_action, read_database, read_files, write_database, write_files

STEPS_PATH = Path(__file__).with_name("steps.py")


@dataclass(frozen=True)
class Job:
    input: str
    """A file of `data.TABLES`, or a server and its content, as in `postgres:cases`."""
    actions: list
    peers: dict
    """Maps a script in `peers/` to the name of this job in that script."""
    columns: str = "id, text, label"
    """The SQL expressions that must be equal in the outputs of all tools, in any row order."""
    output: str = "files"
    """`files`, or the kind of database to write to."""
    row_count: int | None = None
    """Overrides `--rows`."""
    peer_arguments: tuple[str, ...] = ()
    """Passed to each peer script after the job name, the input and the output."""
    updates: tuple[str, ...] = ()
    """Statements that change the input database between an untimed first run and the measured run."""
    deletes: tuple[str, ...] = ()
    """Like `updates`. They are also applied to the output of a peer before its checksum, since it misses deletes."""


READ_FILES, WRITE_PARQUET = read_files("$in"), write_files("$out", format="parquet")
READ_TABLE = read_database("$in", tables="cases")
_CASE_COLUMNS = "id, text, label, is_refund::BOOLEAN, amount::DOUBLE, customer_id::BIGINT"
_FILE_PEERS = ("daft", "duckdb", "polars")


def create_prep_job(file):
    split = create_action("split", key="id", seed=42, train=80, validation=10, test=10)
    return Job(
        file,
        [
            READ_FILES,
            split,
            filter_action("is_refund == true"),
            create_action("select", fields="id,text,label"),
            write_files("$out"),
        ],
        dict.fromkeys(_FILE_PEERS, "prep"),
    )


def create_conversion_job(file, columns=_CASE_COLUMNS, peers=_FILE_PEERS):
    read = read_files("$in", combine="all.jsonl") if file.endswith("files") else READ_FILES
    return Job(file, [read, WRITE_PARQUET], dict.fromkeys(peers, "convert"), columns)


def create_transform_job(
    name, *actions, columns=_CASE_COLUMNS, file="cases.parquet", read=READ_FILES, peers=("duckdb",)
):
    return Job(file, [read, *actions, WRITE_PARQUET], dict.fromkeys(peers, name), columns)


def create_load_job(server, mode="replace", file="cases.parquet"):
    merge_config = {"key": "id"} if mode == "merge" else {}
    return Job(
        file,
        [READ_TABLE if ":" in file else READ_FILES, write_database("$out", mode, table="cases", **merge_config)],
        {"dlt": mode},
        columns=_CASE_COLUMNS,
        output=server,
    )


def create_replica_job(mode):
    """Return a job that updates a copy of a table after 1% of its rows were updated and 0.1% were deleted."""
    incremental = {"incremental": {"cursor": "created_at"}} if mode == "mirror" else {}
    return Job(
        "postgres:versioned",
        [read_database("$in", tables="cases", **incremental), write_database("$out", mode)],
        {"dlt": "incremental"} if incremental else {},
        columns=_CASE_COLUMNS,
        output="postgres",
        updates=(
            "UPDATE cases SET amount = amount + 1, "
            "created_at = TIMESTAMP '2021-01-01' + number % 86400 * INTERVAL '1 second' WHERE number % 100 = 0",
        ),
        deletes=("DELETE FROM cases WHERE number % 1000 = 1",),
    )


def create_extract_job(server):
    return Job(f"{server}:cases", [READ_TABLE, WRITE_PARQUET], {"dlt": "copy"}, _CASE_COLUMNS)


def create_range_job(input, read, peers):
    return Job(
        input,
        [read, filter_action("number >= $lower and number < $upper"), WRITE_PARQUET],
        dict.fromkeys(peers, "range"),
        columns=f"number, {_CASE_COLUMNS}",
        peer_arguments=("$lower", "$upper"),
    )


_CHECKS = [{"not_null": ["id"]}, {"unique": ["id"]}, {"expression": "amount >= 0"}]
_JOIN_QUERY = "SELECT id, text, amount, region FROM cases JOIN customers USING (customer_id)"
_SPLIT_WORDS = create_action(
    "flat_map", function=f"{STEPS_PATH}:split_words", schema={"id": "VARCHAR", "word": "VARCHAR"}
)
_COUNT_WORDS = create_action(
    "map_batches", function=f"{STEPS_PATH}:count_words", schema={"id": "VARCHAR", "words": "BIGINT"}
)

JOBS = {
    "prep-jsonl": create_prep_job("cases.jsonl"),
    "prep-csv": create_prep_job("cases.csv"),
    "prep-parquet": create_prep_job("cases.parquet"),
    "csv-to-parquet": create_conversion_job("cases.csv"),
    "jsonl-to-parquet": create_conversion_job("cases.jsonl"),
    "xlsx-to-parquet": create_conversion_job("sheet.xlsx", f"{_CASE_COLUMNS}, created_at::TIMESTAMP", peers=["polars"]),
    "flat-map": Job(
        "texts.parquet", [READ_FILES, _SPLIT_WORDS, WRITE_PARQUET], {"daft": "yield-words", "vane": "words"}, "id, word"
    ),
    "flat-map-as-list": Job("texts.parquet", [READ_FILES, _SPLIT_WORDS, WRITE_PARQUET], {"daft": "words"}, "id, word"),
    "postgres-to-parquet": create_extract_job("postgres"),
    "parquet-to-postgres": create_load_job("postgres"),
    "postgres-to-postgres": create_load_job("postgres", file="postgres:cases"),
    "ten-rows": Job(
        "cases.jsonl", [READ_FILES, WRITE_PARQUET], {"dlt": "lines", "imports": ""}, _CASE_COLUMNS, row_count=10
    ),
    "nested-chats": create_conversion_job(
        "chats.jsonl", "id, user.plan, messages[4].content, messages[1].tokens::BIGINT"
    ),
    "gzip": create_conversion_job("cases.jsonl.gz"),
    "small-files": create_conversion_job("small.files"),
    "small-files-s3": create_conversion_job("s3:small.files", peers=["daft"]),
    "500-columns": create_conversion_job("wide.csv", "id, c0::BIGINT, c250::DOUBLE, c497"),
    "50kb-documents": create_prep_job("documents.jsonl"),
    "embeddings": create_conversion_job("vectors.jsonl", "id, embedding[1]::DOUBLE, embedding[384]::DOUBLE"),
    "non-ascii": create_prep_job("foreign.csv"),
    "quoted-newlines": create_prep_job("multiline.csv"),
    "100-actions": create_transform_job(
        "chain", *(filter_action(f"customer_id != {number}") for number in range(100)), peers=("daft", "duckdb")
    ),
    "map-batches": create_transform_job("lengths", _COUNT_WORDS, columns="id, words", peers=["daft"]),
    "200-tables": Job("postgres:tables", [read_database("$in"), WRITE_PARQUET], {"dlt": "tables"}, _CASE_COLUMNS),
    "mariadb-to-parquet": create_extract_job("mariadb"),
    "parquet-to-mariadb": create_load_job("mariadb"),
    "sqlite-to-parquet": create_extract_job("sqlite"),
    "parquet-to-sqlite": create_load_job("sqlite"),
    "merge-postgres": create_load_job("postgres", "merge"),
    "mirror-postgres": create_replica_job("mirror"),
    "replace-postgres": create_replica_job("replace"),
    "derive": create_transform_job(
        "derive",
        create_action("derive", fields={"label": "upper(label)", "gross": "amount * 1.2", "size": "len(text)"}),
        columns="id, label, gross, size",
    ),
    "dedupe": create_transform_job("dedupe", create_action("dedupe", key=["customer_id", "label"])),
    "dedupe-text": create_transform_job("dedupe-text", create_action("dedupe", key=["text"])),
    "sql-join": create_transform_job(
        "join",
        read_files("$customers", "people", combine="customers"),
        create_action("sql", input=["read", "people"], queries=[{"name": "out", "query": _JOIN_QUERY}]),
        columns="id, text, region",
        read=read_files("$in", combine="cases"),
    ),
    "split-stratified": create_transform_job(
        "exact", create_action("split", seed=42, stratify="label", train=80, test=20)
    ),
    "check": create_transform_job("check", create_action("check", checks=_CHECKS)),
    "split-root": create_transform_job(
        "root",
        create_action("split", root="customers", train=80, test=20),
        file="sqlite:shop",
        read=read_database("$in"),
        columns="id, customer_id",
    ),
    "subset": create_transform_job(
        "subset",
        create_action("subset", root="customers", expression="region == 'north'"),
        file="sqlite:shop",
        read=read_database("$in"),
        columns="id, customer_id",
    ),
    "parquet-range": create_range_job("numbered.parquet", READ_FILES, peers=("duckdb", "polars")),
    "hive-day": create_transform_job(
        "day",
        filter_action('day == "2030-01-05"'),
        columns=f"day::DATE, {_CASE_COLUMNS}",
        file="daily.hive",
        read=read_files("$in", combine="cases.parquet"),
        peers=("duckdb", "polars"),
    ),
    "postgres-range": create_range_job("postgres:numbered", READ_TABLE, peers=("polars",)),
}
