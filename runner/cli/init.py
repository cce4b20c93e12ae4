"""`runner init`."""

import os

from connectors.errors import RunnerError
from connectors.storage.local import LocalStore
from runner.cli.console import print_status
from runner.errors import WorkflowError

_STARTER_WORKFLOW = """\
name: starter
params:
  least: 20                      # Change it with: runner run workflow.yaml -p least=50
actions:
  - name: read
    type: object_store_source
    config:
      path: data/orders.csv      # A file, a directory, a glob, or a URL such as s3://bucket/orders/
  - name: large
    type: filter
    config:
      expression: amount >= << params.least >>
  - name: parts
    type: split
    config: {key: id, seed: 42, train: 80, test: 20}
  - name: write
    type: object_store_sink
    config:
      path: out
      format: jsonl              # Or csv, tsv, json, parquet, arrow
"""
_PRODUCTS = ("kettle", "lamp", "rug", "chair", "mug")


def write_starter_project(directory: str) -> None:
    orders = (
        f"{number},{_PRODUCTS[number % 5]},{number * 37 % 90 + 5}.50,2031-03-{number % 28 + 1:02}\n"
        for number in range(1, 41)
    )
    files = {"workflow.yaml": _STARTER_WORKFLOW, "data/orders.csv": "id,product,amount,day\n" + "".join(orders)}
    contents_by_path = {os.path.normpath(os.path.join(directory, name)): text for name, text in files.items()}
    if existing_paths := [path for path in contents_by_path if os.path.lexists(path)]:
        message = f"{existing_paths[0]} exists already. Specify a new directory: runner init my-workflow"
        raise WorkflowError([RunnerError(message)])
    for path, text in contents_by_path.items():
        LocalStore().write(os.path.abspath(path), text.encode())
    print_status(f"wrote {' and '.join(contents_by_path)}\nnext: runner run {next(iter(contents_by_path))}")
