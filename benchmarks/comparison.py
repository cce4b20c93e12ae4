"""Runs one job with each tool, checks that their outputs are equal, and keeps the best time of each."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from benchmarks.environment import BenchmarkEnvironment, compute_output_checksum
from benchmarks.jobs import Job
from benchmarks.measure import Measurement, measure_process
from tests.project import Project

RUNNER_TOOLS = ("command", "api")
_PEER_ENVIRONMENTS = {"vane": "vane", "imports": "runner"}
_MAX_REPEATED_SECONDS = 15


@dataclass(frozen=True)
class Comparison:
    environment: BenchmarkEnvironment
    job: Job
    row_count: int

    def measure_tools(self, tools: list[str], repeat_count: int) -> dict[str, Measurement | None]:
        """Return the best measurement of each of `tools`, or None for a peer that fails.

        The first run of a tool gives its peak memory and its checksum. That run is also the timed one if it is too
        slow to repeat. The repeats alternate between the tools, so that a change in machine load affects them all.
        """
        first_runs = self._verify_tools(tools)
        timed_runs = {tool: [] for tool in first_runs}
        for _ in range(repeat_count):
            for tool, first_run in first_runs.items():
                if first_run.seconds < _MAX_REPEATED_SECONDS:
                    timed_runs[tool].append(self._run_tool(tool, is_first_run=False)[0])
        results = dict.fromkeys(tools)
        for tool, first_run in first_runs.items():
            best_run = min(timed_runs[tool], key=lambda run: run.seconds, default=first_run)
            results[tool] = replace(best_run, peak_bytes=first_run.peak_bytes)
        return results

    def _verify_tools(self, tools: list[str]) -> dict[str, Measurement]:
        """Run each tool once, and exit if its output differs from that of the first tool."""
        measurements, expected = {}, None
        for tool in tools:
            try:
                measurements[tool], checksum = self._run_tool(tool, is_first_run=True)
            except RuntimeError as error:
                if tool in RUNNER_TOOLS:
                    raise
                print(f"{tool} failed: {str(error).strip().rpartition('\n')[2]}", file=sys.stderr)
                continue
            expected = expected or checksum
            if checksum not in (None, expected):
                raise SystemExit(f"the row count and hash sum are {checksum} for {tool}, but {expected} for the runner")
        return measurements

    def _run_tool(self, tool: str, *, is_first_run: bool) -> tuple[Measurement, tuple | None]:
        """Return the measurement of one run and, for a first run that writes output, its checksum."""
        directory = self.environment.reset_run_directory()
        database = None if self.job.output == "files" else self.environment.create_database(self.job.output)
        source = self.environment.prepare_input(self.job, self.row_count)
        source_copy = self.environment.copy_database(source) if self.job.updates else None
        target = database.url if database else str(directory / "out")
        command = self._build_command(tool, directory, source_copy.url if source_copy else source, target)
        if source_copy:
            measure_process(command, directory, samples_memory=False)
            source_copy.execute_sql(*self.job.updates, *self.job.deletes)
            database.execute_sql("VACUUM ANALYZE", "CHECKPOINT")
        elif self.job.actions[-1]["config"].get("mode") == "merge":
            measure_process(command, directory, samples_memory=False)  # The measured run then matches every row.
        self.environment.preload_input(self.job, self.row_count)
        measurement = measure_process(command, directory, samples_memory=is_first_run)
        checksum = None
        if source_copy:
            self.environment.drop_database(source_copy)
            if tool not in RUNNER_TOOLS:
                database.execute_sql(*self.job.deletes)
        if is_first_run and tool != "imports":
            checksum = compute_output_checksum(self.job, database or directory / "out")
        if database:
            self.environment.drop_database(database)
        return measurement, checksum

    def _build_command(self, tool: str, directory: Path, source: str, target: str) -> list:
        lower = self.row_count // 2
        placeholders = {"in": source, "out": target, "lower": lower, "upper": lower + max(1, self.row_count // 100)}
        if tool not in RUNNER_TOOLS:
            python = self.environment.get_python(_PEER_ENVIRONMENTS.get(tool, "peers"))
            script = Path(__file__).parent / f"peers/with_{tool}.py"
            arguments = [Template(argument).substitute(placeholders) for argument in self.job.peer_arguments]
            return [python, script, self.job.peers[tool], source, target, *arguments]
        actions = Template(json.dumps(self.job.actions))
        if "customers" in actions.get_identifiers():
            placeholders["customers"] = self.environment.get_data_file("customers.parquet", self.row_count)
        workflow_file = Project(directory).write_workflow(*json.loads(actions.substitute(placeholders))).file
        python = self.environment.get_python("runner")
        if tool == "command":
            return [python.with_name("runner"), "run", workflow_file]
        return [python, "-c", f"import runner; runner.run({str(workflow_file)!r})"]
