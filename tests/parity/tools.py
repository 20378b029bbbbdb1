import sys
from pathlib import Path

import torch
import trl
from transformers import AutoConfig, AutoModelForCausalLM

from audit.core.settings import resolve
from audit.plan.plan import make_plan

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
torch.set_num_threads(1)


def _batches(path, options):
    """With the tokenizer as this environment loads it."""
    plan = make_plan([str(Path(path).absolute())], resolve({"python": sys.executable} | options)[0])
    for planned in plan.pieces:
        yield from ((plan.context.measurer(planned.layout), batch) for batch in planned.batches())


def our_measures(path, **options):
    """Each row's Measurements and its place in them."""
    for measurer, batch in _batches(path, options):
        measurements = measurer.measure(batch)
        yield from ((measurements, row) for row in range(batch.size))


def our_examples(path, **options):
    return [example for measurer, batch in _batches(path, options) for example in measurer.build(batch)]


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
