"""A scheduler and two workers, all started here and on loopback."""

import os
import socket
import subprocess
import sys
import time

import joblib
import pytest
from written_machines import log_of, machine

import symplant
from symplant.base.workers import distribute, on_cluster, spread
from symplant.systems import robot

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    shared = ["--scheduler-file", str(folder / "scheduler.json"), "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *words, *shared], cwd=folder, stderr=subprocess.DEVNULL)
        for words in commands
    ]
    try:
        with distributed.Client(scheduler_file=folder / "scheduler.json", timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_only_what_is_distributed_leaves_this_process(cluster):
    client, workers = cluster
    with on_cluster(client.scheduler.address):
        assert set(distribute(lambda _: os.getpid(), range(8), None)) <= {worker.pid for worker in workers}
        assert set(spread(lambda _: os.getpid(), range(8), 2)) == {os.getpid()}


@pytest.mark.parametrize("options", [{"effort": 1.1}, {"samples": 8, "nr": 2}])
def test_fit_equals_the_local_one(cluster, options):
    client, log = cluster[0], robot.random_log(150, noise=0.002)
    with distributed.get_task_stream(client) as stream, client.as_current(), joblib.parallel_config(backend="dask"):
        remote = symplant.fit(log, order=1, **options)
    assert len(stream.data) >= 3
    assert remote.equations == symplant.fit(log, order=1, **options).equations


def test_the_search_for_hidden_states_runs_on_the_workers_with_the_same_result(cluster):
    client, log = cluster[0], log_of(machine("rate(x) = 2*h - x - x**3; rate(h) = (u - h)/0.4", "x", 0.1), 0, rows=400)
    with distributed.get_task_stream(client) as stream:
        remote = symplant.fit(log, cluster=client.scheduler.address, effort=0.3)
    assert len(stream.data) >= 8 and remote.equations.hidden
    assert remote.equations == symplant.fit(log, effort=0.3, jobs=1).equations


def test_a_study_survives_a_worker_that_is_killed_at_work(cluster):
    (client, workers), log, options = cluster, robot.random_log(150, noise=0.002), {"order": 1, "nr": 4, "ni": 10}

    def study_or_kill(job):
        if job == "study":
            return symplant.compare(log, "permit,random", cluster=client.scheduler.address, **options)
        pids, deadline = client.run(os.getpid), time.monotonic() + 120
        while not (busy := [address for address, tasks in client.processing().items() if tasks]):
            assert time.monotonic() < deadline
        return next(worker for worker in workers if worker.pid == pids[busy[0]]).kill()

    remote, _ = spread(study_or_kill, ["study", "kill"], 2)
    assert len(client.nthreads()) == 1
    local = symplant.compare(log, "permit,random", **options)
    for name, column in local.curve_table().items():
        assert remote.curve_table()[name].tolist() == column.tolist()


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr("symplant.base.workers._CONNECTION_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(symplant.SymplantError, match="cannot reach a Dask scheduler"):
            symplant.fit(robot.random_log(50), cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
