"""Queues, deadlines, keys, TLS, metrics, and the beginning and end of the process."""

import json
import signal
import ssl
import subprocess
from http.client import HTTPSConnection
from pathlib import Path

import numpy as np
import pytest
from gateway_support import (
    ENDLESS,
    PROTOCOLS,
    Client,
    add,
    adder,
    finish,
    put,
    put_recorded,
    request,
    slow_model,
)
from program import ROOT, WATCHDOG_SECONDS
from served import eventually
from tritonclient.utils import InferenceServerException

SLOW = "/v2/models/slow/infer"
ZEROS = {"x": np.zeros((1, 2), np.float32)}

# A device of one thread, so that the gateway has two queue pairs for its requests.
ONE_CORE = ["taskset", "--cpu-list", "0"]


@pytest.fixture(autouse=True)
def _two_models(models):
    put(models / "slow/model.onnx", slow_model())
    put(models / "adder/model.onnx", adder(1))


def start_endless(gateway, count):
    connections = [gateway.send(SLOW, request(turns=ENDLESS)) for _ in range(count)]
    eventually(lambda: gateway.metric("requests_in_progress", model="slow") == count)
    return connections


def test_a_full_queue_answers_429_and_has_room_once_its_clients_have_gone(serve):
    with serve("--max-queue", 3) as gateway:
        connections = start_endless(gateway, 3)
        status, answer = gateway.call(SLOW, request(turns=1))
        assert status == 429
        assert "is full" in answer["error"]
        with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
            gateway.client("grpc").infer("slow", {"turns": np.array(1)})

        for connection in connections:
            connection.close()
        eventually(lambda: gateway.metric("requests_total", outcome="client_gone") == 3)
        assert gateway.ask(SLOW, request(turns=2))["outputs"][0]["data"] == [2]


def test_by_default_a_slow_model_takes_64_requests(serve):
    with serve() as gateway:
        gateway.ask(SLOW, request(turns=500))
        connections = start_endless(gateway, 64)
        assert gateway.call(SLOW, request(turns=1))[0] == 429
        assert len(connections) == 64


def test_waiting_requests_share_batches_and_those_that_are_late_never_run(serve, models):
    gateway = serve()
    gateway.command[:0] = ONE_CORE
    with gateway:
        add(gateway, "adder")
        gateway.ask(SLOW, request(turns=500))
        blockers = start_endless(gateway, 4)

        path, body = "/v2/models/adder/infer", request(**ZEROS)
        assert gateway.call(path, body | {"parameters": {"timeout": 1000}})[0] == 504
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            gateway.client("grpc").infer("adder", ZEROS, client_timeout=0.2)

        waiting = [gateway.send(path, body) for _ in range(60)]
        eventually(lambda: gateway.metric("requests_in_progress", model="adder") == 60)
        for blocker in blockers:
            blocker.close()
        assert {finish(each)[0] for each in waiting} == {200}

        assert gateway.metric("wait_seconds_count", model="adder") == 61
        assert gateway.metric("wait_seconds_bucket", model="adder", le="0.0001") < 30
        assert gateway.metric("batches_total", model="adder") < 30


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_deadline_ends_a_request_that_is_running(serve, protocol):
    with serve() as gateway:
        client = gateway.client(protocol)
        for _ in range(3):
            with pytest.raises(InferenceServerException, match="deadline has passed"):
                client.infer("slow", {"turns": np.array(ENDLESS)}, timeout=200_000)
        assert client.infer("slow", {"turns": np.array(3)}).as_numpy("y") == 3


def test_sigterm_lets_the_requests_in_progress_finish(serve):
    with serve() as gateway:
        idle = gateway.client("grpc")
        idle.triton.start_stream(lambda result, error: None)
        [blocker] = start_endless(gateway, 1)
        kept = gateway.send(SLOW, request(turns=1000))
        eventually(lambda: gateway.metric("requests_in_progress") == 2)

        gateway.process.send_signal(signal.SIGTERM)
        eventually(lambda: "draining" in gateway.log.read_text())
        with pytest.raises(ConnectionRefusedError):
            gateway.call("/v2/health/ready")
        blocker.close()

        assert finish(kept)[1]["outputs"][0]["data"] == [1000]
        assert gateway.process.wait(WATCHDOG_SECONDS) == 0
        assert "not answered" not in gateway.log.read_text()


def test_an_api_key_guards_everything_but_health(serve, tmp_path):
    put(tmp_path / "key", "sesame\r\n")
    right, wrong = [{"authorization": f"Bearer {key}"} for key in ("sesame", "sesam")]

    for flags, environment in [
        (["--api-key-file", tmp_path / "key"], {}),
        ([], {"MICROTOME_API_KEY": "sesame"}),
    ]:
        with serve(*flags, **environment) as gateway:
            for path in ("/v2", "/metrics", "/v1/models", "/v2/models/adder"):
                statuses = [gateway.call(path, headers=it)[0] for it in ({}, wrong, right)]
                assert statuses == [401, 401, 200]
            for client in map(gateway.client, PROTOCOLS):
                assert client.triton.is_server_ready()
                assert client.infer("adder", ZEROS, headers=dict(right)).as_numpy("y")[0, 0] == 1
                with pytest.raises(InferenceServerException, match="key is wrong"):
                    client.infer("adder", ZEROS, headers=dict(wrong))


def test_with_no_key_it_listens_on_loopback_and_refuses_web_pages(serve):
    with serve() as gateway:
        assert all(it.startswith("127.0.0.1:") for it in gateway.addresses.values())
        unload = "/v2/repository/models/adder/unload"
        assert gateway.call(unload, {}, {"Origin": "https://example.com"})[0] == 401
        assert add(gateway, "adder") == 1


def test_both_protocols_speak_tls(serve, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-subj", "/CN=test"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)

    with serve("--tls-cert", certificate, "--tls-key", key) as gateway:
        context = ssl.create_default_context(cafile=certificate)
        connection = HTTPSConnection(gateway.addresses["http"], context=context)
        connection.request("POST", "/v2/models/adder/infer", json.dumps(request(**ZEROS)))
        assert finish(connection)[1]["outputs"][0]["data"] == [1, 1]

        client = Client("grpc", gateway.addresses["grpc"], ssl=True, root_certificates=certificate)
        assert client.infer("adder", ZEROS).as_numpy("y")[0, 0] == 1
        with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
            gateway.client("grpc").infer("adder", ZEROS)


def test_promtool_accepts_the_metrics_whatever_a_model_is_called(serve, models):
    put_recorded(models / 'a"} 1\nb \\ 模型', "plain")
    peer = subprocess.check_output([ROOT / "tools/debian-peers", "prometheus"], text=True).strip()

    with serve() as gateway:
        gateway.ask("/embed", {"inputs": ["one", "two"]})
        page = gateway.ask("/metrics")
    subprocess.run(
        [Path(peer) / "run/promtool", "check", "metrics"], input=page, text=True, check=True
    )
    assert r'inferences_total{model="a\"} 1\nb \\ 模型",version="1"} 2' in page


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--models", "absent"], "cannot read the folder absent"),
        (["--models", "models", "--vf", "./absent"], "cannot use vf ./absent"),
        (["--models", "models", "--api-key-file", "/dev/null"], "not empty"),
        (["--models", "models", "--tls-cert", "/dev/null", "--tls-key", "k"], "no certificate"),
    ],
)
def test_a_gateway_that_cannot_start_says_why(gateway_executable, tmp_path, flags, cause):
    command = [gateway_executable, "--http", "0", *flags]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=WATCHDOG_SECONDS)
    assert ended.returncode == 1
    assert cause in ended.stderr.decode()
