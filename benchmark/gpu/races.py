"""Time VFs of GPU 0 from another process, against PyTorch."""

import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from program import Microtome, Talker, run

SMALL_MODELS = ["tiny_mlp", "mid_mlp", "mid_mlp_int8", "cnn_1d", "lstm", "forest", "boosted_trees"]
ROUNDS, SECONDS = 3, 0.15


@dataclass(frozen=True)
class Race:
    network: str
    batch: int
    compiled: bool = False
    sms: int | None = None

    @property
    def precision(self) -> str:
        return "f32" if self.network == "tiny_mlp" else "f16"

    @property
    def case(self) -> str:
        return self.network if self.precision == "f32" else f"{self.network}_f16"

    def start_peer(self) -> Talker:
        command = [sys.executable, str(Path(__file__).with_name("peer.py")), self.network]
        command += [f"--batch={self.batch}"] + ["--compile"] * self.compiled
        return Talker(command + [f"--sms={self.sms}"] * (self.sms is not None))

    def hold(self, microtome: Microtome, tenant: Talker, peer: Talker) -> None:
        order = run(self.case, self.batch, seconds=SECONDS)
        rounds = [(tenant.ask(order)["p50_us"], peer.ask(SECONDS)) for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(
            f"| {self.network} | {self.batch} | {self.sms or 'all'} | {ours:.1f} | {theirs:.1f} "
            f"| {'torch.compile' if self.compiled else 'CUDA graph'} "
            f"| {ours / theirs:.2f} |"
        )


RACES = [
    Race("tiny_mlp", 1),
    *(Race(name, batch, compiled=True) for name in ["resnet50", "minilm"] for batch in [1, 32]),
    *(Race(name, 1, sms=16) for name in ["resnet50", "minilm"]),
]


def races(microtome: Microtome, peers: dict[Race, Talker]) -> None:
    print("| model | batch | SMs | Microtome, µs | PyTorch, µs | peer | ratio |")
    print("|---|---|---|---|---|---|---|")
    loads = []
    for sms, precision in dict.fromkeys((race.sms, race.precision) for race in peers):
        heat = [race for race in peers if (race.sms, race.precision) == (sms, precision)]
        cases = list(dict.fromkeys(race.case for race in heat))
        with microtome.serve([sms], precision, "8GiB"), microtome.tenant(1, *cases) as tenant:
            loads += [
                f"{it} in {sms or 'all'} SMs {tenant.hear()['seconds']:.1f} s" for it in cases
            ]
            for race in heat:
                race.hold(microtome, tenant, peers[race])
    print("\nLoading:", "; ".join(loads))


def small_models(microtome: Microtome) -> None:
    """By `microtome bench`, which writes each input anew."""

    def bench(model: str, batch: int) -> dict[str, float]:
        flags = ["--vf", 1, "--batch", batch, "--seconds", 0.2, "--json"]
        file = microtome.cases / model / "model.onnx"
        return dict(json.loads(microtome.output("bench", file, *flags)))

    print("| model, f32, 16 SMs | one row, µs | rows/s in ops of 1,024 |")
    print("|---|---|---|")
    with microtome.serve([16], "f32"):
        for model in SMALL_MODELS:
            one, many = bench(model, 1), bench(model, 1024)
            print(f"| {model} | {one['p50_us']:.1f} | {many['rows_per_s']:,.0f} |")


def graphs(microtome: Microtome) -> None:
    print("| models in a chain | replayed on a VF, µs | launched directly, µs | ratio |")
    print("|---|---|---|---|")
    with microtome.serve([16], "f32"), microtome.tenant(1, "link") as tenant:
        tenant.hear()
        for length in [16, 4, 1]:
            times = tenant.ask("chain", "link", length)
            ours, direct = times["replayed"]["p50_us"], times["launched"]["p50_us"]
            ratio = ours / direct
            print(f"| {length} | {ours:.1f} | {direct:.1f} | {ratio:.2f} |")


def profile(microtome: Microtome) -> None:
    """Every group that the card offers, over ResNet-50."""
    model, trace = microtome.cases / "resnet50" / "model.onnx", microtome.folder / "trace.json"
    flags = ["--device", "cuda:0", "--precision", "f16", "--batch", 8, "--runs", 3]
    print(microtome.output("profile", model, *flags, "--trace", trace))
    assert json.loads(trace.read_text())

    groups = json.loads(microtome.output("metrics", "list", "--device", "cuda:0", "--json"))
    of_card = {it["name"]: it["available"] for it in groups if it["name"].startswith("gpu")}
    print(of_card)
    assert set(of_card.values()) == {True}
