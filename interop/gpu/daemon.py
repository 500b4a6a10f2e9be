"""Check on GPU 0 that the daemon outlives its tenants, recuts VFs, and replaces a dead worker."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path

from program import PATIENCE, Microtome, Talker, run


def busy_tenant(microtome: Microtome, vf: int) -> Talker:
    tenant = microtome.tenant(vf, "mid_mlp")
    tenant.hear()
    tenant.tell(run("mid_mlp", rows=256, in_flight=2))
    microtome.wait_until(vf, "assigned", busy=True)
    return tenant


def serve_one(microtome: Microtome, vf: int) -> None:
    with microtome.tenant(vf, "tiny_mlp") as tenant:
        tenant.hear()
        tenant.ask(run("tiny_mlp", seconds=0.001))
    microtome.wait_until(vf, "free")


def assert_lost(tenant: Talker) -> None:
    assert tenant.process.wait(PATIENCE) != 0
    assert tenant.process.stderr
    assert "DeviceLost" in (said := tenant.process.stderr.read()), said


def threads(worker: int) -> int:
    return len(list(Path(f"/proc/{worker}/task").iterdir()))


def life_cycle(microtome: Microtome) -> None:
    with microtome.serve([16, 16]), busy_tenant(microtome, 1) as neighbour:
        worker = microtome.vf(1)["worker_pid"]
        for status in Path(f"/proc/{worker}/task").glob("*/status"):
            assert "Seccomp:\t2" in status.read_text()
        print("ok: every thread of the worker is confined")

        with busy_tenant(microtome, 2):
            assert microtome.vf(2)["memory_used_bytes"] > 0
        serve_one(microtome, 2)
        assert microtome.vf(2)["memory_used_bytes"] == 0
        print("ok: a killed tenant's VF serves the next")

        assert min(microtome.vf(1)[key] for key in ["compute_ns", "copy_ns"]) > 0
        print("ok: a VF's time is split into computing and copying")

        before = threads(worker)
        with busy_tenant(microtome, 2) as tenant:
            microtome.output("vf", "reset", 2)
            assert tenant.process.wait(PATIENCE) != 0
        microtome.wait_until(2, "free")
        print("ok: a reset tells the tenant and frees the VF")

        with microtome.tenant(2, "resnet50"):
            microtome.wait_until(2, "assigned")
            # Its layers are being timed by now, which takes seconds.
            time.sleep(2)
        microtome.wait_until(2, "free")
        print("ok: a tenant that leaves while its model loads frees the VF")

        with microtome.tenant(2, "resnet50", stderr=subprocess.PIPE) as tenant:
            microtome.wait_until(2, "assigned")
            time.sleep(1)
            microtome.output("vf", "reset", 2)
            tenant.tell(run("resnet50"))
            assert_lost(tenant)
        microtome.wait_until(2, "free")
        print("ok: a load that a reset breaks off ends with the loss of the device")

        # The larger needs every SM but the neighbour's, those of its own last slice too.
        for sms in [8, 104]:
            microtome.output("vf", "set", 2, "--sms", sms)
            serve_one(microtome, 2)
            assert microtome.vf(2)["sms"] == sms
        print("ok: a free VF is recut")

        microtome.wait_until(1, "assigned", busy=True)
        assert microtome.vf(1)["worker_pid"] == worker
        assert threads(worker) <= before, (threads(worker), before)
        print("ok: the neighbour and the worker went on throughout, and no thread was left")

        os.kill(worker, signal.SIGKILL)
        assert neighbour.process.wait(PATIENCE) != 0
        serve_one(microtome, 1)
        print("ok: a killed worker's tenant is told, and the next is served")


def conformance(microtome: Microtome) -> None:
    """The suite, from other processes, with its areas spread over the VFs."""
    card, vfs = microtome.packed / "card", 4

    def tests(vf: int, *arguments: str) -> "subprocess.CompletedProcess[str]":
        environment = {**microtome.environment, "MICROTOME_GPU_VF": str(vf)}
        return subprocess.run([card, *arguments], env=environment, text=True, capture_output=True)

    names = tests(1, "--list", "served::").stdout.splitlines()
    areas = sorted({name.rsplit("::", 1)[0] + "::" for name in names if "::" in name})
    assert areas

    def share(vf: int) -> bool:
        results = [tests(vf, area) for area in areas[vf - 1 :: vfs]]
        for result in results:
            print(result.stdout, result.stderr)
        return all(result.returncode == 0 for result in results)

    with microtome.serve([16] * vfs, "f32"), ThreadPoolExecutor() as pool:
        assert all(list(pool.map(share, range(1, vfs + 1))))


def faults(name: str) -> Callable[[Microtome], None]:
    """The tests of docs/reliability.md that have this name. The environment may ask for more."""
    settings = {"DEVICE": "cuda:0", "KILLS": 80, "CYCLES": 1000, "SECONDS": 100, "HASTE": 12}

    def part(microtome: Microtome) -> None:
        environment = {f"MICROTOME_TEST_{key}": str(value) for key, value in settings.items()}
        environment |= {**os.environ, "MICROTOME_PROGRAM": str(microtome.packed / "microtome")}
        command = [str(microtome.packed / "serve"), f"reliability::{name}", "--nocapture"]
        # The log comes as it is written, and the figures last.
        result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
        print(result.stdout)
        result.check_returncode()

    return part


def failure(microtome: Microtome, culprit: str, rows: int, reason: str) -> None:
    """An op of `culprit` fails the card, beside an idle tenant and two that are busy."""
    orders = {2: None, 3: run("tiny_mlp"), 4: run("mid_mlp")}
    with microtome.serve([8] * 4), ExitStack() as stack:
        tenants = {}
        for vf in [1, *orders]:
            cases = [culprit] if vf == 1 else ["tiny_mlp", "mid_mlp"]
            tenants[vf] = stack.enter_context(microtome.tenant(vf, *cases, stderr=subprocess.PIPE))
            for _ in cases:
                tenants[vf].hear()
        for vf, order in orders.items():
            if order:
                tenants[vf].tell(order)
                microtome.wait_until(vf, "assigned", busy=True)
        worker = microtome.vf(1)["worker_pid"]
        assert microtome.health() == HTTPStatus.OK

        tenants[1].tell(run(culprit, rows))
        assert_lost(tenants[1])
        assert microtome.health() == HTTPStatus.SERVICE_UNAVAILABLE
        tenants[2].tell(run("tiny_mlp"))
        for vf in orders:
            assert_lost(tenants[vf])
        assert reason in microtome.log.read_text()

        for vf in tenants:
            serve_one(microtome, vf)
        assert microtome.vf(1)["worker_pid"] != worker
        assert microtome.health() == HTTPStatus.OK
    print(f"ok: after `{reason}` every tenant is told, health says so, and every VF returns")


def deadline(microtome: Microtome) -> None:
    """With a deadline that one op of `streaming` in 8 SMs misses."""
    microtome.environment["MICROTOME_TEST_DEADLINE_MS"] = "3"
    failure(microtome, "streaming", 1, "a batch was not done after 3ms")


def cuda_fault(microtome: Microtome) -> None:
    """With a kernel that traps in every graph of many rows: on a VF, and on embedded devices."""
    microtome.environment["MICROTOME_TEST_TRAP_ROWS"] = "256"
    failure(microtome, "mid_mlp", 256, "CUDA_ERROR_LAUNCH_FAILED")
    environment = {**os.environ, "MICROTOME_GPU_FAULT": "1"}
    subprocess.run([microtome.packed / "card"], env=environment, check=True)


def recovery(microtome: Microtome) -> None:
    with microtome.serve([16] * 7), busy_tenant(microtome, 1) as tenant:
        worker, start = microtome.vf(1)["worker_pid"], time.monotonic()
        os.kill(worker, signal.SIGKILL)
        tenant.process.wait(PATIENCE)
        told = time.monotonic() - start

        with microtome.tenant(1, "tiny_mlp") as successor:
            successor.hear()
            successor.ask(run("tiny_mlp", seconds=0.001))
        served = time.monotonic() - start
    print(f"Worker of 7 VFs killed: tenant told in {told:.2f} s, next answered in {served:.2f} s.")
