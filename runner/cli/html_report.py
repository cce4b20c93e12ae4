"""Renders a run report as one self-contained HTML page without scripts."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from msgspec import Struct

from runner.cli.console import format_count

_BOX_WIDTH, _BOX_HEIGHT, _HORIZONTAL_GAP, _VERTICAL_GAP = 190, 48, 30, 40
_MAX_OUTPUT_COUNT = 500


class _Box(Struct, frozen=True):
    action: dict[str, Any]
    column: int
    level: int

    @property
    def x(self) -> int:
        return 2 + self.column * (_BOX_WIDTH + _HORIZONTAL_GAP)

    @property
    def y(self) -> int:
        return 2 + self.level * (_BOX_HEIGHT + _VERTICAL_GAP)


def _compute_layout(actions: list[dict[str, Any]]) -> dict[str, _Box]:
    """Position each action below its inputs, in the first column where its edges cross no other box."""
    boxes: dict[str, _Box] = {}
    occupied_cells: set[tuple[int, int]] = set()
    for action in actions:
        input_boxes = [boxes[name] for name in action["inputs"] if name in boxes]
        level = max((box.level + 1 for box in input_boxes), default=0)
        column = min((box.column for box in input_boxes), default=0)
        crossed_levels = range(min((box.level + 1 for box in input_boxes), default=0), level + 1)
        while any((column, crossed_level) in occupied_cells for crossed_level in crossed_levels):
            column += 1
        occupied_cells.update((column, crossed_level) for crossed_level in crossed_levels)
        boxes[action["name"]] = _Box(action, column, level)
    return boxes


def _build_edge(source: _Box, target: _Box) -> dict[str, Any]:
    (x1, y1), (x2, y2) = (source.x + _BOX_WIDTH // 2, source.y + _BOX_HEIGHT), (target.x + _BOX_WIDTH // 2, target.y)
    if len(target.action["inputs"]) == 1 and target.action["type"] != "workflow":
        row_count = target.action["rows_in"]
    else:
        row_count = source.action["rows_out"]
    path = f"M{x1},{y1} C{x1},{y1 + 14} {x2},{y1 + 4} {x2},{y1 + 22} L{x2},{y2 - 1}"
    is_first_input = target.action["inputs"][0] == source.action["name"]
    label_x, label_y = (x2 + 8, y2 - 10) if is_first_input else (x1 + 8, y1 + 16)
    return {"path": path, "x": label_x, "y": label_y, "rows": row_count}


def render_html_report(report: dict[str, Any]) -> str:
    boxes = _compute_layout(report["actions"])
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = format_count
    return environment.from_string(files(__package__).joinpath("html_report.html").read_text("utf-8")).render(
        report=report,
        boxes=boxes.values(),
        edges=[
            _build_edge(boxes[name], box) for box in boxes.values() for name in box.action["inputs"] if name in boxes
        ],
        box_size=(_BOX_WIDTH, _BOX_HEIGHT),
        width=max((box.x for box in boxes.values()), default=0) + _BOX_WIDTH + 4,
        height=max((box.y for box in boxes.values()), default=0) + _BOX_HEIGHT + 4,
        max_seconds=max((action["seconds"] for action in report["actions"]), default=0) or 1,
        max_output_count=_MAX_OUTPUT_COUNT,
    )
