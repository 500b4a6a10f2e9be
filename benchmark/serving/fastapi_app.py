"""The server that people write by hand: one call of ONNX Runtime for each request, on a thread."""

import os
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import JSONResponse

from .encoder import Encoder

app = FastAPI()
encoder = Encoder(Path(os.environ["MODEL_FOLDER"]), threads=1)


def embed(body: dict[str, str]) -> JSONResponse:
    return JSONResponse(encoder.encode([body["inputs"]]).tolist())


app.post("/embed")(embed)
