# The source is your own copy of the Chinook database (github.com/lerocha/chinook-database):
#
#   runner run workflows/mirror-chinook.yaml -p source=postgresql://localhost/chinook
#
# Give its large tables a column last_update that every insert and update sets. The other tables are compared in full.
name: mirror-chinook
description: Keeps a replica equal to the Chinook database, including deleted rows and schema changes.
params:
  source: postgresql://localhost/chinook
  replica: sqlite:///out/chinook.db
trigger:
  cron: {pattern: "0 3 * * *", timezone: Europe/Berlin}
actions:
  - name: read
    type: database_source
    connection: << params.source >>
    config:
      incremental: {cursor: {"*": last_update}}
  - name: names
    type: rename
    config: {tables: snake_case, columns: snake_case}
  - name: write
    type: database_sink
    connection: << params.replica >>
    config: {mode: mirror}
