"""Turns a path that depends on the run's date into a glob for all dates."""

import re
from itertools import takewhile


def to_date_glob(path: str, other_day_path: str, run_id: str) -> str:
    """Return a glob of the segments of `path` before the first that is unresolved, which has a NUL."""
    pairs = zip(path.split("/"), other_day_path.split("/"), strict=False)
    resolved_pairs = takewhile(lambda pair: "\0" not in pair[0], pairs)
    return "/".join(
        segment if segment == other else _generalize_segment(segment, other, run_id)
        for segment, other in resolved_pairs
    )


def _generalize_segment(segment: str, other_day_segment: str, run_id: str) -> str:
    """Put wildcards for its digits, and for words such as a month's name."""
    segment = segment.replace(run_id, re.sub("[A-Z]", "?", run_id.partition("-")[0]) + "-*")
    segment = re.sub("[A-Za-z]+", lambda word: word[0] if word[0] in other_day_segment else "[A-Za-z]*", segment)
    return re.sub("[0-9]", "[0-9]", segment)
