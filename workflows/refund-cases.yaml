name: refund-cases
description: Splits support cases 80/10/10, and keeps three fields of the refunds.
params:
  out: out/refund-cases
actions:
  - name: read
    type: object_store_source
    config: {path: ../samples/order-cases.jsonl}
  - name: parts
    type: split
    config: {key: id, seed: 42, train: 80, validation: 10, test: 10}
  - name: refunds
    type: filter
    config:
      expression: is_refund == true
  - name: slim
    type: select
    config: {fields: [id, text, label]}
  - name: write
    type: object_store_sink
    config:
      path: << params.out >>
