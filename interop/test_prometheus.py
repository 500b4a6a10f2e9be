"""`serve --metrics`, the alert rules and the dashboard, judged by promtool and by Prometheus."""

import json
import os
import re
import signal
import socket
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest
from program import ROOT, WATCHDOG_SECONDS
from served import Served, eventually, read_until

MONITORING = ROOT / "monitoring"
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]

# Would end its label and begin a series of its own, if it were not escaped.
AWKWARD_NAME = 'a"} 1\nmicrotome_vfs 99 \\ 模型'


@pytest.fixture(scope="module")
def peer():
    fetch = [ROOT / "tools" / "debian-peers", "prometheus"]
    return Path(subprocess.check_output(fetch, text=True).strip()) / "run"


@pytest.fixture
def served(executable, tmp_path):
    with Served(executable, tmp_path) as served:
        served.serve("--metrics", "127.0.0.1:0")
        served.port = int(re.search(r"http://127.0.0.1:(\d+)/metrics", served.log)[1])
        yield served


def request(port, path, method="GET"):
    connection = HTTPConnection("127.0.0.1", port, timeout=WATCHDOG_SECONDS)
    connection.request(method, path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def promtool(peer, *arguments, text=None):
    result = subprocess.run(
        [peer / "promtool", *arguments], input=text, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def start_prometheus(peer, served):
    """Returns a function that evaluates PromQL."""
    target = {"targets": [f"127.0.0.1:{served.port}"]}
    job = {"job_name": "microtome", "scrape_interval": "200ms", "static_configs": [target]}
    config = served.folder / "prometheus.yml"
    config.write_text(json.dumps({"scrape_configs": [job]}))

    server = served.spawn(
        peer / "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={served.folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
    )
    port = int(read_until(server.stderr, r'"Listening on" address=127.0.0.1:(\d+)')[1])
    eventually(lambda: request(port, "/-/ready")[0] == 200)

    def query(expression, **options):
        status, body = request(port, "/api/v1/query?" + urlencode({"query": expression} | options))
        assert status == 200, body
        return json.loads(body)["data"]["result"]

    return query


def for_every_vf(expression):
    """A panel's query, with the dashboard's variables as Grafana fills them in."""
    return re.sub(r"\$(instance|vf)", ".+", expression).replace("$__rate_interval", "1m")


def test_promtool_accepts_the_rules_and_each_fires_only_for_its_fault(peer):
    promtool(peer, "check", "rules", "--lint-fatal", MONITORING / "alerts.yml")
    promtool(peer, "test", "rules", MONITORING / "alerts.test.yml")


def test_promtool_accepts_the_metrics_and_the_counts_agree(peer, served):
    promtool(peer, "check", "metrics", text=request(served.port, "/metrics")[1])

    tenant = served.tenant(1, AWKWARD_NAME, seconds=0.2, stdout=subprocess.PIPE)
    report = json.loads(tenant.communicate()[0])
    text = request(served.port, "/metrics")[1]
    promtool(peer, "check", "metrics", text=text)

    def values(name):
        return [float(each) for each in re.findall(rf"^microtome_{name}\b.* (\S+)$", text, re.M)]

    # The tenant's report leaves out its warm-up.
    assert values("vfs") == [2]
    assert values("ops_total") == values("op_latency_seconds_count") == values("rows_total")
    assert values("ops_total")[0] >= report["ops"]
    latency = sum(values("op_phase_seconds_total"))
    assert values("op_latency_seconds_sum") == [pytest.approx(latency)]


def test_prometheus_has_data_for_every_panel_and_every_rule(peer, served):
    # Its series stay and stand still, so a panel that divides by their rates would get NaN.
    assert served.tenant(1, "retired", seconds=0.01).wait() == 0
    served.tenant(2, AWKWARD_NAME)
    query = start_prometheus(peer, served)

    [series] = eventually(lambda: query("rate(microtome_ops_total[1m]) > 0"))
    assert series["metric"]["model"] == AWKWARD_NAME.replace("\n", "\ufffd")
    assert series["metric"]["vf"] == "2"

    # A scrape that is late makes every series stale, so all is asked of one that was not.
    busy = "timestamp(microtome_vfs) and on () rate(microtome_ops_total[1m]) > 0"
    [scrape] = eventually(lambda: query(busy))
    time = scrape["value"][1]

    for panel in PANELS:
        for target in panel["targets"]:
            results = query(for_every_vf(target["expr"]), time=time)
            assert results, panel["title"]
            assert all(float(each["value"][1]) >= 0 for each in results), panel["title"]

            labels = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            legends = {tuple(each["metric"][label] for label in labels) for each in results}
            assert len(legends) == len(results), panel["title"]

    for name in set(re.findall(r"microtome_\w+", (MONITORING / "alerts.yml").read_text())):
        assert query(name, time=time), name


def test_the_headline_numbers_need_no_tenant_and_are_of_the_present(peer, served):
    query = start_prometheus(peer, served)

    def number(panel):
        [target] = panel["targets"]
        # Over a range, Grafana would go on showing the last number of a daemon that has died.
        assert target["instant"], panel["title"]
        [result] = eventually(lambda: query(for_every_vf(target["expr"])))
        return float(result["value"][1])

    numbers = {panel["title"]: number(panel) for panel in PANELS if panel["type"] == "stat"}
    assert numbers == {"Assigned VFs": 0, "Free VFs": 2, "Failed VFs": 0, "Rate": 0}


def test_a_killed_worker_is_counted_and_a_tenant_that_leaves_is_not(served):
    def deaths():
        text = request(served.port, "/metrics")[1]
        return re.findall(r"^microtome_vf_worker_deaths_total\S+ (\d+)$", text, re.M)

    assert served.tenant(1, "model", seconds=0.01).wait() == 0
    eventually(lambda: served.vf(1)["state"] == "free")
    os.kill(served.vf(2)["worker_pid"], signal.SIGKILL)

    eventually(lambda: deaths() == ["0", "1"])
    eventually(lambda: request(served.port, "/healthz") == (200, "ok\n"))


def test_health_is_served_while_other_clients_dawdle_or_speak_nonsense(served):
    address = ("127.0.0.1", served.port)
    with socket.create_connection(address) as slow, socket.create_connection(address) as wrong:
        slow.sendall(b"GET /met")
        wrong.sendall(b"\x16\x03\x01 a TLS hello\r\n\r\n")
        assert wrong.recv(1000).startswith(b"HTTP/1.1 400")

        assert request(served.port, "/healthz?verbose") == (200, "ok\n")
        assert request(served.port, "/healthz", "HEAD") == (200, "")
        assert request(served.port, "/metrics", "DELETE")[0] == 405
        assert request(served.port, "/") == (404, "the routes are /metrics and /healthz\n")


def test_a_port_in_use_stops_the_daemon_with_the_reason(served, executable, tmp_path):
    with Served(executable, tmp_path / "second") as second:
        daemon = second.spawn(executable, "serve", "--metrics", f"127.0.0.1:{served.port}")
        assert "Address already in use" in daemon.stderr.read()
        assert daemon.wait() == 1


def test_no_port_is_opened_unless_asked_for(served, executable, tmp_path):
    def has_tcp_socket(process):
        files = {each.readlink().name for each in Path(f"/proc/{process.pid}/fd").iterdir()}
        sockets = Path("/proc/net/tcp").read_text().splitlines()[1:]
        return any(f"socket:[{line.split()[9]}]" in files for line in sockets)

    assert has_tcp_socket(served.processes[0])
    with Served(executable, tmp_path / "second") as second:
        assert not has_tcp_socket(second.serve())
