"""An embedded device on a GPU, which alone has the card's counters."""

import os

import pytest

from .sample import collect_every_group


@pytest.fixture
def client(client, card):
    """It finds NVIDIA's libraries as this process would."""
    paths = [client.environment["LD_LIBRARY_PATH"], os.environ.get("LD_LIBRARY_PATH")]
    client.environment |= {
        **{name: os.environ[name] for name in ["PATH", "PYTHONPATH"] if name in os.environ},
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths)),
        "MICROTOME_ZE_DEVICE": card,
    }
    return client


@pytest.mark.parametrize("mode", ["validated"])
def test_the_sample_collects_the_cards_counters(client, executable, card):
    reports = collect_every_group(client, executable, "--device", card)

    (sm,), (occupancy,), (l2,), (dram,) = (
        reports[f"gpu-{name}"] for name in ["sm", "occupancy", "l2", "dram"]
    )
    assert min(sm["sm_active"], occupancy["occupancy"], l2["l2_bytes"]) > 0
    assert sm["tensor_active"] < 1, "a product at f32 keeps the tensor cores under 1% busy"
    assert None not in dram.values()
