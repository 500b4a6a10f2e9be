"""Races the zoo's networks on GPU 0 against `torch.compile`. `tools/gpu-check --zoo` runs this.

PyTorch compiles all of them side by side. Then the two sides take turns with each network, and
after each turn Microtome's answers are checked against ONNX Runtime's.
"""

import argparse
import select
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from cases import record
from program import Microtome, Talker, run, scratch
from zoo import models
from zoo.export.catalog import CATALOG

ROUNDS, SECONDS = 3, 0.05

FAMILIES = ["classifiers", "detectors", "segmentation", "encoders", "decoders", "speech"]

# Data decides their lengths, or they are recurrent, so PyTorch makes no one graph of them.
LEFT_OUT = ["faster_rcnn", "ssd", "vits", "byte_lstm"]

NETWORKS = [
    entry.name
    for family in FAMILIES
    for entry in CATALOG[family]
    if entry.full and entry.name.split(".")[0] not in LEFT_OUT
]


def write_case(source: Path, cases: Path, precision: str) -> None:
    folder, model = cases / source.name, models.read(source.name, source / "model.onnx")
    folder.mkdir()
    (folder / "model.onnx").symlink_to(model.path.resolve())
    record(folder, [list(model.inputs()[0].values())], precision)


def is_ready(peer: Talker, deadline: float) -> bool:
    assert peer.process.stdout
    has_spoken = select.select([peer.process.stdout], [], [], max(0, deadline - time.time()))[0]
    return bool(has_spoken) and "ready" in peer.process.stdout.readline()


def race(name: str, batch: int, tenant: Talker, peer: Talker) -> tuple[float, float]:
    order = run(name, batch, seconds=SECONDS)
    rounds = [(tenant.ask(order)["p50_us"], peer.ask(batch, SECONDS)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    return ours, theirs


def hold(microtome: Microtome, peers: dict[str, Talker], given: argparse.Namespace) -> list[str]:
    """Prints the table, and returns the networks that PyTorch did not compile."""
    deadline = time.time() + given.limit
    with microtome.tenant(f"whole-card:{given.precision}:{given.memory}", *peers) as tenant:
        loads = {name: tenant.hear()["seconds"] for name in peers}
        ready = {name: peer for name, peer in peers.items() if is_ready(peer, deadline)}
        for name in peers.keys() - ready.keys():
            peers[name].process.kill()

        columns = [f" batch {it}, µs | PyTorch | ratio |" for it in given.batches]
        print("| network | load, s |" + "".join(columns))
        print("|---|--:|" + "--:|--:|--:|" * len(columns))
        ratios = []
        for name, peer in ready.items():
            times = [race(name, batch, tenant, peer) for batch in given.batches]
            ratios.append([ours / theirs for ours, theirs in times])
            cells = [f" {a:,.0f} | {b:,.0f} | {a / b:.2f} |" for a, b in times]
            print(f"| {name.split('.')[0]} | {loads[name]:.1f} |" + "".join(cells))

    by_batch = list(zip(*ratios, strict=True))
    means, worsts = map(statistics.geometric_mean, by_batch), map(max, by_batch)
    for label, figures in [("geometric mean", list(means)), ("worst", list(worsts))]:
        print(f"| {label} | |" + "".join(f" | | {figure:.2f} |" for figure in figures))
    return [name for name in peers if name not in ready]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packed", type=Path, help="the folder of the programs")
    parser.add_argument("names", nargs="*", help="only networks whose name holds one of these")
    parser.add_argument("--models", type=Path, help="the full zoo; what it lacks is exported")
    parser.add_argument("--precision", choices=["f32", "tf32", "f16"], default="f16")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--memory", type=int, default=16, help="Microtome's quota, in GiB")
    parser.add_argument("--limit", type=float, default=900, help="the seconds that PyTorch gets")
    parser.add_argument("--profile", action="store_true", help="also time each of our launches")
    given = parser.parse_intermixed_args()
    names = [name for name in NETWORKS if any(part in name for part in given.names or [""])]

    with ExitStack() as stack:
        cases = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = [sys.executable, Path(__file__).with_name("zoo_peer.py")]
        peers = {
            name: stack.enter_context(Talker([*peer, name, given.precision, *given.batches]))
            for name in names
        }
        zoo = given.models or cases / "zoo"
        if missing := [name for name in names if not (zoo / name).exists()]:
            export = [sys.executable, "-m", "zoo.export", "--full", "--offline"]
            subprocess.run([*export, "--jobs=8", zoo, *missing], check=True, stdout=sys.stderr)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda name: write_case(zoo / name, cases, given.precision), names))

        microtome = stack.enter_context(scratch(given.packed, cases))
        failed = hold(microtome, peers, given)
        for name in names if given.profile else []:
            flags = ["--device", "cuda:0", "--precision", given.precision]
            flags += ["--batch", given.batches[0], "--input", zoo / name / "inputs-1.npz"]
            print(name, microtome.output("profile", zoo / name / "model.onnx", *flags), sep="\n")

    if failed:
        sys.exit(f"PyTorch did not compile {', '.join(failed)}")


if __name__ == "__main__":
    main()
