"""Generates deterministic inputs. Every value is a function of the row index, so all machines get the same data."""

import gzip
import shutil
from itertools import batched
from pathlib import Path

import duckdb
import xlsxwriter

MAX_SHEET_ROWS = 1 << 20
WORDS = (
    "order refund parcel late broken thanks please invoice missing colour size delivery account charged twice "
    "wrong item support, returned package"
)
NON_ASCII_WORDS = (
    "注文 返金 посылка Rückgabe καθυστέρηση ありがとう 배송 factură 📦 حساب größe été ошибка, 商品 çağrı naïve "
    "遅延 ขอบคุณ "
    "señal żółć"
)


def build_text_sql(word_count, salt=0, words=WORDS, separator_sql="' '"):
    word_list = f"[{words.split()}[1 + (hash(i, j, {salt}) % 20)::INT] for j in range({word_count})]"
    return f"array_to_string({word_list}, {separator_sql})"


def build_choice_sql(salt, *choices):
    return f"{list(choices)}[1 + (hash(i, {salt}) % {len(choices)})::INT]"


def build_case_columns(text_sql):
    return f"""'case-' || lpad(i::VARCHAR, 8, '0') AS id, {text_sql} AS text,
        {build_choice_sql(1, "billing", "shipping", "product", "other")} AS label,
        {build_choice_sql(2, "website", "e-mail", "telephone")} AS channel,
        {build_choice_sql(3, "en-GB", "de-DE", "fr-FR")} AS language, hash(i, 4) % 10 < 3 AS is_refund,
        (hash(i, 5) % 100000) / 100 AS amount,
        (hash(i, 6) % 200000)::BIGINT AS customer_id,
        TIMESTAMP '2030-01-01' + to_seconds((hash(i, 7) % 30000000)::BIGINT) AS created_at"""


_ID_COLUMN = "'case-' || lpad(i::VARCHAR, 8, '0') AS id"
_TURN_TEMPLATE = "{{'role': '{}', 'content': {}, 'tokens': (hash(i, {}) % 500)::BIGINT}}"
_TURNS = ", ".join(
    _TURN_TEMPLATE.format(("user", "assistant")[turn % 2], build_text_sql(12, turn), turn) for turn in range(4)
)
_WIDE_COLUMN_TEMPLATES = (
    "(hash(i, {0}) % 100000)::BIGINT",
    "(hash(i, {0}) % 100000) / 100",
    "'v' || hash(i, {0}) % 1000",
)

# Maps a table name to its select list, and the divisor that gives its row count from `--rows`.
TABLES = {
    "cases": (build_case_columns(build_text_sql(15)), 1),
    "foreign": (build_case_columns(build_text_sql(15, words=NON_ASCII_WORDS)), 1),
    "multiline": (
        build_case_columns(f"""{build_text_sql(7)} || chr(10) || '"quoted"' || chr(10) || {build_text_sql(7, 1)}"""),
        1,
    ),
    "small": (build_case_columns(build_text_sql(15)), 2),
    "sheet": (build_case_columns(build_text_sql(15)), 4),
    "numbered": (f"i AS number, {build_case_columns(build_text_sql(15))}", 1),
    "daily": (f"DATE '2030-01-01' + (i % 100)::INT AS day, {build_case_columns(build_text_sql(15))}", 1),
    "texts": (f"{_ID_COLUMN}, {build_text_sql(20)} AS text", 10),
    "customers": (f"i AS customer_id, {build_choice_sql(1, 'north', 'south', 'east', 'west')} AS region", 10),
    "chats": (
        f"{_ID_COLUMN}, {{'id': (hash(i) % 50000)::BIGINT, 'plan': {build_choice_sql(1, 'free', 'pro')}}} "
        f"AS user, [{_TURNS}] AS messages",
        4,
    ),
    "wide": (
        f"{_ID_COLUMN}, "
        + ", ".join(f"{_WIDE_COLUMN_TEMPLATES[index % 3].format(index)} AS c{index}" for index in range(499)),
        20,
    ),
    "documents": (
        f"{_ID_COLUMN}, hash(i, 4) % 10 < 3 AS is_refund, 'x' AS label, "
        f"repeat({build_text_sql(700, separator_sql='chr(10)')}, 10) AS text",
        200,
    ),
    "vectors": (
        f"{_ID_COLUMN}, [(hash(i, j) % 2000001)::BIGINT / 1000000 - 1 for j in range(384)]::DECIMAL(7, 6)[]::DOUBLE[] "
        "AS embedding",
        20,
    ),
}
_COPY_OPTIONS = {"csv": "FORMAT csv", "jsonl": "FORMAT json", "hive": "FORMAT parquet, PARTITION_BY day"}


def write_workbook(source_path: Path, path: Path) -> None:
    """Write the Parquet file `source_path` as one sheet with shared strings, as Excel does, up to its row limit."""
    rows = duckdb.sql(f"FROM '{source_path}' LIMIT {MAX_SHEET_ROWS - 1}")
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([rows.columns, *rows.fetchall()]):
            sheet.write_row(index, 0, row)


def generate_file(directory: Path, name: str, row_count: int) -> Path:
    """Return the path of the input `name`, such as `cases.csv`, and generate it if it does not exist.

    The extension `files` denotes a directory with one JSONL file per 100 rows, and `hive` a Parquet tree that is
    partitioned by `day`.
    """
    path = directory / f"{row_count}-{name}"
    if path.exists():
        return path
    table, _, extension = name.partition(".")
    temp_path = directory / f"partial-{name}"
    if extension.endswith(".gz"):
        source_path = generate_file(directory, name.removesuffix(".gz"), row_count)
        with open(source_path, "rb") as source, gzip.open(temp_path, "wb", 6) as target:
            shutil.copyfileobj(source, target)
    elif extension == "files":
        temp_path.mkdir()
        with open(generate_file(directory, f"{table}.jsonl", row_count), "rb") as source:
            for index, lines in enumerate(batched(source, 100, strict=False)):
                (temp_path / f"{index:06}.jsonl").write_bytes(b"".join(lines))
    elif extension == "xlsx":
        write_workbook(generate_file(directory, f"{table}.parquet", row_count), temp_path)
    elif extension == "parquet":
        select_list, divisor = TABLES[table]
        query = f"SELECT {select_list} FROM range({max(10, row_count // divisor)}) r(i)"
        duckdb.sql(f"COPY ({query}) TO '{temp_path}' (ROW_GROUP_SIZE {max(2048, 122880 // divisor)})")
    else:
        source_path = generate_file(directory, f"{table}.parquet", row_count)
        duckdb.sql(f"COPY (FROM '{source_path}') TO '{temp_path}' ({_COPY_OPTIONS[extension]})")
    return temp_path.rename(path)
