name: fine-tuning
description: Converts chat logs to Parquet shards for fine-tuning, so that no user or chat appears in two parts of the split.
actions:
  - name: read
    type: object_store_source
    config: {path: ../samples/chats.jsonl}
  - name: answered
    type: filter
    config:
      expression: 'rating >= 4 and any(messages, #.role == "assistant")'
  - name: distinct
    type: dedupe
    config: {key: messages}
  - name: parts
    type: split
    config: {key: user.id, seed: 42, train: 80, validation: 10, test: 10}
  - name: no-leaks
    type: check
    config:
      checks:
        - disjoint: [user.id]
        - disjoint: [messages]
        - rows: {min: 1}
  - name: slim
    type: select
    config: {fields: [id, messages]}
  - name: write
    type: object_store_sink
    config: {path: out/fine-tuning, format: parquet, max_rows_per_file: 50}
