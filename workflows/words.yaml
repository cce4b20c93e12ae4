name: words
description: Outputs one row for each word of each case, with a Python function.
actions:
  - name: read
    type: object_store_source
    config: {path: ../samples/order-cases.jsonl}
  - name: words
    type: flat_map
    config:
      function: steps.py:words
      schema: {id: VARCHAR, position: INTEGER, word: VARCHAR}
  - name: write
    type: object_store_sink
    config: {path: out/words.parquet}
