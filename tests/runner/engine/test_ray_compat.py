"""The private Ray API that workers/ray/compat.py depends on, and the environment that is set for Ray."""

import inspect
import os

import pytest

from connectors.errors import RunnerError
from runner.engine.workers.manager import WorkerManager
from tests.servers import find_free_port, require_ray


@pytest.fixture
def ray():
    require_ray()
    import ray

    return ray


def test_api_server_is_disabled_only_inside_the_context(ray):
    from runner.engine.workers.ray.compat import Node, disable_api_server

    start_api_server = Node.start_api_server
    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    with disable_api_server():
        assert Node.start_api_server is not start_api_server
    assert Node.start_api_server is start_api_server


def test_ray_accepts_the_backpressure_options(ray):
    from runner.engine.workers.ray.compat import BACKPRESSURE_OPTIONS

    def generate_items():
        yield 1

    ray.remote(**BACKPRESSURE_OPTIONS)(generate_items)
    with pytest.raises(ValueError, match="Invalid option"):
        ray.remote(_unknown_option=1)(generate_items)


def test_closing_the_manager_restores_the_environment(ray, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED")  # The connection fails before Ray is initialized.
    manager = WorkerManager(1, "ray", f"127.0.0.1:{find_free_port()}")
    with pytest.raises(RunnerError, match="cannot join Ray"):
        manager.get_pool(None)
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    manager.close()
    assert "RAY_USAGE_STATS_ENABLED" not in os.environ
