"""Ray nodes on loopback, started with `ray start`."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from tests.project import wait_until
from tests.servers import find_free_port, require_ray


def _kill_node(process):
    """Kill every process in the node's session. Ray's workers leave their process group, but not their session."""
    for stat_path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            session_id = int(stat_path.read_text().rpartition(")")[2].split()[3])
            if session_id == process.pid:
                os.kill(int(stat_path.parent.name), signal.SIGKILL)
    process.wait()


def _start_node(index, cpu_count, port, directory, log_path):
    """Start node `index` in a new session. Node 0 is the head, and listens on `port`."""
    if index == 0:
        role_flags = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={directory}"]
    else:
        role_flags = [f"--address=127.0.0.2:{port}"]
    command = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--block",
        "--disable-usage-stats",
        *role_flags,
        f"--num-cpus={cpu_count}",
        f"--node-ip-address=127.0.0.{2 + index}",
        "--object-store-memory=200000000",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    environment = {
        **os.environ,
        "PYTHONUNBUFFERED": "1",
        "NODE": str(index),
        "TMPDIR": directory,
        "HOME": directory,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    }
    with open(log_path, "wb") as log_file:
        return subprocess.Popen(command, stdout=log_file, stderr=log_file, start_new_session=True, env=environment)


@contextmanager
def start_cluster(*cpu_counts):
    """Start a node for each of `cpu_counts`. Yields the head's address, and a function per node that kills it."""
    require_ray()
    port = find_free_port()
    with ExitStack() as stack:
        temp_directory = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
        directory = stack.enter_context(temp_directory)
        # Without this file in HOME, Ray queries the cloud providers' metadata addresses.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        kill_functions = []
        for index, cpu_count in enumerate(cpu_counts):
            log_path = Path(directory, f"node{index}.log")
            process = _start_node(index, cpu_count, port, directory, log_path)
            stack.callback(_kill_node, process)
            wait_until(lambda: b"Ray runtime started" in log_path.read_bytes() or process.poll() is not None)
            assert process.poll() is None, log_path.read_text()
            kill_functions.append(partial(_kill_node, process))
        yield f"127.0.0.2:{port}", kill_functions
