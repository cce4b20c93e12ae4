from runner.actions.transforms.python import PythonAction
from runner.engine.operators.type_inference import INFER_TYPES_FOR_ROWS
from runner.engine.operators.udf import FlatMapOperator


class FlatMap(PythonAction):
    """Calls a Python function on each row, in parallel on all cores.

    The function returns a dict, an iterable of dicts, or None.
    """

    example = "function: steps.py:words\nschema: {id: VARCHAR, word: VARCHAR}"
    operator_type = FlatMapOperator
    inference_options = INFER_TYPES_FOR_ROWS
