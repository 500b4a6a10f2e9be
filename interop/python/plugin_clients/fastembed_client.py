import sys

import numpy as np
from fastembed import TextEmbedding

model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=sys.argv[1])
texts = ["A slice of the card.", "Each tenant has its own queues, and its own quota of memory."]
np.savez(sys.argv[2], embeddings=list(model.embed(texts)), query=next(model.query_embed("quota")))
