from contextlib import contextmanager

import joblib
import pytest


@pytest.fixture(scope="session")
def on_dask():
    """A context in which joblib uses a local Dask cluster, and which checks that it did."""
    import dask
    from distributed import Client, get_task_stream

    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    # A cluster that watches itself would slow every later test.
    unwatched = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "10s",
        "distributed.admin.tick.limit": "1h",
        "distributed.admin.system-monitor.interval": "1h",
        "distributed.worker.memory.monitor-interval": "1h",
        "distributed.scheduler.work-stealing": False,
    }
    with (
        dask.config.set(unwatched),
        Client(host="127.0.0.1", set_as_default=False, **cluster) as client,
    ):

        @contextmanager
        def context():
            with get_task_stream(client) as tasks, joblib.parallel_config("dask", client=client):
                yield
            assert tasks.data

        yield context
