import sys

import numpy as np
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(sys.argv[1], backend="onnx")
texts = ["A slice of the card.", "Each tenant has its own queues, and its own quota of memory."]
np.savez(sys.argv[2], embeddings=model.encode(texts), query=model.encode("quota"))
