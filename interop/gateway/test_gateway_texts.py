"""Embeddings and reranking, against the answers of sentence-transformers that `record.py` keeps."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import openai
import pytest
from gateway_support import RECORDED, Gateway, adder, put, put_recorded
from program import ROOT
from serving.minilm import fetch_minilm

ANSWERS = json.loads((RECORDED / "answers.json").read_text())
TEXTS, QUERY, EMBEDDINGS = ANSWERS["texts"], ANSWERS["query"], ANSWERS["embeddings"]


@pytest.fixture(scope="module")
def gateway(gateway_executable, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts") / "models"
    for name in [*EMBEDDINGS, "reranker"]:
        put_recorded(folder / name, name)
    put(folder / "adder/model.onnx", adder(1))
    with Gateway(gateway_executable, folder) as gateway:
        yield gateway


def openai_client(gateway):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)


def assert_close(given, expected):
    np.testing.assert_allclose(given, expected, atol=2e-5, rtol=1e-4, strict=True)


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_pooling_normalisation_and_truncation_follow_the_models_files(gateway, name):
    for encoding in (openai.omit, "float"):
        create = openai_client(gateway).embeddings.create
        response = create(model=name, input=TEXTS, encoding_format=encoding)
        assert [each.index for each in response.data] == list(range(len(TEXTS)))
        assert_close([each.embedding for each in response.data], EMBEDDINGS[name])
    assert_close(gateway.ask(f"/models/{name}/embed", {"inputs": TEXTS}), EMBEDDINGS[name])


def test_minilm_answers_many_clients_as_sentence_transformers_does(serve, models):
    cache = ROOT / os.environ.get("CARGO_TARGET_DIR", Path("target"))
    shutil.copytree(fetch_minilm(cache), models / "all-MiniLM-L6-v2")
    texts = [*TEXTS, " ".join(TEXTS * 20)]

    with serve() as gateway, ThreadPoolExecutor(len(texts)) as clients:
        create = openai_client(gateway).embeddings.create
        name = "sentence-transformers/all-MiniLM-L6-v2"
        responses = list(clients.map(lambda text: create(model=name, input=text), texts))
        assert_close(gateway.ask("/embed", {"inputs": texts[0]}), [responses[0].data[0].embedding])

    columns = [response.data[0].embedding[:16] for response in responses]
    assert_close(columns, ANSWERS["minilm_first_columns"])
    assert responses[-1].usage.prompt_tokens == 256


def test_a_request_may_choose_a_prompt_a_length_and_whether_to_normalise(gateway):
    def embed(name, **settings):
        return gateway.ask("/embed", {"inputs": TEXTS, "model": name} | settings)

    assert_close(embed("prompts", prompt_name="query"), ANSWERS["as_queries"])

    short = np.array(EMBEDDINGS["plain"])[:, :3]
    assert_close(embed("plain", dimensions=3), short)
    unit = short / np.linalg.norm(short, axis=1, keepdims=True)
    assert_close(embed("plain", dimensions=3, normalize=True), unit)


def test_a_text_may_be_cut_from_the_left_or_be_given_as_tokens(gateway):
    def embed(inputs, **settings):
        return gateway.ask("/models/cls/embed", {"inputs": inputs} | settings)

    ten = " the cat" * 5
    assert embed(f"a b c{ten}", truncation_direction="Left") == embed(ten, truncate=False)

    vocabulary = json.loads((RECORDED / "plain/tokenizer.json").read_text())["model"]["vocab"]
    tokens = [vocabulary[word] for word in ("[CLS]", "the", "cat", "[SEP]")]
    assert embed(tokens) == embed([tokens]) == embed("the cat")


def test_an_export_of_one_fixed_length_gives_the_same_answers(serve, models):
    put_recorded(models / "fixed", "plain")
    fixed = onnx.load(models / "fixed/onnx/model.onnx")
    for port in fixed.graph.input:
        port.type.tensor_type.shape.dim[1].dim_value = 40
    put(models / "fixed/onnx/model.onnx", fixed)

    with serve() as gateway:
        assert_close(gateway.ask("/embed", {"inputs": TEXTS}), EMBEDDINGS["plain"])


@pytest.mark.parametrize(("is_raw", "key"), [(False, "scores"), (True, "logits")])
def test_rerank_orders_texts_by_the_cross_encoders_scores(gateway, is_raw, key):
    texts = [text for text in TEXTS if text]
    body = {"query": QUERY, "texts": texts, "raw_scores": is_raw, "return_text": True}
    ranks = gateway.ask("/rerank", body)

    order = list(np.argsort(ANSWERS[key])[::-1])
    assert [(rank["index"], rank["text"]) for rank in ranks] == [(at, texts[at]) for at in order]
    assert_close([rank["score"] for rank in ranks], sorted(ANSWERS[key], reverse=True))


def test_the_openai_client_lists_models_and_understands_refusals(gateway):
    client = openai_client(gateway)
    assert {each.id for each in client.models.list()} == {*EMBEDDINGS, "reranker", "adder"}
    assert client.models.retrieve("cls").id == "cls"

    with pytest.raises(openai.NotFoundError, match="no model"):
        client.embeddings.create(model="absent", input="text")
    with pytest.raises(openai.BadRequestError, match=r"no tokenizer\.json"):
        client.embeddings.create(model="adder", input="text")


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"inputs": []}, 422, "empty"),
        ({"inputs": 3}, 422, "must be a string or a list"),
        ({"inputs": ["a", 3]}, 422, "expected a string"),
        ({"inputs": [[10**6]]}, 422, "index 1000000"),
        ({"inputs": ["a"] * 2049}, 422, "limit of 2048"),
        ({"inputs": ["a", "a" * (2**20 + 1)]}, 413, "text 1: it is longer than the limit of 1 MiB"),
        ({"inputs": "a " * 11, "truncate": False}, 422, "13 tokens, and the model takes 12"),
        ({"dimensions": 9}, 422, "1 to 8"),
        ({"prompt_name": "riddle"}, 422, 'no prompt "riddle"'),
        ({"model": None}, 422, 'set "model" to one of ["cls", "dense"'),
        ({"model": "reranker"}, 422, "use /rerank"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_request_is_told_the_cause(gateway, changes, status, cause):
    given, answer = gateway.call("/embed", {"inputs": "a", "model": "cls"} | changes)
    assert given == status
    assert cause in answer["error"]


def test_a_module_that_we_lack_is_refused_by_name(serve, models):
    put_recorded(models / "odd", "cls")
    modules = json.loads((models / "odd/modules.json").read_text())
    modules[-1]["type"] = "sentence_transformers.models.LayerNorm"
    put(models / "odd/modules.json", json.dumps(modules))

    with serve() as gateway:
        status, answer = gateway.call("/embed", {"inputs": "a"})
    assert status == 400
    assert "LayerNorm is not supported" in answer["error"]
