"""The Helm chart, the image and the example workload, on a real API server, scheduler and kubelet.

The tests share one cluster, whose node has two VFs. Each test leaves them free.
"""

import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from cluster import API_PORT, NODE, Cluster
from cluster.images import VERSION
from cluster.team import SYSTEM, Team
from program import ROOT

CHART = ROOT / "deploy" / "chart"

DRIVER = "vf.microtome"
BOTH = ["vf1", "vf2"]

VALUES = {
    # The API server listens only on its node's loopback.
    "hostNetwork": True,
    "driver": {
        "auditIntervalSeconds": 1,
        "env": [
            {"name": "KUBERNETES_SERVICE_HOST", "value": NODE},
            {"name": "KUBERNETES_SERVICE_PORT", "value": str(API_PORT)},
        ],
    },
    "daemon": {
        "config": {
            "share_cores": True,
            "vf": [{}, {"memory": "256MiB", "max_clients": 2, "users": [7]}],
        },
        "limits": {"cpu": "500m", "memory": "1Gi"},
    },
}


@pytest.fixture(scope="module")
def driver_executable():
    command = ["cargo", "build", "--manifest-path=crates/kubernetes/Cargo.toml"]
    command += ["--message-format=json-render-diagnostics"]
    environment = {"CARGO_TARGET_DIR": "target"} | dict(os.environ)
    printed = subprocess.check_output(command, cwd=ROOT, env=environment)
    artifacts = map(json.loads, printed.splitlines())
    return next(Path(each["executable"]) for each in artifacts if each.get("executable"))


@pytest.fixture(scope="module")
def installed(executable, driver_executable, gateway_executable, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.boot([executable, driver_executable, gateway_executable])
        install = ["install", "microtome", CHART, SYSTEM, "--create-namespace", "--values=-"]
        cluster.run("helm", *install, stdin=json.dumps(VALUES))
        yield cluster


@pytest.fixture(scope="module")
def shared_team(installed):
    return Team(installed, "shop")


@pytest.fixture
def team(shared_team):
    team = shared_team
    team.wait_for_offer(BOTH)
    yield team
    team.kubectl("delete", "pods,resourceclaims", "--all")
    team.cluster.wait_until("every claim was released", lambda: not team.specifications())
    team.wait_for_labels({})


def wanted(expression, device_class="microtome"):
    return {"deviceClassName": device_class, "selectors": [{"cel": {"expression": expression}}]}


def numbered(vf):
    return wanted(f'device.attributes["{DRIVER}"].id == {vf}')


def one(details):
    return {"requests": [{"name": "vf", "exactly": details}]}


def is_connected(tenant):
    return not select.select([tenant], [], [], 0)[0]


def kill(pid):
    os.kill(pid, signal.SIGKILL)


@contextmanager
def unable_to_start_workers(pid):
    """Each needs a new file for its counters. A container's first process survives the SIGXFSZ."""
    owner = Path(f"/proc/{pid}").stat()

    def prlimit(*flags):
        command = ["prlimit", f"--pid={pid}", *flags]
        return subprocess.check_output(command, user=owner.st_uid, group=owner.st_gid, text=True)

    before = prlimit("--fsize", "--output=SOFT", "--noheadings").strip()
    prlimit("--fsize=0:")
    try:
        yield
    finally:
        prlimit(f"--fsize={before}:")


def test_each_vf_is_published_with_its_kind_cores_and_memory(team):
    first, second = team.devices()

    assert first["attributes"]["kind"] == {"string": "cpu"}
    assert first["attributes"]["device"] == {"string": "cpu"}
    assert second["attributes"]["maxClients"] == {"int": 2}
    for device, memory in [(first, "512Mi"), (second, "256Mi")]:
        capacity = {name: each["value"] for name, each in device["capacity"].items()}
        assert capacity == {"cores": "1", "sms": "0", "memory": memory}

    [owner] = team.slices()[0]["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("Node", NODE)


def test_two_pods_get_different_vfs_and_a_third_waits_for_one(team):
    for pod in ("first", "second"):
        team.submit(pod)
    vfs = {pod: team.started(pod) for pod in ("first", "second")}
    assert sorted(vfs.values()) == BOTH

    for pod, vf in vfs.items():
        assert team.shell(pod, "id -u") == "65532"
        assert team.shell(pod, "ls -d /run/microtome/*") == f"/run/microtome/{vf}"
        assert "Read-only" in team.shell(pod, "! touch $MICROTOME_VF/file 2>&1")

    team.wait_for_labels({vf: pod for pod, vf in vfs.items()})
    assert {labels["pod"] for labels, _ in team.metrics("rows_total")} == {"first", "second"}

    team.submit("third")
    team.wait_for_event("third", "cannot allocate all claims")
    assert "nodeName" not in team.get("pod/third")["spec"]

    # Only a reset takes the VF from a connection that outlives the pod.
    with team.attach_from_outside(vfs["first"]) as leftover:
        team.cluster.wait_until("the VF had a tenant", lambda: "assigned" in team.states())
        team.kubectl("delete", "pod/first")
        assert leftover.recv(1) == b""

    assert team.started("third") == vfs["first"]
    team.classify_again("second")
    team.wait_for_labels({vfs["first"]: "third", vfs["second"]: "second"})


@contextmanager
def without_kubelet(team):
    def slice_ids():
        return {each["metadata"]["uid"] for each in team.slices()}

    before = slice_ids()
    team.cluster.kill("kubelet")
    try:
        yield
    finally:
        # A kubelet deletes its node's slices when it starts.
        team.cluster.start_kubelet()
        team.cluster.wait_until("the slice was made again", lambda: slice_ids() - before)
        team.wait_for_offer(BOTH)


def test_claims_survive_restarts_of_the_driver_and_the_kubelet(team):
    cluster = team.cluster
    team.submit("kept")
    vf = team.started("kept")

    with team.attach_from_outside(vf) as tenant:
        kill(cluster.container_process("microtome-kubernetes"))
        team.submit("after-driver")
        assert team.started("after-driver") != vf

        with without_kubelet(team):
            pass

        team.submit("after-kubelet")
        team.kubectl("delete", "pod/after-driver")
        assert team.started("after-kubelet") != vf
        assert team.get("pod/kept")["status"]["containerStatuses"][0]["restartCount"] == 0

        # The tenant was never disturbed, and the new driver knows which VF to reset.
        assert is_connected(tenant)
        team.kubectl("delete", "pod/kept")
        assert tenant.recv(1) == b""


def test_a_pod_keeps_its_vf_through_a_restart_of_the_daemon(team):
    team.submit("patient")
    vf = team.started("patient")

    daemon = team.cluster.container_process("microtome", "serve")
    os.kill(daemon, signal.SIGSTOP)
    team.wait_for_offer([])
    kill(daemon)
    team.wait_for_offer(BOTH)

    team.classify_again("patient")
    team.wait_for_labels({vf: "patient"})


def test_a_failed_vf_is_withdrawn_until_it_works_again(team):
    daemon = team.cluster.container_process("microtome", "serve")
    with unable_to_start_workers(daemon):
        assert "did not start" in team.operate("reset", "2").stderr
        team.wait_for_offer(["vf1"])

        team.claim("second", one(numbered(2)))
        team.submit("waiting", claim="second")
        team.wait_for_event("waiting", "cannot allocate all claims")

    assert team.started("waiting") == "vf2"


def test_a_vf_that_the_node_itself_uses_is_withdrawn_and_given_to_no_pod(team):
    team.claim("first", one(numbered(1)))

    # The scheduler has chosen the VF by the time that the tenant comes.
    with team.cluster.paused("kubelet"):
        team.submit("late", claim="first")
        team.kubectl("wait", "pod/late", "--for=condition=PodScheduled", "--timeout=2m")
        tenant = team.attach_from_outside("vf1")
        team.wait_for_offer(["vf2"])

    with tenant:
        team.wait_for_event("late", "VF 1 has a tenant with no claim")
        assert is_connected(tenant)
    assert team.started("late") == "vf1"


def test_a_claim_chooses_by_class_and_size_and_is_told_what_it_may_not_ask(team):
    small = f'device.capacity["{DRIVER}"].memory.isLessThan(quantity("300Mi"))'
    alternatives = [
        {"name": "gpu", "deviceClassName": "microtome-gpu"},
        {"name": "cpu", **wanted(small, "microtome-cpu")},
    ]
    team.claim("either", {"requests": [{"name": "vf", "firstAvailable": alternatives}]})
    team.submit("chooser", claim="either", request="vf")

    parameters = {"opaque": {"driver": DRIVER, "parameters": {"speed": 11}}}
    team.claim("configured", one(numbered(1)) | {"config": [parameters]})
    team.submit("mistaken", claim="configured")

    assert team.started("chooser") == "vf2"
    team.wait_for_event("mistaken", "unknown field `speed`")


def sized(vf, **parameters):
    return one(numbered(vf)) | {
        "config": [{"opaque": {"driver": DRIVER, "parameters": parameters}}]
    }


def test_a_vf_has_its_claims_size_for_as_long_as_the_claim_lasts(team):
    def first_vf():
        listing = team.operate("list", "--json").stdout
        return listing and [json.loads(listing)[0][key] for key in ("memory_bytes", "max_clients")]

    team.claim("vast", sized(2, memory="900Ti"))
    team.submit("greedy", claim="vast")
    team.claim("small", sized(1, memory="96Mi", maxClients=3))
    team.submit("modest", claim="small")
    assert team.started("modest") == "vf1"
    assert first_vf() == [96 << 20, 3]
    team.wait_for_event("greedy", "too little")

    # A reload gives the VF the file's size, as a restart does.
    reload = ["exec", SYSTEM, "daemonset/microtome-daemon", "--", "microtome", "reload"]
    assert "memory 96 MiB -> 512 MiB" in team.cluster.kubectl(*reload)
    team.cluster.wait_until("the VF was cut again", lambda: first_vf() == [96 << 20, 3])

    team.kubectl("delete", "pod/modest")
    team.cluster.wait_until("the VF had its own size", lambda: first_vf() == [512 << 20, 1])


def test_a_claim_that_the_kubelet_has_forgotten_is_released(team):
    cluster = team.cluster
    team.submit("forgotten")
    vf = team.started("forgotten")

    with team.attach_from_outside(vf) as tenant, without_kubelet(team):
        cluster.path("/var/lib/kubelet/dra_manager_state").unlink()
        team.kubectl("delete", "pod/forgotten", "--force")
        assert tenant.recv(1) == b""


def test_the_driver_may_do_no_more_than_it_needs(team):
    driver = team.cluster.container_process("microtome-kubernetes")
    token = Path(f"/proc/{driver}/root/var/run/secrets/kubernetes.io/serviceaccount/token")

    def refusal(*arguments, stdin=""):
        flags = [f"--token={token.read_text()}", f"--namespace={team.namespace}"]
        result = team.cluster.call("kubectl", *flags, *arguments, stdin=stdin)
        assert result.returncode == 1
        return result.stderr

    for kind in ("pods", "secrets", "resourceclaims"):
        assert "Forbidden" in refusal("get", kind)

    [own] = team.slices()
    for change in ({"nodeName": "another"}, {"driver": "other.example"}):
        foreign = own | {"metadata": {"name": "foreign"}, "spec": own["spec"] | change}
        assert "only its own slices" in refusal("create", "--filename=-", stdin=json.dumps(foreign))


def test_the_image_has_the_licences_of_the_crates_in_both_programs(team):
    daemon = team.cluster.container_process("microtome", "serve")
    notices = Path(f"/proc/{daemon}/root/usr/share/doc/microtome/third-party-licenses").read_text()
    for crate in ["clap", "tokio"]:
        text = notices.split(f"======== {crate} v")[1].split("\n======== ")[0]
        assert "Permission is hereby granted" in text


def test_a_driver_that_cannot_work_says_why(installed, driver_executable):
    node = f"--node={NODE}"
    for flags, status, expected in [
        (["--version"], 0, f"microtome-kubernetes {VERSION}"),
        ([node], 1, "another driver is listening"),
        ([node, "--registry-dir=/run/missing"], 1, "the kubelet's plugins_registry"),
        ([node, "--run-dir=relative"], 2, "needs an absolute path"),
    ]:
        result = installed.call(driver_executable, *flags)
        assert result.returncode == status
        assert expected in result.stdout + result.stderr


def test_the_metrics_follow_a_shared_claim_from_pod_to_pod(team):
    team.claim("shared", one(numbered(2)))
    for pod in ("older", "newer"):
        team.submit(pod, claim="shared")
        assert team.started(pod) == "vf2"
    team.wait_for_labels({"vf2": "older"})

    team.kubectl("delete", "pod/older")
    team.wait_for_labels({"vf2": "newer"})
    team.classify_again("newer")


def test_replicas_of_the_gateway_serve_from_vfs_of_their_own_behind_a_service(team):
    cluster, digits = team.cluster, ROOT / "examples/digits/digits.onnx"
    pixels = np.loadtxt(digits.with_suffix(".csv"), np.float32, delimiter=",", skiprows=1)
    [expected] = onnxruntime.InferenceSession(digits).run(["output_label"], {"X": pixels})
    tensor = {"name": "X", "datatype": "FP32", "shape": pixels.shape, "data": pixels.tolist()}

    def upgrade(gateway):
        values = json.dumps(VALUES | {"gateway": gateway})
        cluster.run("helm", "upgrade", "microtome", CHART, SYSTEM, "--values=-", stdin=values)

    def wait_for_replicas(count):
        def ready():
            slices = cluster.get(SYSTEM, "endpointslices")["items"]
            endpoints = [it for each in slices for it in each["endpoints"] or []]
            return [it["conditions"]["ready"] for it in endpoints] == [True] * count

        cluster.wait_until(f"the Service had {count} replicas", ready)

    def both_have_answered():
        """The cluster has no kube-proxy, and the API server's own proxy picks a replica."""
        service = "/api/v1/namespaces/microtome/services/microtome-gateway:http/proxy"
        post = ["create", f"--raw={service}/v2/models/ranker/infer", "--filename=-"]
        answer = json.loads(cluster.kubectl(*post, stdin=json.dumps({"inputs": [tensor]})))
        assert answer["outputs"][0]["data"] == list(expected)
        return len({labels["pod"] for labels, rows in team.metrics("rows_total") if rows}) == 2

    cluster.kubectl(SYSTEM, "create", "configmap", "models", f"--from-file=digits={digits}")
    items = [{"key": "digits", "path": "ranker/1/model.onnx"}]
    volume = {"configMap": {"name": "models", "items": items}}
    try:
        upgrade({"enabled": True, "replicas": 2, "models": volume})
        wait_for_replicas(2)
        cluster.wait_until("both replicas had answered", both_have_answered)
        assert team.states() == ["assigned", "assigned"]
    finally:
        upgrade({"enabled": False})
