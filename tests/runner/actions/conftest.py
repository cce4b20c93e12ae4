import pytest


@pytest.fixture
def company_database(sqlite):
    """A schema with a foreign key cycle, a self-reference, a composite key and an unrelated table."""
    sqlite.execute_sql(
        "CREATE TABLE teams (id INTEGER PRIMARY KEY, lead INTEGER REFERENCES staff)",
        "CREATE TABLE staff (id INTEGER PRIMARY KEY, team INTEGER REFERENCES teams, boss INTEGER REFERENCES staff)",
        "CREATE TABLE days (who INTEGER REFERENCES staff, day TEXT, PRIMARY KEY (who, day))",
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, who INTEGER, day TEXT, FOREIGN KEY (who, day) REFERENCES days)",
        "CREATE TABLE unrelated (id INTEGER PRIMARY KEY)",
        "INSERT INTO teams VALUES (1, 2), (2, 5)",
        "INSERT INTO staff VALUES (1, 1, NULL), (2, 1, 1), (3, 1, 1), (4, 1, 3), (5, 2, NULL)",
        "INSERT INTO days VALUES (1, 'a'), (4, 'a'), (4, 'b'), (5, 'a')",
        "INSERT INTO notes VALUES (1, 4, 'b'), (2, 1, 'a'), (3, NULL, NULL)",
        "INSERT INTO unrelated VALUES (1)",
    )
    return sqlite
