"""The registry selects a dialect by URL scheme, and the dialects stay independent of the neutral modules."""

import ast
import graphlib
from importlib import import_module
from pathlib import Path

import pytest

from connectors.databases import registry
from connectors.databases.dialect import Dialect, load_dialect
from connectors.databases.url import DatabaseUrl

PACKAGE = "connectors.databases"
PACKAGE_DIRECTORY = Path(registry.__file__).parent


def read_import_graph():
    """Return the modules that each module of the package imports, including lazy and type-only imports."""
    paths = {
        ".".join((PACKAGE, *path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)): path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        imported_names = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                imported_names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        graph[module] = imported_names & paths.keys()
    return graph


def test_modules_have_no_import_cycle():
    graphlib.TopologicalSorter(read_import_graph()).prepare()


def test_dialect_package_is_imported_only_by_its_own_modules():
    for module, imported_modules in read_import_graph().items():
        packages = {name.rpartition(".")[0] for name in imported_modules}
        assert packages <= {PACKAGE, module.rpartition(".")[0]}, module


def test_every_registry_entry_names_a_dialect():
    for entry in registry.DIALECTS.values():
        assert isinstance(import_module(f"{PACKAGE}.{entry.module}").DIALECT, Dialect)


@pytest.mark.parametrize(
    ("scheme", "loader_name"),
    [
        ("POSTGRES", "PostgresLoader"),
        ("postgresql+pg8000", "GenericPostgresLoader"),
        ("mariadb+pymysql", "MySqlLoader"),
        ("mssql", "MssqlLoader"),
        ("mssql+pyodbc", "MssqlLoader"),
        ("firebird", "SqlAlchemyLoader"),
    ],
)
def test_scheme_selects_its_dialect(scheme, loader_name):
    assert load_dialect(DatabaseUrl.parse_url(f"{scheme}://127.0.0.1/db", "")).loader.__name__ == loader_name
