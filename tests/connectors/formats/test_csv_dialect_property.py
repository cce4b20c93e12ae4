"""One table in random dialects gives that table or an error, and the advice of the errors leads to the table."""

import gzip
import random

import pytest

from tests.csv_reading import read_cells_with_advice

TABLE = [
    ["id", "name", "day", "amount", "note"],
    ["1", "Ann, B; C|D", "2031-03-01", "12.5", None],
    ["2", 'the "x" O\'Neil', "2031-03-02", "7", "a\tb"],
    ["3", "Zoë", None, "0.5", "two\nlines"],
    ["4", "Total Recall", "2031-03-04", None, None],
    ["5", "Cy", "2031-03-05", "10", "C:\\new"],
]
TITLES = [
    ["Sales report"],
    ["Sales, March"],
    [None, None, "Quarterly figures"],
    ["Source", "Ledger"],
    ["Printed:", "2031-04-01"],
    [],
]
FOOTERS = [["Total", None, None, "30", None], [None, "Total:", None, "30", None], ["Source: the ledger"], ["(5 rows)"]]


def write_random_dialect(rng):
    """Return the text of `TABLE` in a random dialect, and the settings that describe it."""
    delimiter, line_break = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    quote, escape = rng.choice([('"', ""), ('"', ""), ("'", ""), ('"', "\\"), ("", "\\")])
    quotes_all, has_header, trims_rows, pads_titles_and_footers = (
        rng.random() < share for share in (0.3, 0.8, 0.2, 0.5)
    )
    header_suffix, row_suffix = (rng.choice(["", "", delimiter]) * has_header for _ in range(2))

    def format_cell(cell):
        if cell is None:
            return "\\N" if escape and delimiter == "\t" else ""
        cell = cell.replace("\\", "\\\\") if escape else cell
        if not quote:
            return cell.replace(delimiter, "\\" + delimiter).replace("\n", "\\\n")
        if quotes_all or set(cell) & {delimiter, quote, "\n"}:
            return quote + cell.replace(quote, (escape or quote) + quote) + quote
        return cell

    def format_row(cells):
        line = delimiter.join(map(format_cell, cells))
        return line.rstrip(delimiter) if trims_rows and quote else line + row_suffix

    def format_note(cells):
        padding = [None] * (len(TABLE[0]) - len(cells)) if pads_titles_and_footers else []
        return delimiter.join(format_cell(cell) if cell else "" for cell in [*cells, *padding])

    titles = rng.sample(TITLES, rng.choice([0, 0, 1, 2, 3])) if has_header else []
    footers = rng.sample(FOOTERS, rng.choice([0, 0, 1, 2]))
    lines = list(map(format_note, titles))
    if has_header:
        lines.append(delimiter.join(map(format_cell, TABLE[0])) + header_suffix)
    for cells in TABLE[1:]:
        lines += [format_row(cells), *[format_note([])] * (rng.random() < 0.15)]
    text = line_break.join([*lines, *map(format_note, footers)]) + line_break * rng.randrange(3)
    settings = {
        "delimiter": delimiter,
        "quote": quote or "none",
        "escape": escape or "none",
        "header": has_header,
        "skip_rows": len(titles),
        "skip_footer": len(footers),
        "pad_rows": True,
    }
    return text, settings


@pytest.mark.parametrize("seed", range(10))
def test_random_dialect_gives_the_table_after_following_the_advice(project, seed):
    rng = random.Random(seed)
    for _ in range(60):
        text, settings = write_random_dialect(rng)
        content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        name = "in.tsv" if settings["delimiter"] == "\t" else "in.csv"
        path = project.write(f"{name}.gz", gzip.compress(content)) if seed % 2 else project.write(name, content)
        names, *rows = read_cells_with_advice(path, settings, rng.choice([8, 50, 1 << 20]))
        assert rows == TABLE[1:], text
        assert names == (TABLE[0] if settings["header"] else [f"column{number}" for number in range(1, 6)]), text
