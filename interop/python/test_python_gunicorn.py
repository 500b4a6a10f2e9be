"""Four workers of a real web server on one VF, which admits just four clients."""

import http.client
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import WATCHDOG_SECONDS
from python_support import DIGITS, PIXELS, reference
from served import eventually

WORKERS = 4

APPLICATION = f"""
import json, os, time
import microtome as ort

session = ort.InferenceSession({str(DIGITS)!r}, providers=["CPUExecutionProvider"])
session.run(None, {{"X": [[0] * 64]}})

def application(environ, start_response):
    labels, _ = session.run(None, {{"X": json.load(environ["wsgi.input"])}})
    # Leaves the next request to another worker.
    time.sleep(0.01)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps([os.getpid(), labels.tolist()]).encode()]
"""


class Site:
    def __init__(self, port):
        self.port = port
        self.labels = reference(DIGITS).run(None, {"X": PIXELS})[0].tolist()

    def classify(self, rows):
        """Checks one answer, and gives the worker that it came from."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=WATCHDOG_SECONDS)
        connection.request("POST", "/", json.dumps(PIXELS[:rows].tolist()))
        with connection.getresponse() as response:
            assert response.status == 200
            worker, labels = json.load(response)
        assert labels == self.labels[:rows]
        return worker

    def hear_from_every_worker(self):
        workers = set()
        with ThreadPoolExecutor(2 * WORKERS) as pool:
            eventually(
                lambda: (
                    workers.update(pool.map(self.classify, range(1, 17))) or len(workers) >= WORKERS
                )
            )
        return workers


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("flags", [[], ["--preload"]], ids=["plain", "preload"])
def test_workers_share_a_vf_through_its_reset_and_their_own_deaths(
    python, daemon, monkeypatch, tmp_path, flags, threads
):
    daemon.start(max_clients=WORKERS)
    monkeypatch.setenv("MICROTOME_VF", "1")
    (tmp_path / "digits.py").write_text(APPLICATION)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"-m gunicorn --workers {WORKERS} --threads {threads} --no-control-socket"
        bind = ["--bind", f"fd://{listener.fileno()}"]
        server = python.spawn(
            *command.split(), *bind, *flags, "digits", pass_fds=[listener.fileno()]
        )
        site = Site(listener.getsockname()[1])

    workers = site.hear_from_every_worker()
    assert daemon.vf()["clients"] == WORKERS

    daemon.command("vf", "reset", "1")
    assert site.hear_from_every_worker() == workers

    victim = workers.pop()
    os.kill(victim, signal.SIGKILL)
    assert site.hear_from_every_worker() > workers
    assert daemon.vf()["clients"] == WORKERS

    server.terminate()
    assert server.wait(WATCHDOG_SECONDS) == 0
    eventually(lambda: daemon.vf()["state"] == "free")
