"""`flat_map` and `map_batches`. Every test runs on both executors."""

import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest

from tests.project import create_action, read_files, wait_until, write_database, write_files

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module", autouse=True)
def ray_connection(request):
    """Connects once, because that takes seconds. Without Ray, the local executor is still tested."""
    if find_spec("ray") is None:
        yield
        return
    import ray

    with ray.init(request.getfixturevalue("ray_cluster"), log_to_driver=False):
        yield


@pytest.fixture(params=["local", "ray"])
def project(project, request):
    if request.param == "ray":
        project.options = ["--ray-address", request.getfixturevalue("ray_address")]
    project.write("in.jsonl", [{"n": number} for number in range(100)])
    return project


def write_udf_workflow(project, code, schema, type_="flat_map", name="f", output_path="out.jsonl", **options):
    project.write_code("steps.py", code)
    return project.write_workflow(
        read_files("in.jsonl"),
        create_action(type_, "py", function=f"steps.py:{name}", schema=schema, **options),
        write_files(output_path),
    )


def read_column(project, name):
    return [row[name] for row in project.read_output_rows("out.jsonl")]


def read_block_sizes(project):
    with pa.ipc.open_file(project / "out.arrow") as reader:
        return [size for index in range(reader.num_record_batches) if (size := reader.get_batch(index).num_rows)]


def test_dicts_iterables_and_none_keep_the_input_order(project):
    project.write_code("helper.py", "def duplicate_row(n): return [{'n': n, 'extra': 1}, {'n': n, 'note': 'x'}]")
    code = """
        from helper import duplicate_row
        def reuse_row(n):
            row = {}
            for row["n"] in (n, -n):
                yield row
        def f(row):
            n = row["n"]
            print("at", n)
            return [None, {"n": n}, duplicate_row(n), reuse_row(n)][n % 4]
    """
    write_udf_workflow(project, code, {"note": "VARCHAR", "n": "INTEGER"}).run()
    assert read_column(project, "n") == [value for n in range(100) for value in [[], [n], [n, n], [n, -n]][n % 4]]
    assert list(project.read_output_rows("out.jsonl")[0].items()) == [("note", None), ("n", 1)]


def test_long_integers_reach_every_sink(project, sqlite):
    values = [1234567890123456789, None, 8]
    project.write("in.jsonl", [{"n": value} for value in values])
    project.write_code("steps.py", "def f(row): return row")
    sinks = [write_files(f"out.{extension}", extension) for extension in ("jsonl", "parquet", "csv")]
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("flat_map", function="steps:f", schema={"n": "BIGINT"}),
        *sinks,
        write_database(sqlite.url, table="t"),
    ).run()
    assert (
        project.read_output_rows("out.jsonl")
        == project.read_output_rows("out.parquet")
        == project.read_output_rows("in.jsonl")
    )
    assert (project.read_text("out.csv"), sqlite.execute_sql("SELECT * FROM t")) == (
        "n\n1234567890123456789\n\n8\n",
        [(value,) for value in values],
    )


def test_bound_method_returns_nested_types(project):
    code = """
        class Tool:
            def make(self, row):
                return {"s": {"a": (1, 2.5), "d": "2031-03-01"}, "m": {"k": 1}, "j": [1, "x"], "v": [1, 2]}
        tool = Tool()
    """
    write_udf_workflow(
        project,
        code,
        {"s": "STRUCT(a DOUBLE[], d DATE, b TEXT)", "m": "MAP(TEXT, INT)", "j": "JSON", "v": "FLOAT[2]"},
        name="tool.make",
    ).run()
    assert project.read_output_rows("out.jsonl")[0] == {
        "s": {"a": [1.0, 2.5], "d": "2031-03-01", "b": None},
        "m": {"k": 1},
        "j": [1, "x"],
        "v": [1.0, 2.0],
    }


def test_generator_may_mutate_a_yielded_list(project):
    code = "def f(row):\n  seen = []\n  for n in range(2):\n    seen.append(n)\n    yield {'seen': seen}"
    write_udf_workflow(project, code, {"seen": "INT[]"}).run()
    assert read_column(project, "seen")[:2] == [[0], [0, 1]]


STATEFUL_CLASS_CODE = """
    import os, time, uuid
    class f:
        def __init__(self):
            self.token = uuid.uuid4().hex
        def __call__(self, row):
            time.sleep(0.005)
            return {"token": self.token, "pid": os.getpid(), "uses_ray": "RAY_RAYLET_PID" in os.environ}
"""
STATEFUL_CLASS_SCHEMA = {"token": "TEXT", "pid": "BIGINT", "uses_ray": "BOOLEAN"}


@pytest.mark.parametrize("backend", [None, "subprocess_task", "subprocess_actor", "ray_task", "ray_actor"])
def test_backend_determines_the_processes_and_instances(project, backend, ray_address):
    uses_ray = backend.startswith("ray") if backend else bool(project.options)

    is_actor = not backend or backend.endswith("actor")
    options = {"execution_backend": backend, "actor_number": 2 if is_actor and backend else None}
    write_udf_workflow(project, STATEFUL_CLASS_CODE, STATEFUL_CLASS_SCHEMA, **options).run()
    tokens, pids = set(read_column(project, "token")), set(read_column(project, "pid"))
    assert set(read_column(project, "uses_ray")) == {uses_ray}
    assert os.getpid() not in pids
    assert len(tokens) == len(pids) if is_actor else len(tokens) > len(pids)


def test_single_actor_creates_one_instance(project):
    write_udf_workflow(project, STATEFUL_CLASS_CODE, STATEFUL_CLASS_SCHEMA, actor_number=1).run()
    assert len(set(read_column(project, "token"))) == 1


def test_cpus_limit_the_workers(project):
    write_udf_workflow(
        project, STATEFUL_CLASS_CODE, STATEFUL_CLASS_SCHEMA, cpus=2 if project.options else len(os.sched_getaffinity(0))
    ).run()
    assert len(set(read_column(project, "pid"))) == 1


@pytest.mark.parametrize("options", [{"cpus": 10_000}, {"gpus": 1}, {"memory_bytes": 10**15}])
def test_unavailable_resources_fail_the_run(project, options):
    write_udf_workflow(project, STATEFUL_CLASS_CODE, STATEFUL_CLASS_SCHEMA, **options).assert_run_fails(
        'action "py"', "capacity for 0" if project.options else next(iter(options))
    )


BATCH_SIZE_CODE = "import pyarrow as pa\ndef f(table): return pa.table({'size': [len(table)] * len(table)})"


def test_batch_size_and_byte_limits_bound_the_input(project):
    def measure_sizes(**options):
        write_udf_workflow(project, BATCH_SIZE_CODE, {"size": "INT"}, "map_batches", **options).run()
        return set(read_column(project, "size"))

    assert measure_sizes(batch_size=8) == {8, 4}
    assert measure_sizes(batch_size=100) == {100}
    assert max(measure_sizes(batch_size=100, task_input_max_bytes=400)) < 50
    assert max(measure_sizes(batch_size=100, target_max_batch_bytes=400)) < 50


def test_min_task_batch_size_determines_the_task_count(project):
    backend = "ray_task" if project.options else "subprocess_task"
    write_udf_workflow(
        project,
        STATEFUL_CLASS_CODE,
        STATEFUL_CLASS_SCHEMA,
        execution_backend=backend,
        batch_size=10,
        min_task_batch_size=50,
    ).run()
    assert len(set(read_column(project, "token"))) == 2


def test_output_blocks_follow_the_size_options(project):
    def measure_sizes(type_="map_batches", code=BATCH_SIZE_CODE, **options):
        write_udf_workflow(
            project,
            code,
            {"size": "BIGINT"},
            type_,
            output_path="out.arrow",
            batch_size=10,
            min_task_batch_size=100,
            **options,
        ).run()
        return read_block_sizes(project)

    assert measure_sizes() == [100]
    assert measure_sizes(output_batch_size=30) == [30, 30, 30, 10]
    assert measure_sizes(output_batch_size=30, preserve_compute_batch_boundaries=True) == [10] * 10
    assert max(measure_sizes(output_target_max_bytes=200)) <= 25
    assert measure_sizes(
        "flat_map", "def f(row): return {'size': 1}", output_batch_size=30, preserve_compute_batch_boundaries=True
    ) == [30, 30, 30, 10]


def test_large_generator_runs_in_bounded_memory(project):
    project.write("in.jsonl", [{"n": 1}])
    code = """
        def get_rss_bytes():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        def f(row):
            initial_bytes = get_rss_bytes()
            for n in range(2_000_000):
                yield {"n": n, "pad": "x" * 150}
            assert get_rss_bytes() - initial_bytes < 200e6
    """
    assert (
        write_udf_workflow(project, code, {"n": "BIGINT", "pad": "TEXT"}, output_path="out.parquet").run_with_report()[
            "outputs"
        ][0]["rows"]
        == 2_000_000
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{'n': 1 // (row['n'] - 41)}", ["in.jsonl:42", "Traceback", 'steps.py", line 1, in f', "ZeroDivisionError"]),
        ("({'n': int('x' if row['n'] == 41 else 1)} for _ in 'ab')", ["in.jsonl:42", "Traceback", "ValueError"]),
        ("[{'n': 4.6 if row['n'] == 41 else 1}] * 100", ["in.jsonl:42", 'column "n"', "4.6 does not fit INTEGER"]),
        ("{'n': 2 ** 40}", ["in.jsonl:1", "does not fit INTEGER"]),
        ("{'n': '5'}", ["is VARCHAR, not INTEGER"]),
        ("{'n': True}", ["is BOOLEAN, not INTEGER"]),
        ("{'n': object()}", ["no column can hold"]),
        ("{'nn': 1}", ['never returns the column "n"', 'Did you mean "nn"?']),
        ("'text'", ["returned the str"]),
        ("[1]", ["among its rows"]),
        ("__import__('sys').exit(3)", ["Traceback", "SystemExit"]),
    ],
)
def test_failures_name_the_input_row(project, body, expected):
    stderr = write_udf_workflow(project, f"def f(row): return {body}", {"n": "INTEGER"}).assert_run_fails(
        'action "py"', *expected
    )
    assert "udf.py" not in stderr
    assert not (project / "out.jsonl").exists()


def test_map_batches_failures_name_the_cause(project):
    write_udf_workflow(project, "def f(table): return table.to_pydict()", {"n": "INT"}, "map_batches").assert_run_fails(
        "returned the dict", "in.jsonl:1"
    )
    write_udf_workflow(project, "def f(table): return table", {"n": "DECIMAL(2,1)"}, "map_batches").assert_run_fails(
        "in.jsonl:11", "does not fit"
    )
    write_udf_workflow(project, "def f(table): raise KeyError('k')", {"n": "INT"}, "map_batches").assert_run_fails(
        "Traceback", "KeyError"
    )


def test_crashed_worker_is_restarted_up_to_the_attempt_limit(project):
    code = f"""
        import os
        def f(row):
            yield row
            if row["n"] == 50:
                with open({str(project / "deaths")!r}, "a") as log:
                    if log.write("x") and log.tell() <= DEATHS:
                        log.close()
                        os._exit(9)
    """
    write_udf_workflow(project, code.replace("DEATHS", "2"), {"n": "INT"}, output_batch_size=1).run()
    assert read_column(project, "n") == list(range(100))
    cause = "the worker was lost" if project.options else "the worker exited with code 9"
    write_udf_workflow(project, code.replace("DEATHS", "99"), {"n": "INT"}).assert_run_fails(
        'action "py"', "failed after 3 attempts", cause
    )
    assert len(project.read_text("deaths")) == 6


def test_worker_killed_by_signal_is_reported_with_the_signal_name(project):
    code = "import os\ndef f(row): os.kill(os.getpid(), 9)"
    write_udf_workflow(project, code, {"n": "INT"}, execution_backend="subprocess_task").assert_run_fails(
        "task 1 failed after 3 attempts: the worker was killed by signal 9 (SIGKILL)", '"batch_size"'
    )


def is_process_alive(pid):
    status_path = Path(f"/proc/{pid}/status_path")
    return status_path.exists() and "zombie" not in status_path.read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_terminates_all_workers(project, signal_number):
    code = f"""
        import os, time
        def f(row):
            open({str(project / "pid-")!r} + str(os.getpid()), "w").close()
            time.sleep(600)
    """
    process = write_udf_workflow(project, code, {"n": "INT"}).start_run()
    wait_until(lambda: list(project.directory.glob("pid-*")))
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}[signal_number]
    wait_until(lambda: not any(is_process_alive(path.name[4:]) for path in project.directory.glob("pid-*")))
    write_udf_workflow(project, "def f(row): return row", {"n": "INT"}).run()
    assert len(read_column(project, "n")) == 100


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        ("async def f(row): pass", {}, "is async"),
        ("class f:\n  async def __call__(self, row): pass", {}, "is async"),
        ("class f:\n  def __init__(self, size): pass\n  def __call__(self, row): pass", {}, "no arguments"),
        ("def f(a, b): pass", {}, "one argument"),
        ("def ff(row): pass", {}, 'Did you mean "ff"?'),
        ("f = 3", {}, "cannot be called"),
        ("import no_such_module", {}, "ModuleNotFoundError"),
        (BATCH_SIZE_CODE, {"schema": {}}, "must not be empty"),
        (BATCH_SIZE_CODE, {"schema": {"n": "INTEGR"}}, 'Did you mean "INTEGER"?'),
        (BATCH_SIZE_CODE, {"execution_backend": "ray_actor"}, 'needs "actor_number"'),
        (BATCH_SIZE_CODE, {"execution_backend": "ray_task", "actor_number": 1}, "does not go with"),
        (BATCH_SIZE_CODE, {"execution_backend": "subprocess_task", "gpus": 1}, "need Ray"),
        (BATCH_SIZE_CODE, {"min_task_batch_size": 5}, '"batch_size"'),
        (BATCH_SIZE_CODE, {"min_task_batch_size": 5, "batch_size": 6}, '"batch_size"'),
        (BATCH_SIZE_CODE, {"batch_size": 0}, "greater than 0"),
        (BATCH_SIZE_CODE, {"cpus": "inf"}, "finite"),
    ],
)
def test_invalid_function_or_options_fail_validation(project, code, options, expected):
    assert expected in write_udf_workflow(project, code, **{"schema": {"n": "INT"}, **options}).run(code=2)


def test_reused_buffers_and_unpicklable_values_are_copied(project):
    code = """
        import collections, pyarrow as pa
        buffer = bytearray(8)
        def f(row):
            buffer[0] = row["n"]
            return {"b": buffer, "m": collections.defaultdict(lambda: 0, a=row["n"])}
        def g(table):
            buffer[0] = table["n"][0].as_py()
            return pa.table({"n": pa.Array.from_buffers(pa.int64(), 1, [None, pa.py_buffer(buffer)])})
    """
    rows = write_udf_workflow(project, code, {"b": "BLOB", "m": "STRUCT(a INT)"}).collect("py")
    assert [(row["b"][0], row["m"]["a"]) for row in rows] == [(n, n) for n in range(100)]
    write_udf_workflow(project, code, {"n": "BIGINT"}, "map_batches", "g", batch_size=1).run()
    assert read_column(project, "n") == list(range(100))


@pytest.mark.parametrize("value", ["array.array('d', [math.nan])", "decimal.Decimal('NaN')", "[math.inf]"])
def test_json_column_rejects_nan_and_infinity(project, value):
    code = f"import array, decimal, math\ndef f(row): return {{'v': {{'a': {value}}}}}"
    write_udf_workflow(project, code, {"v": "JSON"}).assert_run_fails("in.jsonl:1", "NaN or infinity")
