"""A mutation fuzzer for the CSV sniffer and parser. The `csv` module is the oracle.

RUNNER_FUZZ_SECONDS sets the duration, and RUNNER_FUZZ_SEED the seed.
"""

import csv
import faulthandler
import io
import os
import random
import re
import time
from itertools import product

import pytest

from connectors.errors import RunnerError
from tests.csv_reading import read_batches, to_cells

SEED_FILES = [
    b'id,name,amount\n1,"Ann, B",2.5\n2,"say ""hi""",\n3,"two\nlines",7\n',
    b"Sales report;;\n;;\nid;day;amount\r\n1;2031-03-01;2,5\r\n2;2031-03-02;3,5\r\nTotal;;6\r\n",
    b'"Source","Ledger",\n\n"Country","Code","1960","1961",\n"Aland","ALA","49.2","",\n"Bor","BOR","","5",\n',
    b'id\ttext\tlabel\n1\t"It starts\tpos\n2\tplain\tneg\n3\tends"\tpos\n4\t"Night" train\tneg\n',
    b"id\ts\tn\n1\ta\\\tb\t\\N\n2\tc\\\\d\t4\n3\te\\\nf\t5\n",
    b"sku|qty|price\nA1|4|7.5|\nB2|5|8.5|\n(2 rows)\n",
    b"2031-02-27,Corner Shop,7.80\n2031-02-28,'Bakery, Ltd',3.10\n",
    b"remark\nfine\n\nZo\xc3\xab\nleft;right\n",
    b"name,city,job\nAnn,Paris,cook\nBob,Rome\nCy,Oslo,vet\n",
]
TOKENS = [
    *(bytes([byte]) for byte in b',,;\t\t|"""\'\\\n\n\r 07a\0\xff'),
    *(b"\r\n", b'""', b"\\N", b'\\"', b"\xef\xbb\xbf", b"\xc2\xa0", b"Total", b"2031", b"sep=;\n", b"#"),
]
SETTINGS = {
    "delimiter": [",", "\t", ";"],
    "quote": ['"', "'", "none"],
    "escape": ["\\", "none"],
    "header": [True, False, ["a", "b", "c"]],
    "skip_rows": [0, 1, 2, "auto"],
    "skip_footer": [0, 1, 2, "auto"],
    "pad_rows": [True],
}
CASE_TIMEOUT_SECONDS = 60
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
BLANK_LINE = re.compile(r"[ \t,;|]*[\r\n]+")


def mutate_content(rng, content):
    for _ in range(rng.choice([0, 1, 1, 2, 3, 6])):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 1, 5, 30])
        line = rng.choice(rng.choice([content or b"\n", *SEED_FILES[:2]]).splitlines(keepends=True))
        replacement = rng.choice([b"", *rng.choices(TOKENS, k=3), content[start:end] * 2, line])
        content = content[:start] + replacement + content[end:]
    return content


def read_result(path, block_bytes, settings):
    """Return the cells and the warnings, or None and the error. Any exception but `RunnerError` fails the test."""
    try:
        batches = read_batches(path, block_bytes, **settings)
    except RunnerError as error:
        return None, str(error)
    return to_cells(batches), " ".join(warning for batch in batches for warning in batch.warnings)


def normalize_rows(rows):
    """Remove what the reader may normalize: blank rows, trailing blank cells, spaces and null markers."""
    rows = ([(cell or "").replace("\\N", "").strip() for cell in row] for row in rows)
    return [row[: max(index for index, cell in enumerate(row) if cell) + 1] for row in rows if any(row)]


def parse_with_oracle(lines, delimiter, quote, escape, skips_spaces):
    """Return the rows of `lines` according to the `csv` module, or None if they are malformed."""
    text = "".join(lines)
    if escape:  # The module reads every escaped character literally.
        controls = dict(zip("0bfnrtvZ", "\0\b\f\n\r\t\v\x1a", strict=True))
        literals = {character: character for character in f"\\\"'\t\r\n{delimiter}"} | controls
        text = re.sub(r"\\(.?)", lambda match: "\\" + literals.get(match[1], match[0]), text, flags=re.S)
    reader = csv.reader(
        io.StringIO(text + "\n", newline=""),
        delimiter=delimiter,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar=escape,
        skipinitialspace=skips_spaces,
        strict=True,
    )
    try:
        return list(reader)
    except csv.Error:
        return None


def list_oracle_results(content, settings, warnings):
    """Yield the rows for each dialect that `settings` allow, without the lines that they or `warnings` say to skip."""
    lines = LINE.findall(content.decode("utf-8-sig", errors="replace"))
    start = settings["skip_rows"] if isinstance(settings.get("skip_rows"), int) else 0
    delimiters = [settings["delimiter"]] if "delimiter" in settings else list(",;\t|")
    if directive := re.search(r'read the line "sep=(.)"', warnings):
        start, delimiters = max(start, 1), [*delimiters, directive[1]]
    if title := re.search(r"The header is line (\d+)", warnings):
        start = int(title[1]) - 1
    if footer := re.search(r":(\d+): skipped a footer", warnings):
        lines = lines[: int(footer[1]) - 1]
    lines = lines[start:]
    while lines and settings.get("header", True) is True and BLANK_LINE.fullmatch(lines[0]):
        del lines[0]
    quote = "none" if "quotes are read as text" in warnings else settings.get("quote", '"')
    escape = "\\" if settings.get("escape") == "\\" else None
    for delimiter in delimiters:
        # Unlike the module, the reader allows whitespace around a quoted name.
        padding = " " if delimiter == "\t" else " \t"
        pattern = f"""(?<=["'])[{padding}]+|[{padding}]+(?=["'])"""
        trimmed_lines = [re.sub(pattern, "", line) for line in lines[:1]] + lines[1:]
        for text_lines, skips_spaces in product((lines, trimmed_lines), (False, True)):
            rows = parse_with_oracle(text_lines, delimiter, None if quote == "none" else quote, escape, skips_spaces)
            if rows is not None:
                yield rows


def normalize_header(rows):
    """Remove generated names from the first of `rows`, and the quotes and whitespace in its names."""
    names = [re.sub(r"""^column\d+$|["'\s]""", "", name) for row in rows[:1] for name in row]
    return normalize_rows([names]) + rows[1:]


def assert_agrees_with_oracle(content, settings, cells, warnings):
    has_header = settings.get("header", True) is True
    normalize = normalize_header if has_header else list
    actual = normalize(normalize_rows(cells if has_header else cells[1:]))
    for oracle_rows in list_oracle_results(content, settings, warnings):
        # The first row is the header even if its only name is "".
        if actual in (normalize(normalize_rows(oracle_rows)), normalize_rows(normalize(oracle_rows))):
            return
    pytest.fail(f"{content!r} with {settings} is misread as {cells}")


def check_case(rng, project):
    content = mutate_content(rng, rng.choice(SEED_FILES))
    settings = {key: rng.choice(values) for key, values in SETTINGS.items() if rng.random() < 0.2}
    path = project.write(rng.choice(["in.csv", "in.tsv"]), content)
    try:
        cells, messages = read_result(path, 1 << 20, settings)
        assert read_result(path, rng.choice([4, 16, 40]), settings)[0] == cells, "the block size changes the result"
        if cells is not None and settings.get("skip_footer") in (1, 2):
            if all_cells := read_result(path, 1 << 20, settings | {"skip_footer": 0})[0]:
                assert cells == all_cells[: len(cells)]
                assert len(normalize_rows(all_cells[len(cells) :])) <= settings["skip_footer"]
        elif cells is not None:
            assert_agrees_with_oracle(content, settings, cells, messages)
    except BaseException as error:
        error.add_note(f"{path.name}: {content!r} with {settings}")
        raise
    return cells is not None


def test_mutated_files_are_read_as_the_csv_module_reads_them_or_refused(project):
    rng = random.Random(int(os.environ.get("RUNNER_FUZZ_SEED", "0")))
    deadline = time.monotonic() + float(os.environ.get("RUNNER_FUZZ_SECONDS", "3"))
    outcomes = {True: 0, False: 0}
    while time.monotonic() < deadline or not all(outcomes.values()):
        # This replaces pytest's timeout for the test with one for each case.
        faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True, file=2)
        outcomes[check_case(rng, project)] += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{outcomes[True]:,} files read, {outcomes[False]:,} refused")
