"""Generates tokens with a cache, both by plain runs and by ONNX Runtime's IOBinding."""

import sys
from pathlib import Path

import numpy as np
import torch
from optimum.onnxruntime import ORTModelForCausalLM
from transformers import GPT2Config, GPT2LMHeadModel

folder = Path("gpt2")
if not folder.exists():
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, initializer_range=0.5)
    GPT2LMHeadModel(config).save_pretrained("torch")
    ORTModelForCausalLM.from_pretrained("torch", export=True).save_pretrained(folder)

prompts, results = torch.tensor([[5, 17, 42], [8, 8, 61]]), {}
for binds in False, True:
    model = ORTModelForCausalLM.from_pretrained(folder, use_io_binding=binds)
    generated = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=6,
        output_logits=True,
        return_dict_in_generate=True,
    )
    results |= {f"tokens {binds}": generated.sequences, f"logits {binds}": generated.logits}
np.savez(sys.argv[2], **results)
