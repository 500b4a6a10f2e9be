"""MiniLM as a folder for the gateway: sentence-transformers' own files, and an ONNX export."""

import shutil
from pathlib import Path
from urllib.request import urlopen

FILES = {
    "sentence-transformers/all-MiniLM-L6-v2": [
        "1_Pooling/config.json",
        "config.json",
        "config_sentence_transformers.json",
        "modules.json",
        "sentence_bert_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ],
    "Xenova/all-MiniLM-L6-v2": ["onnx/model.onnx"],
}


def fetch_minilm(cache: Path) -> Path:
    """The folder, within `cache`. Only what is missing is downloaded."""
    folder = cache / "all-MiniLM-L6-v2"
    for repository, names in FILES.items():
        for name in (name for name in names if not (folder / name).exists()):
            partial = folder / f"{name}.partial"
            partial.parent.mkdir(parents=True, exist_ok=True)
            address = f"https://huggingface.co/{repository}/resolve/main/{name}"
            with urlopen(address, timeout=300) as source, partial.open("wb") as file:
                shutil.copyfileobj(source, file)
            partial.rename(folder / name)
    return folder
