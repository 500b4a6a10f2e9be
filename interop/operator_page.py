"""Writes docs/operators.md from the results of the official node tests."""

import copy
import subprocess
from collections import Counter

import onnx
from node_cases import Verdict, feed_of

STAGED = "no single graph"

PAGE = """\
# Operators

<!-- Generated: MICROTOME_UPDATE=1 pytest interop/test_node_cases.py -->

The onnx package ({version}) generates the standard's own tests of single operators. Each runs
through the Python package with every input fed as data, and either gives the expected answer or is
refused by name. Those of `Bernoulli` are left out, since they expect one draw of NumPy's generator.

| tests | in all | pass | refused | [differ by rounding](#rounding) |
|---|---|---|---|---|
{totals}

An *expanded* test spells its operator out as the standard's function of simpler ones.
[Models](models.md#what-is-refused) lists the forms of an operator that are refused.

## By operator

The counts leave out the expanded tests. *GPU* counts those passing tests for which the GPU back end
has kernels, which is found without a card. It refuses the others by name. An operator without tests
of its own runs on both.

| operator | tests | CPU | GPU |
|---|---|---|---|
{operators}

## Not implemented

{missing}

## Rounding

These miss the tolerance of their test, and do not count as passing:

{rounded}
"""


def render(results, gpu_answers, lowers, roundings):
    """`lowers` is the program that asks the GPU back end."""
    supported = ask(lowers, "--operators")
    own = [each for each in results if not each.is_expanded]
    passed = [each for each in own if each.verdict is Verdict.PASSED]
    on_gpu = [each for each, answer in gpu_answers if answer == "yes"]

    counts = [
        Counter(operator for each in group for operator in each.operators)
        for group in (own, passed, on_gpu)
    ]
    operators = [
        row(f"`{name}`", *(count[name] if counts[0][name] else "" for count in counts))
        for name in supported
    ]
    groups = {
        "float32, integer and bool": [each for each in own if each.is_plain],
        "other types": [each for each in own if not each.is_plain],
        "expanded": [each for each in results if each.is_expanded],
    }
    standard = {
        schema.name for schema in onnx.defs.get_all_schemas() if schema.domain in ("", "ai.onnx.ml")
    }

    return PAGE.format(
        version=onnx.__version__,
        totals="\n".join(totals(name, group) for name, group in groups.items()),
        operators="\n".join(operators),
        missing=" ".join(f"`{name}`" for name in sorted(standard - set(supported))),
        rounded="\n".join(f"- `{each.pattern}`: {each.reason}" for each in roundings),
    )


def ask_gpu(lowers, results, folder):
    """Each result, with `yes` or the GPU back end's refusal of its model.

    A model that runs in stages is asked about again, with the inputs that may decide its shapes as
    weights: all but the first. If it still has stages, its operator runs on the host.
    """

    def save(case, weights):
        model = copy.deepcopy(case.model)
        for name, array in list(feed_of(case, case.data_sets[0][0]).items())[1:] if weights else []:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, folder / f"{case.name}.onnx")
        return folder / f"{case.name}.onnx"

    answers = dict.fromkeys(range(len(results)), STAGED)
    for weights in False, True:
        staged = [index for index, answer in answers.items() if STAGED in answer]
        paths = [save(results[index].case, weights) for index in staged]
        answers.update(zip(staged, ask(lowers, lines=paths), strict=True))
    return [(results[index], "yes" if STAGED in text else text) for index, text in answers.items()]


def ask(program, *arguments, lines=()):
    text = "".join(f"{line}\n" for line in lines)
    result = subprocess.run(
        [program, *arguments], input=text, stdout=subprocess.PIPE, text=True, check=True
    )
    return result.stdout.splitlines()


def totals(name, results):
    verdicts = Counter(each.verdict for each in results)
    shown = Verdict.PASSED, Verdict.REFUSED, Verdict.ROUNDED
    return row(name, f"{len(results):,}", *(f"{verdicts[each]:,}" for each in shown))


def row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"
