"""Reads batches from files and databases, and writes batches to them. It does not depend on workflows."""

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec


def _preload_mysql_extension() -> None:
    """Import the C extension of mysql-connector-python, if it is installed. This must precede the import of pyarrow.

    After pyarrow there is no static thread-local storage left for it, and without it reads take six times as long.
    """
    if find_spec("_mysql_connector"):
        with suppress(ImportError):
            import_module("_ssl")  # Otherwise the whole process would use the extension's bundled OpenSSL.
            import_module("_mysql_connector")


_preload_mysql_extension()
