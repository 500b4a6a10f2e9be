"""What the tenants of GPU 0 cost each other, and what the operator sees of them."""

import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from typing import Any

from program import Microtome, Talker, run

VICTIMS = ["tiny_mlp", "minilm_f16", "resnet50_f16"]
# The rows of an op of each.
HOGS = {"calculating": 1, "multiplying": 1, "resnet50_f16": 32, "streaming": 1}
ROUNDS, SECONDS = 3, 0.3


def medians(rounds: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def neighbours(microtome: Microtome) -> None:
    sizes = {2: 16, 3: 80}
    with microtome.serve([16, *sizes.values(), 8]), ExitStack() as stack:
        victim = stack.enter_context(microtome.tenant(1, *VICTIMS))
        hogs = {vf: stack.enter_context(microtome.tenant(vf, *HOGS)) for vf in sizes}
        for tenant in [victim] * len(VICTIMS) + [*hogs.values()] * len(HOGS):
            tenant.hear()

        def p99(seconds: float = SECONDS) -> list[float]:
            return [victim.ask(run(case, seconds=seconds))["p99_us"] for case in VICTIMS]

        # A p99 is noisy, so each is the median of several, and the baseline is taken in between.
        alone: list[list[float]] = []
        beside: dict[str, list[list[float]]] = {}
        for _, (case, rows), (vf, hog) in product(range(ROUNDS), HOGS.items(), hogs.items()):
            alone.append(p99())
            hog.tell(run(case, rows, in_flight=4))
            microtome.wait_until(vf, "assigned", busy=True)
            beside.setdefault(f"{case} in {sizes[vf]} SMs", []).append(p99())
            hog.ask("stop")

        hogs[2].tell("churn", "resnet50_f16")
        times = p99(5 * SECONDS)
        beside[f"{hogs[2].ask('stop')['loads']} loads and unloads of ResNet-50"] = [times]

        with ThreadPoolExecutor() as pool:
            measured, visits = pool.submit(p99, 3 * SECONDS), 0
            while not measured.done():
                with microtome.tenant(4, "mid_mlp") as visitor:
                    visitor.hear()
                visits += 1
            beside[f"{visits} tenants that come and go"] = [measured.result()]

        print("| p99 in µs, in 16 SMs, beside |", " | ".join(VICTIMS), "|")
        print("|---|---|---|---|")
        for label, rounds in {"nothing": alone, **beside}.items():
            pairs = list(zip(medians(rounds), medians(alone), strict=True))
            print(f"| {label} |", *(f"{it:.1f} ({it / base:.2f}) |" for it, base in pairs))

        print()
        duty(microtome, victim)


def first_load(microtome: Microtome) -> None:
    """A new worker's first ResNet-50, for which it starts cuDNN and times each layer."""
    print("| in 16 SMs, µs | p99 alone | p99 beside a first load | worst alone | worst beside it |")
    print("|---|---|---|---|---|")
    for case in ["tiny_mlp", "minilm_f16"]:
        with microtome.serve([16, 16]), microtome.tenant(1, case) as victim:
            victim.hear()
            alone = victim.ask(run(case, seconds=2))
            victim.tell(run(case))
            with microtome.tenant(2, "resnet50_f16") as loader:
                loader.hear()
                beside = victim.ask("stop")
        times = (it[key] for key in ["p99_us", "worst_us"] for it in [alone, beside])
        print(f"| {case} |", *(f"{it:,.1f} |" for it in times))


def duty(microtome: Microtome, tenant: Talker) -> None:
    """Paces long ops so that VF 1 has one for a given share of the time."""
    op_seconds = tenant.ask(run("resnet50_f16", 32, seconds=0.2))["p50_us"] / 1e6
    for percent in [25, 50, 75]:
        tenant.tell(run("resnet50_f16", 32, interval=op_seconds * 100 / percent))
        microtome.wait_until(1, "assigned", busy=True)
        before = microtome.vf(1)
        time.sleep(1.5)
        after = microtome.vf(1)
        tenant.ask("stop")

        active, sampled = (after[key] - before[key] for key in ["active_ns", "sampled_ns"])
        read = 100 * active / sampled
        print(f"Driven at {percent}%, the VF reads {read:.1f}%.")
        assert abs(read - percent) <= 3


def together(microtome: Microtome, places: Sequence[int | str], loads: list[list[str]]) -> Any:
    """For each load, the reports of as many tenants as it has orders, which run at once."""
    with ExitStack() as stack:
        tenants = [stack.enter_context(microtome.tenant(it, "minilm_f16")) for it in places]
        for tenant in tenants:
            tenant.hear()

        reports = []
        for orders in loads:
            for tenant, order in zip(tenants, orders, strict=False):
                tenant.tell(order)
            reports.append([tenant.hear() for tenant in tenants[: len(orders)]])
        return reports


def crowd(microtome: Microtome) -> None:
    """MiniLM. Under skew the first tenant never idles, and tenant k sends 1,000/k ops a second."""
    busy = run("minilm_f16", in_flight=8, seconds=2)
    even = [busy] * 15
    skewed = [busy, *(run("minilm_f16", seconds=2, interval=k / 1000) for k in range(2, 11))]

    def row(label: str, reports: Any) -> None:
        total = sum(report["rows_per_s"] for report in reports)
        worst = max(report["p99_us"] for report in reports[1:])
        print(f"| {label} | {total:,.0f} | {worst:,.0f} |")

    print("| tenants | rows/s in all | worst p99 of all but the first, µs |")
    print("|---|---|---|")
    for label, sms, load in [("15 busy", [8] * 15, even), ("10 skewed", [48] + [8] * 9, skewed)]:
        with microtome.serve(sms):
            row(f"{label}, VFs", *together(microtome, range(1, len(sms) + 1), [load]))

    sliced = together(microtome, ["whole-card"] * 15, [even, skewed])
    for label, reports in zip(["15 busy", "10 skewed"], sliced, strict=True):
        row(f"{label}, time-sliced processes", reports)
