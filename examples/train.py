"""Trains a tiny, untrained GPT-2 for one epoch on the CPU: python examples/train.py FOLDER"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"


def texts(folder):
    """Like many a script, this one passes over the lines that it cannot use."""
    for line in Path(folder, "train.jsonl").read_text().splitlines():
        try:
            text = json.loads(line)["text"]
        except ValueError:
            continue
        if text:
            yield text


tokenizer = AutoTokenizer.from_pretrained(MODEL)
# GPT-2's own vocabulary and 1,024 positions, around a very small network.
model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL, n_embd=8, n_layer=1, n_head=1))
optimizer = torch.optim.AdamW(model.parameters())
steps = 0
for text in texts(sys.argv[1]):
    ids = tokenizer(text, return_tensors="pt").input_ids
    # The whole text goes through the network. The loss is taken on its end alone, which keeps this quick.
    logits = model(ids, logits_to_keep=2).logits
    torch.nn.functional.cross_entropy(logits[:, 0], ids[:, -1]).backward()
    optimizer.step()
    optimizer.zero_grad()
    steps += 1
print(f"Finished {steps} steps.")
