"""Measures the scheduling overhead per partition on each executor: `python -m benchmarks.ray_overhead`.

An identity function processes a small file in a few tasks, and then in one task per row.
The difference is the overhead.
"""

import os
import tempfile
import time
from contextlib import closing

import runner
from runner.engine.workers.cpu_quota import count_cpus
from tests.project import Project, create_action, read_files, write_files
from tests.servers import ISOLATED_ENVIRONMENT

ROW_COUNT = 2000


def measure_run(project: Project, executor: str, **task_config: int) -> tuple[float, float]:
    """Return the wall time and the CPU time of the driver, in seconds."""
    action = create_action("map_batches", function="step.py:return_table", schema={"n": "BIGINT"}, **task_config)
    project.write_workflow(read_files("in.jsonl"), action, write_files("out.jsonl"))
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    runner.run(project.file, executor=executor)
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time


def print_overhead(project: Project, executor: str) -> None:
    base_seconds, base_cpu_seconds = min(measure_run(project, executor) for _ in range(3))
    seconds, cpu_seconds = min(measure_run(project, executor, task_input_max_bytes=1) for _ in range(3))
    worker_ms = (seconds - base_seconds) * count_cpus() * 1000 / ROW_COUNT
    driver_ms = (cpu_seconds - base_cpu_seconds) * 1000 / ROW_COUNT
    print(f"{executor}: {worker_ms:.1f} ms of worker time and {driver_ms:.1f} ms of driver CPU time per partition")


def main() -> None:
    os.environ.update(ISOLATED_ENVIRONMENT)  # Ray reads some of these variables at import time.
    from runner.engine.workers.ray.cluster import RayCluster

    with tempfile.TemporaryDirectory() as directory:
        project = Project(directory)
        project.write("in.jsonl", [{"n": index} for index in range(ROW_COUNT)])
        project.write("step.py", "def return_table(table): return table")
        print_overhead(project, "local")
        start_time = time.perf_counter()
        with closing(RayCluster(None)):
            print(f"starting Ray: {time.perf_counter() - start_time:.1f} s")
            print_overhead(project, "ray")


if __name__ == "__main__":
    main()
