"""The specification's sample of concurrent metric groups, and what it must find on any device."""

import json

from .rig import output_of


def collect_every_group(client, executable, *device):
    """The reports of each group. The flags in `device` name the client's device."""

    def microtome(*arguments):
        command = [executable, "metrics", *arguments, *device, "--json"]
        return json.loads(output_of(*command, env=client.environment))

    passes = client.json("collect_every_group")
    reports = {name: reports for groups in passes for name, reports in groups.items()}

    available = [group["name"] for group in microtome("list") if group["available"]]
    assert sorted(name for groups in passes for name in groups) == sorted(available)
    assert len(passes) == len(microtome("plan", *available)) > 1
    assert all(reports.values())

    # Three launches of five rows, each of which sums four of -1, 0, 1, 2 or 3 in four ways.
    (queue,), (latency,) = reports["queue"], reports["latency"]
    assert (queue["ops"], queue["rows"]) == (3, 15)
    parts = latency["waiting_ns"] + latency["copying_ns"] + latency["computing_ns"]
    assert latency["latency_ns"] == parts > 0

    (layer,), (values,) = reports["layers"], reports["values"]
    assert layer["flops"] == 15 * 4 * 4 * 2
    assert (values["elements"], values["min"], values["max"]) == (60, -4, 12)
    assert values["saturated"] is None
    return reports
