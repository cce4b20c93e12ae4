from runner.actions.transforms.python import PythonAction
from runner.engine.operators.udf import MapBatchesOperator


class MapBatches(PythonAction):
    """Calls a Python function on Arrow tables, in parallel on all cores.

    The function returns a table, an iterable of tables, or None.
    """

    example = "function: steps.py:Scorer\nschema: {id: VARCHAR, score: DOUBLE}\nbatch_size: 256"
    operator_type = MapBatchesOperator
