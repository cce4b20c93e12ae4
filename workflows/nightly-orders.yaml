name: nightly-orders
description: Appends the orders that are new or changed since the last run.
trigger:
  cron: {pattern: "30 2 * * *", timezone: Europe/Berlin}
actions:
  - name: read
    type: database_source
    connection: sqlite:///../samples/shop.db
    config:
      tables: [orders]
      incremental: {cursor: updated_at, lookback: 1h}
  - name: sane
    type: check
    config:
      per_increment: true  # Check uniqueness within each run only: a changed order is appended again with the same id.
      checks:
        - not_null: [customer_id]
        - unique: [id]
  - name: write
    type: object_store_sink
    config: {path: out/orders, format: parquet, mode: append}
