name: shop-sample
description: Copies 5% of a shop's customers, with their orders and every row that those orders reference.
actions:
  - name: read
    type: database_source
    connection: sqlite:///../samples/shop.db
  - name: sample
    type: subset
    config: {root: customers, fraction: 0.05, seed: 7}
  - name: whole
    type: check
    config:
      checks: [{relationships: true}]
  - name: write
    type: database_sink
    connection: sqlite:///out/shop-sample.db
    config: {mode: replace}
