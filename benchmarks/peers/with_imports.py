"""The baseline for a short run: imports the runner's libraries and connects to DuckDB."""

from importlib import import_module

for name in ("yaml", "pydantic", "jinja2", "click", "fsspec", "pyarrow"):
    import_module(name)
import_module("duckdb").connect()
