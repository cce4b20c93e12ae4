name: chunk-documents
description: Splits a directory of documents into overlapping chunks, with a Python class.
actions:
  - name: read
    type: object_store_source
    config: {path: ../samples/documents, format: text, combine: chunks.jsonl}
  - name: chunk
    type: flat_map
    config:
      function: steps.py:Chunker
      schema: {path: VARCHAR, chunk: INTEGER, text: VARCHAR}
  - name: write
    type: object_store_sink
    config: {path: out}
