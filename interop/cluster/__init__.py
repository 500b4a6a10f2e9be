"""A Kubernetes cluster of one node, made of the real programs, on a network of its own."""

import json
import secrets
import subprocess
from pathlib import Path

from program import ROOT

from . import images
from .sandbox import HERE, Sandbox

KUBERNETES = "1.34.3"
CONDA_PEERS = [
    f"kubernetes-server={KUBERNETES}",
    f"kubernetes-client={KUBERNETES}",
    "kubernetes-helm=4.2.0",
    "buildah=1.43.0",
]

# A kubelet takes a loopback address as its own only from its name.
NODE = "127.0.0.1"
API_PORT = 6443
SERVER = f"https://{NODE}:{API_PORT}"

CONTROLLERS = [
    "daemonset-controller",
    "deployment-controller",
    "endpoints-controller",
    "endpointslice-controller",
    "garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
]


def fetch(tool, peer):
    return Path(subprocess.check_output([ROOT / "tools" / tool, peer], text=True).strip())


class Cluster(Sandbox):
    def __init__(self, folder):
        self.debian = fetch("debian-peers", "containerd")
        conda = [fetch("conda-peers", peer) / "bin" for peer in CONDA_PEERS]
        super().__init__(folder, ["/run/node", self.debian / "run", *conda])
        self.authority = folder / "certificates" / "apiserver.crt"

    def boot(self, programs):
        """Returns when the node is ready, and has an image of these programs."""
        self._start_api_server()
        self._start_runtime()
        for archive in images.build(self, self.debian, programs):
            self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

        self.wait_until("the API server was ready", lambda: self.succeeds("get", "--raw=/readyz"))
        self._start_controllers()
        self.start_kubelet()
        self.wait_until(
            "the node was ready",
            lambda: self.succeeds("wait", f"node/{NODE}", "--for=condition=Ready", "--timeout=0"),
        )

    def kubectl(self, *arguments, stdin=""):
        return self.run("kubectl", *arguments, stdin=stdin)

    def succeeds(self, *arguments):
        return self.call("kubectl", *arguments).returncode == 0

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def create(self, *objects):
        self.kubectl("create", "--filename=-", stdin="\n".join(map(json.dumps, objects)))

    def download(self, address):
        return self.run(self.debian / "usr/bin/busybox", "wget", "-qO-", address)

    def start_kubelet(self):
        self.start(
            "kubelet",
            f"--config={HERE}/kubelet.yaml",
            f"--kubeconfig={self.environment['KUBECONFIG']}",
            f"--hostname-override={NODE}",
        )

    def _start_api_server(self):
        token, tokens, key = secrets.token_hex(), self.folder / "tokens", self.folder / "key.pem"
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        self.run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key)

        server = {"server": SERVER, "certificate-authority": str(self.authority)}
        configuration = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
        Path(self.environment["KUBECONFIG"]).write_text(json.dumps(configuration))

        self.start("etcd", "--data-dir=/var/lib/etcd")
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={NODE}",
            f"--advertise-address={NODE}",
            f"--secure-port={API_PORT}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self.authority.parent}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            # No controller runs that would take the taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            f"--service-account-issuer={SERVER}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )

    def _start_controllers(self):
        flags = [
            f"--kubeconfig={self.environment['KUBECONFIG']}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        self.start("kube-scheduler", *flags)
        self.start(
            "kube-controller-manager",
            *flags,
            f"--controllers={','.join(CONTROLLERS)}",
            f"--root-ca-file={self.authority}",
        )

    def _start_runtime(self):
        node = self.path("/run/node")
        for folder in ("plugins", "networks"):
            (node / folder).mkdir(parents=True)
        for plugin in ("loopback", "network"):
            (node / "plugins" / plugin).symlink_to(HERE / "network")
        network = {"cniVersion": "1.0.0", "name": "pods", "type": "network"}
        (node / "networks" / "pods.conf").write_text(json.dumps(network))

        # The shim starts itself again, so it cannot go through a launcher.
        shim = "containerd-shim-runc-v2"
        (node / shim).symlink_to(self.debian / "usr/bin" / shim)
        (node / "runtime").write_text('#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n')
        (node / "runtime").chmod(0o755)

        self.start("containerd", f"--config={HERE}/containerd.toml")
        self.wait_until("containerd listened", self.path("/run/containerd/containerd.sock").exists)
