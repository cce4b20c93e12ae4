import subprocess
import sys

from runner.expressions.functions import FUNCTIONS, HIGHER_ORDER_FUNCTIONS


def test_each_function_is_defined_once():
    names = [*FUNCTIONS, *HIGHER_ORDER_FUNCTIONS]
    assert len(set(names)) == len(names)


def test_string_function_does_not_import_the_date_functions():
    script = "import sys, runner.expressions.evaluator as module; module.FUNCTIONS['upper']; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "runner.expressions.functions.strings" in modules
    assert "runner.expressions.functions.dates" not in modules
