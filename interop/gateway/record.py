"""Record what sentence-transformers answers, so that the tests need no PyTorch.

It makes a tiny BERT with random weights, has sentence-transformers save it with several sets of
modules, and writes those files and the answers into `recorded/`. Run it in an environment that has
sentence-transformers and onnx.
"""

import json
import shutil
import string
import tempfile
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)
from transformers import BertConfig, BertForSequenceClassification, BertModel, BertTokenizer

RECORDED = Path(__file__).parent / "recorded"
WIDTH = 8
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]

QUERY = "Where is the cat?"
TEXTS = [
    "The cat sat.",
    "",
    "  Naïve café, 模型 \N{CAT}\n",
    "A text that goes on for far longer than any of these models can take, and then ends.",
]
LONG_TEXT = " ".join(TEXTS * 20)


def tokenizer():
    letters = string.ascii_letters
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", *".,?:", *letters]
    words += [f"##{letter}" for letter in letters]
    vocabulary = {word: number for number, word in enumerate(words)}
    return BertTokenizer(vocab=vocabulary, do_lower_case=False, model_max_length=40)


def transformer(kind, folder, output):
    words = tokenizer()
    sizes = {"hidden_size": WIDTH, "intermediate_size": 16, "max_position_embeddings": 48}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_labels": 1}
    model = kind(BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes, **counts)).eval()
    model.save_pretrained(folder)
    words.save_pretrained(folder)

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return self.model(**dict(zip(INPUTS, inputs, strict=True)))[0]

    sample = words(TEXTS[:2], padding=True, return_tensors="pt")
    (folder / "onnx").mkdir()
    torch.onnx.export(
        Exported().eval(),
        tuple(sample[name] for name in INPUTS),
        folder / "onnx/model.onnx",
        input_names=INPUTS,
        output_names=[output],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in INPUTS},
        dynamo=False,
    )


def variants(encoder):
    def model(*modules, length=None, **settings):
        first = Transformer(str(encoder), max_seq_length=length)
        return SentenceTransformer(modules=[first, *modules], **settings)

    prompts = {"prompts": {"query": "ask: ", "document": "the cat: "}}
    dense = [Dense(WIDTH, 6), Dense(6, 5, bias=False, activation_function=torch.nn.Identity())]
    return {
        "cls": model(Pooling(WIDTH, "cls"), Normalize(), length=12),
        "every_pooling": model(Pooling(WIDTH, Pooling.POOLING_MODES)),
        "dense": model(Pooling(WIDTH), *dense, Normalize(), truncate_dim=4),
        "prompts": model(
            Pooling(WIDTH, include_prompt=False), default_prompt_name="document", **prompts
        ),
    }


def write_older_files(folder):
    """As releases up to 5 wrote them."""
    classes = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (path, name) in enumerate(classes.items())
    ]
    flags = {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH} | flags,
        "sentence_bert_config.json": {"max_seq_length": 20, "do_lower_case": True},
    }
    (folder / "1_Pooling").mkdir()
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))


def keep(folder, base=None):
    """Copies the files that the gateway reads, other than those that `base` has too."""
    for path in filter(Path.is_file, folder.rglob("*")):
        name = path.relative_to(folder)
        is_shared = base and (base / name).exists()
        is_shared = is_shared and (base / name).read_bytes() == path.read_bytes()
        if not is_shared and str(name) not in ("README.md", "model.safetensors"):
            (RECORDED / folder.name / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, RECORDED / folder.name / name)


def rounded(array):
    return array.astype(float).round(6).tolist()


def record(scratch):
    encoder, reranker = scratch / "plain", scratch / "reranker"
    transformer(BertModel, encoder, "last_hidden_state")
    transformer(BertForSequenceClassification, reranker, "logits")
    for name, model in variants(encoder).items():
        model.save(str(scratch / name), create_model_card=False)
    write_older_files(shutil.copytree(encoder, scratch / "older"))

    embeddings = {}
    for folder in sorted(scratch.iterdir()):
        keep(folder, None if folder == encoder else encoder)
        if folder != reranker:
            embeddings[folder.name] = rounded(SentenceTransformer(str(folder)).encode(TEXTS))

    asking = SentenceTransformer(str(scratch / "prompts"))
    minilm = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    pairs, ranker = [(QUERY, text) for text in TEXTS if text], CrossEncoder(str(reranker))
    return {
        "texts": TEXTS,
        "query": QUERY,
        "embeddings": embeddings,
        "as_queries": rounded(asking.encode(TEXTS, prompt_name="query")),
        "scores": rounded(ranker.predict(pairs)),
        "logits": rounded(ranker.predict(pairs, activation_fn=torch.nn.Identity())),
        "minilm_first_columns": rounded(minilm.encode([*TEXTS, LONG_TEXT])[:, :16]),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(RECORDED, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        (RECORDED / "answers.json").write_text(json.dumps(record(Path(scratch))) + "\n")
