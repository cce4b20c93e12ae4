"""Queries on the cursor column, by which an incremental source finds new rows."""

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from connectors.databases.model import TableScan
from connectors.errors import RunnerError
from connectors.parameterized_text import Identifier, ParameterizedText, TextParts, strip_trailing_semicolon

if TYPE_CHECKING:
    from connectors.databases.session import Session

type CursorValue = list[str]
"""The name of a Python type and the text of a value, as the state stores them."""
type CursorBound = tuple[str, CursorValue | None]
"""A comparison operator and its operand. Without an operand it selects every row that has a cursor value."""

_DEFAULT_LOOKBACK = dt.timedelta(minutes=10)
_MAX_ZONE_OFFSET = dt.timedelta(hours=14)
_VALUE_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "str": str,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
}


def _parse_cursor_value(cursor_value: CursorValue) -> Any:
    return _VALUE_PARSERS[cursor_value[0]](cursor_value[1])


def is_in_future(cursor_value: CursorValue) -> bool:
    """Return whether `cursor_value` is a date or timestamp that is in the future in every time zone."""
    value = _parse_cursor_value(cursor_value)
    return isinstance(value, dt.date) and value > _convert_timestamp(dt.datetime.now(dt.UTC) + _MAX_ZONE_OFFSET, value)


def _convert_timestamp(timestamp: dt.datetime, sample: dt.date) -> dt.date:
    """Convert the UTC `timestamp` to the type and time zone awareness of `sample`."""
    if not isinstance(sample, dt.datetime):
        return timestamp.date()
    return timestamp.replace(microsecond=0, tzinfo=dt.UTC if sample.tzinfo else None)


class CursorSummary(Struct, frozen=True):
    max_value: Any
    row_count: int
    null_count: int
    earlier_count: int
    """The number of rows below the start. `max_value` excludes them."""


class Cursor(Struct, frozen=True):
    session: Session
    scan: TableScan
    column: str

    @property
    def _source(self) -> TextParts:
        if query := self.scan.query:
            *parts, last = query.parts
            return ("(", *parts, strip_trailing_semicolon(last) if isinstance(last, str) else last, "\n) q")
        return (self.session.sql.format_scan_source(self.scan),)

    def _create_error(self, message: str, config_key: str) -> RunnerError:
        return RunnerError(message, location=f'table "{self.scan.table}"', config_path=("incremental", config_key))

    def _encode_value(self, value: Any) -> CursorValue:
        if type(value).__name__ not in _VALUE_PARSERS:
            raise self._create_error(
                f'the cursor "{self.column}" is a {type(value).__name__}. Use a number, a date or a timestamp.',
                "cursor",
            )
        return [type(value).__name__, str(value)]

    def read_summary(self, start: CursorValue | None) -> CursorSummary:
        """Count the rows, and find the maximum from `start` on. With an index, only the count scans the table."""
        session, column, condition = self.session, Identifier(self.column), self._format_condition([(">=", start)])
        with session.connection.translate_errors("read", self.scan.table):
            max_value, recent_count = session.connection.execute(
                ParameterizedText(("SELECT max(", column, "), count(*) FROM ", *self._source, " WHERE ", *condition))
            )[0]
            if isinstance(max_value, str) and (
                timestamp := session.reader.find_max_text_timestamp(column, self._source)
            ):
                max_value = timestamp
            row_count, value_count = session.connection.execute(
                ParameterizedText(("SELECT count(*), count(", column, ") FROM ", *self._source))
            )[0]
        return CursorSummary(max_value, int(row_count), int(row_count - value_count), int(value_count - recent_count))

    def validate_not_null(self, summary: CursorSummary) -> None:
        if summary.null_count:
            raise self._create_error(
                f'{summary.null_count:,} rows have no value in the cursor "{self.column}", and would be missed. '
                "Set a value in those rows.",
                "cursor",
            )

    def find_max_value(self, summary: CursorSummary, previous_max: CursorValue | None) -> CursorValue | None:
        """Return the maximum of the column and `previous_max`."""
        max_value = summary.max_value
        if max_value is None:
            return previous_max
        if previous_max and not isinstance(max_value, str) and _parse_cursor_value(previous_max) > max_value:
            return previous_max
        return self._encode_value(max_value)

    def subtract_lookback(
        self, cursor_value: CursorValue, lookback: dt.timedelta | Decimal | None, min_value: CursorValue | None
    ) -> CursorValue:
        """Return the start of the next read. It is at least `min_value`, since earlier rows have no stored digests."""
        value = _parse_cursor_value(cursor_value)
        if is_in_future(cursor_value):  # New rows will have values near the current time in some zone.
            earliest_time = dt.datetime.now(dt.UTC) - _MAX_ZONE_OFFSET
            midnight = dt.datetime.combine(earliest_time, dt.time())  # A column of timestamps may hold only dates.
            value = _convert_timestamp(midnight, value)
        if isinstance(value, dt.date) and not isinstance(lookback, Decimal):
            value -= _DEFAULT_LOOKBACK if lookback is None else lookback
        elif isinstance(lookback, Decimal) and not isinstance(value, str | dt.date):
            value -= type(value)(lookback)
        elif lookback:
            raise self._create_error(
                '"lookback" must be a duration such as 10m for a time, and a number for a number.', "lookback"
            )
        if min_value and not isinstance(value, str) and _parse_cursor_value(min_value) > value:
            return min_value
        return self._encode_value(value)

    def select_rows(self, *bounds: CursorBound, columns: Sequence[str] = ()) -> TableScan:
        """Return a scan of the rows within `bounds`, with all columns unless `columns` names some."""
        return self._select_where(self._format_condition(bounds), columns)

    def select_null_rows(self) -> TableScan:
        return self._select_where((Identifier(self.column), " IS NULL"))

    def select_no_rows(self) -> TableScan:
        return self._select_where(("1 = 0",))

    def _select_where(self, condition: TextParts, columns: Sequence[str] = ()) -> TableScan:
        if self.scan.query:
            names = self.session.sql.format_names(columns) or "*"
            return replace(
                self.scan, query=ParameterizedText((f"SELECT {names} FROM ", *self._source, " WHERE ", *condition))
            )
        scan = self.scan.with_columns(columns) if columns else self.scan
        return replace(scan, where=ParameterizedText(condition))

    def count_rows(self, *bounds: CursorBound) -> int:
        query = ParameterizedText(("SELECT count(*) FROM ", *self._source, " WHERE ", *self._format_condition(bounds)))
        with self.session.connection.translate_errors("read", self.scan.table):
            return int(self.session.connection.query_value(query))

    def count_rows_since(self, start: dt.datetime | None, sample: CursorValue) -> int:
        """Count the rows from `start` to the present, in any time zone. `sample` is a value of the cursor."""
        timestamps = {">=": start and start - _MAX_ZONE_OFFSET, "<=": dt.datetime.now(dt.UTC) + _MAX_ZONE_OFFSET}
        bounds = [
            (operator, self._encode_value(_convert_timestamp(timestamp, _parse_cursor_value(sample))))
            for operator, timestamp in timestamps.items()
            if timestamp
        ]
        return self.count_rows(*bounds)

    def find_value_below(self, stop: CursorValue, row_count: int) -> CursorValue | None:
        """Return the value of the row that is `row_count` rows below `stop`, or None if there are fewer rows."""
        column, condition = Identifier(self.column), self._format_condition([("<", stop)])
        order = (" ORDER BY ", column, " DESC", self.session.sql.format_offset_clause(row_count))
        with self.session.connection.translate_errors("read", self.scan.table):
            rows = self.session.connection.execute(
                ParameterizedText(("SELECT ", column, " FROM ", *self._source, " WHERE ", *condition, *order))
            )
        return self._encode_value(rows[0][0]) if rows else None

    def _format_condition(self, bounds: Sequence[CursorBound]) -> TextParts:
        column = Identifier(self.column)
        parts: TextParts = (column, " IS NOT NULL")
        for operator, cursor_value in bounds:
            if cursor_value:
                value = _parse_cursor_value(cursor_value)
                parts += (" AND ", *self.session.reader.compile_cursor_comparison(column, operator, value))
        return parts
