"""JSON lines, and JSON files of any layout."""
