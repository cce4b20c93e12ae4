"""Orders files by the dates or numbers in their names, so that the rows of a later file are read last."""

import posixpath
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import dropwhile, zip_longest

from connectors.files.source import FileSource
from connectors.interfaces import Ordering, Source
from connectors.storage.file import StoredFile
from runner.actions.base import create_config_error

_YEAR = r"(?:19|20)\d\d"
_YEAR_FIRST = re.compile(rf"(?<!\d){_YEAR}(?:([._/-])\d\d?\1\d\d?(?!\d)|(?:0[1-9]|1[0-2])[0-3]\d)", re.A)
_OTHER_DATE = re.compile(
    rf"(?<!\d)(?:(\d\d?)([._-])(\d\d?)\2({_YEAR})|(\d\d)()(\d\d)({_YEAR})|(\d\d)([.-])(\d\d)\10(\d\d))(?!\d)", re.A
)
_NUMBER = re.compile(r"\d{9,}\.\d+|\d+", re.A)


class CombinedFileSource(FileSource, frozen=True):
    listing: Sequence[StoredFile]
    """All files of the source, including those that earlier runs have read."""

    def with_ordering(self, ordering: Ordering) -> Source:
        listing = self.listing if ordering.rereads_later_rows else self.files
        files = _select_files(self.files, listing, self.options.text_format.date_format)
        is_unchanged = [file.name for file in files] == [file.name for file in self.files]
        return self if is_unchanged else FileSource(files, self.options)


def _select_files(
    new_files: Sequence[StoredFile], listing: Sequence[StoredFile], date_format: str
) -> Sequence[StoredFile]:
    """Return `listing` in the order of a full run, from the first index at which the delivered files differ."""
    new_names = {file.name for file in new_files}
    delivered = _sort_files([file for file in listing if file.name not in new_names], date_format)
    pairs = zip_longest(_sort_files(listing, date_format), delivered)
    return [file for file, _ in dropwhile(lambda pair: pair[0] is pair[1], pairs)]


def _sort_files(files: Sequence[StoredFile], date_format: str) -> Sequence[StoredFile]:
    """Return `files` in time order if their paths, or else their distinct base names, differ only in digits."""
    paths = [file.name for file in files]
    for names in (paths, list(map(posixpath.basename, paths))):
        if len({_NUMBER.sub("0", name) for name in names}) == 1 and len(set(names)) == len(names):
            return [files[index] for index in _compute_time_order(names, date_format)]
    return files


def _compute_time_order(names: Sequence[str], date_format: str) -> list[int]:
    """Return the indices of `names` in time order. Raises if it is ambiguous and `date_format` does not decide."""
    orders = {}
    for field_order in ("dmy", "mdy", "ymd"):
        keys = [_extract_numbers(name, field_order) for name in names]
        if all(key is not None for key in keys):
            orders[field_order] = sorted(range(len(names)), key=lambda index: keys[index] or [])
    configured_order = "".join(re.findall("%([dmyY])", date_format)).lower()
    if "dmy" in orders and configured_order != "mdy" and (date := _OTHER_DATE.search(names[0])) and "." in date[0]:
        orders.pop("mdy", None)  # A date with "." separators is rarely month-first.
    if configured_order in orders:
        return orders[configured_order]
    if not orders:
        return list(range(len(names)))
    first_order, *other_orders = orders.values()
    index_pairs = (pair for order in other_orders for pair in zip(first_order, order, strict=True))
    if conflict := next((pair for pair in index_pairs if pair[0] != pair[1]), None):
        raise create_config_error(
            f'"keep: last" needs to know which of {names[conflict[0]]} and {names[conflict[1]]} is later. '
            'Set "date_format", such as "%d/%m/%Y" if the day comes first, or write the dates in names as 2031-03-01.',
            "path",
        )
    return first_order


def _extract_numbers(name: str, field_order: str) -> list[Decimal] | None:
    """Return the numbers in `name`, with a date normalized to year, month, day.

    Returns None if the date is invalid in `field_order`, such as "dmy".
    """
    date, year_first_date = _OTHER_DATE.search(name), _YEAR_FIRST.search(name)
    if date and not (year_first_date and year_first_date.start() <= date.start()):
        first_field, _, second_field, third_field = (group for group in date.groups() if group is not None)
        parts = dict(zip(field_order, map(int, (first_field, second_field, third_field)), strict=True))
        if not (1 <= parts["m"] <= 12 and 1 <= parts["d"] <= 31):
            return None
        name = f"{name[: date.start()]}{parts['y']} {parts['m']} {parts['d']}{name[date.end() :]}"
    return list(map(Decimal, _NUMBER.findall(name)))
