"""On VFs of a real card, the standard's node tests pass or are refused by name."""

import re
from concurrent.futures import ThreadPoolExecutor

from node_cases import Verdict, all_cases, run_case
from served import serving

VFS = 12

# Of the tests that are not expanded and have only float32, integer and bool tensors.
MIN_PASSING = 1105


def test_no_node_case_is_wrong_or_crashes(executable, package, card, tmp_path):
    cases = all_cases()

    with serving(executable, tmp_path, VFS, ["--device", card, "--vf-memory", "512MiB"]) as host:
        worker = host.vf(1)["worker_pid"]

        def share(vf):
            mine = cases[vf - 1 :: VFS]
            return [run_case(package, case, vf=host.socket(vf)) for case in mine]

        with ThreadPoolExecutor(VFS) as pool:
            results = [each for some in pool.map(share, range(1, VFS + 1)) for each in some]
        assert host.vf(1)["worker_pid"] == worker, host.log[-2000:]

    counted = [each for each in results if each.is_plain and not each.is_expanded]
    passing = sum(each.verdict is Verdict.PASSED for each in counted)
    print(f"{passing} of {len(counted)} plain cases pass on the card.")

    faulty = [each for each in results if each.verdict is Verdict.WRONG]
    assert not faulty, "\n".join(f"{each.name}: {each.message}" for each in faulty)
    # A call to a library that fails is no refusal by name.
    assert not [each.message for each in results if re.search("failed:|a fault in", each.message)]
    assert passing >= MIN_PASSING
