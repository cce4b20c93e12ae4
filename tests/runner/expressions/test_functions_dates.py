import datetime as dt
import json
import random
import re
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from tests.project import ROOT, create_action, filter_action, read_files
from tests.runner.expressions.function_helpers import FORMATS, assert_filter_fails, assert_values_on_row, derive_columns

ROW = {"text": "2031-03-09T17:05:08.25+02:00", "zone": "America/New_York", "span": "-1h30m45.5s", "count": 2}
EXPECTED_VALUES = {
    "date(text).Hour()": 15,
    "date(text).Nanosecond()": 250_000_000,
    "date(text).YearDay()": 68,
    "date(text).Weekday().String()": "Sunday",
    "date(text).Month().String()": "March",
    "date(text).UnixMilli()": 1_930_835_108_250,
    "date(text).UnixNano()": 1_930_835_108_250_000_000,
    "date(text).String()": "2031-03-09 15:05:08.25 +0000 UTC",
    "date(text).In(timezone(zone)).String()": "2031-03-09 11:05:08.25 -0400 EDT",
    "date(text).In(zone).IsDST()": True,
    "date(text).IsDST()": False,
    "date(text).In(zone).Location().String()": "America/New_York",
    "date(text).In(zone).UTC().Hour()": 15,
    "date(text).In('+05:30').Format('15:04 MST')": "20:35 +0530",
    "date(text).In(zone).AddDate(0, 0, -1).Format('Jan 2 15:04 MST')": "Mar 8 11:05 EST",
    "date(text).In(zone).Add(duration('-24h')).Format('Jan 2 15:04 MST')": "Mar 8 10:05 EST",
    "(date(text).In(zone) - duration('24h')).Hour()": 10,
    "(duration('1h') + date(text).In(zone)).Hour()": 12,
    "let local = date(text).In(zone); count > 0 ? local.Hour() : nil": 11,
    "(count > 0 ? date(text).In(zone) : date(text)).Hour()": 11,
    "(count < 0 ? date(text).In(zone) : date(text)).Hour()": 15,
    "(date(text).In(zone) ?? date(text)).Hour()": 11,
    "[date(text).In(zone)][0].Hour()": 15,
    "now(timezone(zone)).Location()": "America/New_York",
    "date(text).AddDate(count, -13, 20).Format('2006-01-02')": "2032-02-29",
    "date(text).Sub(date('2031-03-09')).String()": "15h5m8.25s",
    "date(text).Before(date('2031-03-10'))": True,
    "date(text).After(date('2031-03-10'))": False,
    "date(text).Equal(date(text).In(zone))": True,
    "date(text).Compare(date('2031-03-10'))": -1,
    "date(text).IsZero()": False,
    "date('0001' + text[4:4] + '-01-01').IsZero()": True,
    "date(text).Truncate(duration('168h')).Format('Monday 2 15:04')": "Monday 3 00:00",
    "date(text).Round(duration('500ms')).Format('05.000')": "08.500",
    "date(text).Round(duration('-1h')).Format('05.000')": "08.250",
    "date(text).In('Asia/Kolkata').Truncate(duration('1h')).Format('15:04')": "20:30",
    "date(text).Format('Mon Month _2 __2 002 _2006 06 1 3 4 5 pm')": "Sun Month  9  68 068 _2031 31 3 3 5 8 pm",
    "date(text).Format('05.0 05,99999 05.000000000 Z07 -07')": "08.2 08,25 08.250000000 Z +00",
    "date(text).In(zone).Format('Z0700 -07:00:00 Z070000')": "-0400 -04:00:00 -040000",
    "date(text).In(zone).Format('%j %H %z %%')": "068 11 -0400 %",
    "date(text).Format('')": "",
    "date(text, '2006-01-02T15:04:05Z07:00', zone).Format('15:04 -07:00')": "17:05 +02:00",
    "duration(span).Minutes()": -90.75833333333334,
    "duration(span).Milliseconds()": -5_445_500,
    "duration(span).Nanoseconds()": -5_445_500_000_000,
    "duration(span).Abs().String()": "1h30m45.5s",
    "duration(span).Truncate(duration('1m')).String()": "-1h30m0s",
    "duration(span).Round(duration('1s')).String()": "-1h30m46s",
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_date_and_duration_functions_return_expected_values(project, file_format):
    assert_values_on_row(project, file_format, ROW, EXPECTED_VALUES)


def test_documented_examples_return_their_documented_values(project):
    examples = re.findall(r'^\| `(date\(".*)` \| `(.*)` \|$', (ROOT / "docs/functions.md").read_text(), re.M)
    expected = {expression: [json.loads(result)] for expression, result in examples}
    assert expected
    assert derive_columns(project, "jsonl", [{"id": 1}], expected) == expected


DEFAULT_FORMAT_CASES = {
    "2031-03-01": "2031-03-01 00:00:00",
    "2031-03-01 18:45": "2031-03-01 18:45:00",
    "2031-03-01 8:45:00,5": "2031-03-01 08:45:00.5",
    "2031-03-01T18:45:00-03:30": "2031-03-01 22:15:00",
    "18:45:07": "0000-01-01 18:45:07",
    "01 Mar 69 18:45 UTC": "1969-03-01 18:45:00",
    "Saturday, 01-Mar-31 18:45:07 GMT": "2031-03-01 18:45:07",
    "Sat, 01 Mar 2031 18:45:07 GMT": "2031-03-01 18:45:07",
    None: None,
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_one_column_may_mix_the_default_formats(project, file_format):
    expected = {"date(text).Format('2006-01-02 15:04:05.9')": list(DEFAULT_FORMAT_CASES.values())}
    assert derive_columns(project, file_format, [{"text": text} for text in DEFAULT_FORMAT_CASES], expected) == expected


def test_date_uses_the_date_format_of_the_source(project):
    project.write("in.csv", "id,day\n1,02.03.2031\n2,03.02.2031\n")
    project.write_workflow(
        read_files("in.csv", date_format="%d.%m.%Y"), filter_action("date(day).Month() == day.Day()+1")
    )
    assert [int(row["id"]) for row in project.collect()] == [1]


LAYOUT_CASES = [
    ("1/3/2031", "02/01/2006", "UTC", "2031-03-01 00:00:00 +0000 UTC"),
    ("20310301184507", "20060102150405", "UTC", "2031-03-01 18:45:07 +0000 UTC"),
    ("mARCH  1, 31 12:05am", "January _2, 06 3:04pm", "UTC", "2031-03-01 00:05:00 +0000 UTC"),
    ("2032 366 12PM", "2006 002 3PM", "UTC", "2032-12-31 12:00:00 +0000 UTC"),
    ("2031 (07.120000000)", "2006 (05.999)", "UTC", "2031-01-01 00:00:07.12 +0000 UTC"),
    ("2031-07-01 +0200", "2006-01-02 -0700", "Europe/Zurich", "2031-07-01 00:00:00 +0200 CEST"),
    ("2031-07-01 Z", "2006-01-02 Z07:00", "Europe/Zurich", "2031-07-01 00:00:00 +0000 UTC"),
    ("2031-11-02 01:30 EST", "2006-01-02 15:04 MST", "America/New_York", "2031-11-02 01:30:00 -0500 EST"),
    ("2031-04-01 12:00 EST", "2006-01-02 15:04 MST", "America/New_York", "2031-04-01 13:00:00 -0400 EDT"),
    ("2031-11-02 01:30", "2006-01-02 15:04", "America/New_York", "2031-11-02 01:30:00 -0400 EDT"),
    ("2031-03-09 02:30", "2006-01-02 15:04", "America/New_York", "2031-03-09 01:30:00 -0500 EST"),
    ("2031-03-30 02:30", "2006-01-02 15:04", "Europe/Zurich", "2031-03-30 03:30:00 +0200 CEST"),
    ("1.7.2031 8h", "%d.%m.%Y %Hh", "Asia/Tokyo", "2031-07-01 08:00:00 +0900 JST"),
    ("203171", "%Y%m%d", "UTC", "2031-07-01 00:00:00 +0000 UTC"),
    ("2031-060 .5 +01:00", "%Y-%j .%f %z", "UTC", "2031-03-01 00:00:00.5 +0100 +0100"),
    ("2031 07.5 07", "2006 05.0 05", "UTC", "2031-01-01 00:00:07.5 +0000 UTC"),
    ("x", "x", "UTC", "0000-01-01 00:00:00 +0000 UTC"),
    ("2031", None, "UTC", None),
    ("2031", "2006", None, None),
]


@pytest.mark.parametrize("file_format", FORMATS)
def test_layout_and_zone_may_differ_between_rows(project, any_block_size, file_format):
    rows = [{"text": text, "layout": layout, "zone": zone} for text, layout, zone, _ in LAYOUT_CASES]
    expected = {"date(text, layout, zone).String()": [case[-1] for case in LAYOUT_CASES]}
    assert derive_columns(project, file_format, rows, expected) == expected


ZONE_NAMES = ["UTC", "Europe/Zurich", "America/St_Johns", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Apia"]


@pytest.mark.parametrize("file_format", FORMATS)
def test_local_times_agree_with_python(project, file_format):
    rng = random.Random(file_format)
    start = dt.datetime(1920, 1, 1, tzinfo=dt.UTC)
    instants = [start + dt.timedelta(microseconds=rng.randrange(10**16)) for _ in range(300)]
    times = [instant.astimezone(ZoneInfo(rng.choice(ZONE_NAMES))) for instant in instants]
    transition = dt.datetime(2050, 10, 30, 1, tzinfo=dt.UTC)
    times += [(transition + dt.timedelta(seconds=shift)).astimezone(ZoneInfo("Europe/Zurich")) for shift in (-1, 0, 1)]
    rows = [{"text": time.astimezone(dt.UTC).isoformat(), "zone": str(time.tzinfo)} for time in times]
    layout = "Monday January 02 2006 03:04:05.000000 PM -07:00:00"
    models = {
        "Year()": lambda time: time.year,
        "Day()": lambda time: time.day,
        "Weekday()": lambda time: time.isoweekday() % 7,
        "Minute()": lambda time: time.minute,
        "Unix()": lambda time: int(time.replace(microsecond=0).timestamp()),
        "Format('Mon Jan 06 002 15 MST')": lambda time: time.strftime("%a %b %y %j %H %Z"),
        "Format('%d %B %Y %I:%M:%S %p')": lambda time: time.strftime("%d %B %Y %I:%M:%S %p"),
        f"Format('{layout}').date('{layout}').Equal(date(text))": lambda time: True,
        "UTC().AddDate(0, 0, -400).YearDay()": lambda time: (time.astimezone(dt.UTC) - dt.timedelta(400)).timetuple()[
            7
        ],
    }
    expected = {f"date(text).In(zone).{method}": list(map(model, times)) for method, model in models.items()}
    assert derive_columns(project, file_format, rows, expected) == expected


def test_typed_columns_keep_their_precision_and_are_in_utc(project):
    table = pa.table(
        {
            "precise": pa.array([-1], pa.timestamp("ns")),
            "zoned": pa.array([0], pa.timestamp("ms", "Asia/Tokyo")),
            "day": [dt.date(2031, 10, 31)],
            "span": pa.array([1500], pa.duration("ns")),
        }
    )
    expected = {
        "precise.String()": ["1969-12-31 23:59:59.999999999 +0000 UTC"],
        "precise.UnixMicro()": [-1],
        "precise.AddDate(1, 0, 0).Nanosecond()": [999_999_999],
        "precise.Truncate(duration('1ms')).UnixNano()": [-1_000_000],
        "precise.Format('%j %f')": ["365 999999"],
        "zoned.Hour()": [0],
        "date(zoned, '', 'Asia/Tokyo').Hour()": [9],
        "date(day, '', 'Asia/Tokyo').UTC().Hour()": [15],
        "day.AddDate(0, 1, 0).Format('Jan 2')": ["Dec 1"],
        "span.String()": ["1.5µs"],
        "span.Seconds()": [1.5e-6],
    }
    assert derive_columns(project, "parquet", table, expected) == expected


def test_date_with_a_zone_is_written_in_utc(project):
    project.write("in.jsonl", [ROW])
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("derive", fields={"local": "date(text).In(zone)"}),
        create_action("derive", fields={"hour": "local.Hour()"}),
    )
    assert project.collect()[0]["hour"] == 15


@pytest.mark.parametrize(
    "cases",
    [
        {"0": "0s", "+.5h": "30m0s", "1.s": "1s", "2d1ms": "48h0m0.001s", "1500µs": "1.5ms", "-3000ns": "-3µs"},
        {"7us": "7µs", "-010ms": "-10ms", "90s": "1m30s", "0m": "0s", "1h": "1h0m0s", "2d": "48h0m0s", None: None},
    ],
)
def test_durations_are_parsed_and_formatted_in_go_syntax(project, cases):
    expected = {"duration(text).String()": list(cases.values())}
    assert derive_columns(project, "csv", [{"text": text} for text in cases], expected) == expected


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("text", "expression", "expected"),
    [
        ("soon", "date(text)", '"soon" does not fit'),
        ("01 Mar 31 18:45 EST", "date(text)", "unknown offset; pass its zone"),
        ("2031 JST", "date(text, '2006 MST', 'Europe/Zurich')", "unknown offset"),
        ("29/02/2031", "date(text, '02/01/2006')", '"29/02/2031" is not a date in the calendar'),
        ("2031 366", "date(text, '2006 002')", "is not a date in the calendar"),
        ("01/13/2031", "date(text, '02/01/2006')", 'does not match the layout "02/01/2006"'),
        ("130", "date(text, '1504')", "does not match the layout"),
        ("01/13/2031", "date(text, '%d/%m/%Y')", "does not match format"),
        ("1 1", "date(text, '%j %j')", "repeats a code"),
        ("07.1234567", "date(text, '05')", "more precise than one microsecond"),
        ("Mars/Olympus", "now().In(text)", '"Mars/Olympus" is not a time zone'),
        ("Europe", "timezone(text)", "is not a time zone"),
        ("2031-03-01", "date(text).AddDate(40000, 0, 0)", "30,000 years"),
        ("2300-01-01", "date(text).UnixNano()", "overflow"),
        ("1 h", "duration(text)", '"1 h" is not a duration'),
        ("1ns", "duration(text)", "not a whole number of microseconds"),
        ("9999999999999h", "duration(text)", "longer than"),
    ],
)
def test_invalid_value_is_an_error_with_its_line(project, file_format, text, expression, expected):
    location = "in.jsonl:2" if file_format == "jsonl" else "in.csv:3"
    assert_filter_fails(project, file_format, [{"text": None}, {"text": text}], expression, location, expected)


@pytest.mark.parametrize("expression", ["timezone('Local')", "now('Zurich')", "date(text, '2006', '+25:00')"])
def test_unknown_constant_zone_fails_validation(project, expression):
    assert_filter_fails(project, "jsonl", [ROW], expression, "is not a time zone", code=2)
