"""The standard's own tests of its operators pass, or are refused. None is wrong."""

import os

import operator_page
import pytest
from node_cases import ROUNDINGS, Verdict, all_cases, run_case, run_case_in_onnx_runtime
from program import ROOT, build

# Of the tests that are not expanded and have only float32, integer and bool tensors.
MIN_PASSING = 1194


@pytest.fixture(scope="module")
def cases():
    return all_cases()


@pytest.fixture(scope="module")
def results(package, cases):
    return [run_case(package, case, device="cpu", threads=1) for case in cases]


@pytest.fixture(scope="module")
def lowers():
    return build("--example", "lowers")


@pytest.fixture(scope="module")
def gpu_answers(results, lowers, tmp_path_factory):
    passed = [each for each in results if each.verdict is Verdict.PASSED and not each.is_expanded]
    return operator_page.ask_gpu(lowers, passed, tmp_path_factory.mktemp("node_cases"))


def count_passing(results):
    counted = [each for each in results if each.is_plain and not each.is_expanded]
    return sum(each.verdict is Verdict.PASSED for each in counted)


def test_no_case_is_wrong(results):
    faulty = [f"{each.name}: {each.message}" for each in results if each.verdict is Verdict.WRONG]
    assert not faulty, "\n".join(faulty)


def test_enough_cases_pass(results):
    assert count_passing(results) >= MIN_PASSING


def test_more_cases_pass_than_in_onnx_runtime(results, cases):
    own = [case for case in cases if "_expanded" not in case.name]
    ours, theirs = count_passing(results), count_passing(map(run_case_in_onnx_runtime, own))
    print(f"{ours} plain cases pass, and {theirs} in ONNX Runtime.")

    assert ours > theirs


def test_the_gpu_refuses_by_name(gpu_answers):
    for result, text in gpu_answers:
        assert text == "yes" or any(f"{name} node" in text for name in result.operators), text


def test_the_page_of_operators_is_current(results, gpu_answers, lowers):
    """It holds a count for each operator, so it also shows a loss that a gain elsewhere hides."""
    page = operator_page.render(results, gpu_answers, lowers, ROUNDINGS)
    path = ROOT / "docs" / "operators.md"
    if os.environ.get("MICROTOME_UPDATE"):
        path.write_text(page)

    assert path.read_text() == page
