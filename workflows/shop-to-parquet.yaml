name: shop-to-parquet
description: Writes every table of a database as a Parquet file.
params:
  out: out/shop
connections:
  shop:
    url: << env.SHOP_URL | default("sqlite:///../samples/shop.db") >>
actions:
  - name: read
    type: database_source
    connection: shop
  - name: write
    type: object_store_sink
    config:
      path: << params.out >>
      format: parquet
