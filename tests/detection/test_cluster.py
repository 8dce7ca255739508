"""A real scheduler and worker processes, on loopback."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import geopandas
import psutil
import pytest
import torch
from helpers import cli

import geocount
from geocount.engines import torch_engine as engine

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    options = [*LOOPBACK, "--scheduler-file", folder / "scheduler.json"]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]] * 2]
    processes = [
        subprocess.Popen([*DASK, *words, *options], cwd=folder, stderr=subprocess.DEVNULL) for words in commands
    ]
    try:
        with distributed.Client(scheduler_file=folder / "scheduler.json", timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield client, json.loads((folder / "scheduler.json").read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def expected(large):
    return geocount.detect(large)


def test_an_address_gives_the_local_points_and_each_worker_loads_once(cluster, large, expected, tmp_path, monkeypatch):
    client, address, processes = cluster

    def count_loads():
        from geocount.detection.schedule import runner

        loads, open_engine = [], runner.open_engine
        runner.open_engine, runner.loads = lambda *a, **k: loads.append(1) or open_engine(*a, **k), loads

    client.run(count_loads)
    monkeypatch.chdir(large.parent)  # the workers run elsewhere
    assert cli("detect", large.name, "-o", tmp_path / "t.gpkg", "--scheduler", address).exit_code == 0
    assert geopandas.read_file(tmp_path / "t.gpkg").equals(expected)
    assert list(client.run(lambda: len(sys.modules["geocount.detection.schedule.runner"].loads)).values()) == [1, 1]
    assert not any(client.run(lambda dask_worker: [n for n in dask_worker.plugins if "geocount" in n]).values())
    listening = [c for p in processes for c in psutil.Process(p.pid).net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


def test_workers_with_no_internet_get_the_encoder_from_the_client(cluster, encoder, ortho):
    client = cluster[0]
    client.run(lambda: __import__("os").environ.update(GEOCOUNT_ENCODER="nowhere"))
    assert geocount.detect(ortho, model="large", scheduler=client).equals(geocount.detect(ortho, model="large"))


def test_a_worker_killed_midway_loses_nothing(cluster, large, expected, tmp_path):
    client, _, processes = cluster
    finished_at_kill = []

    def kill_after_the_first_chunk():
        while not (finished := list(tmp_path.glob(".*/*.npz"))) and not Path(tmp_path, "t.gpkg").exists():
            time.sleep(0.005)
        processes[-1].kill()
        finished_at_kill.append(len(finished))

    threading.Thread(target=kill_after_the_first_chunk, daemon=True).start()
    assert geocount.detect(large, tmp_path / "t.gpkg", scheduler=client).equals(expected)
    assert 0 < finished_at_kill[0] < 4
    assert len(client.nthreads()) == 1


def test_a_bad_address_is_named(ortho):
    with pytest.raises(geocount.GeocountError, match="No dask scheduler answers at nonsense://"):
        geocount.detect(ortho, scheduler="nonsense://127.0.0.1:1")


def test_several_devices_get_a_network_each(large, expected, monkeypatch):
    used, forward = set(), engine.forward
    monkeypatch.setattr(engine, "find_devices", lambda _: [torch.device("cpu")] * 2)
    monkeypatch.setattr(engine, "forward", lambda network, *rest: used.add(network) or forward(network, *rest))
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert geocount.evaluate(geocount.detect(large), expected, within="20cm")["f1"] >= 0.99
    assert len(used) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_agrees_with_the_cpu(large):
    on_gpu, on_cpu = (geocount.detect(large, device=device) for device in ("cuda", "cpu"))
    assert geocount.evaluate(on_gpu, on_cpu, within="10cm")["f1"] >= 0.995
