import sys
from pathlib import Path

import torch
import trl
from transformers import AutoConfig, AutoModelForCausalLM

from audit.core.settings import resolve
from audit.run.plan import make_plan

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
torch.set_num_threads(1)


def our_measures(path, **options):
    """Each row's Measures and its place in them, with the tokenizer as this environment loads it."""
    plan = make_plan([str(Path(path).absolute())], resolve({"python": sys.executable} | options)[0])
    for planned in plan.pieces:
        for batch in planned.batches():
            measurements = plan.context.measurer(planned.layout).measure(batch)
            yield from ((measurements, row) for row in range(batch.size))


def our_ids(path, **options):
    return [measurements.ids[row].tolist() for measurements, row in our_measures(path, **options)]


def tiny_llama(rows):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", vocab_size=rows, **sizes))


def crashes(model, ids, **more):
    try:
        with torch.no_grad():
            model(input_ids=torch.tensor([ids]), **more)
    except (IndexError, RuntimeError, ValueError):
        return True
    return False
