"""A Qwen2.5-VL with no weights, around a small tokenizer."""

import json
from pathlib import Path

from tests.helpers import SMOL, copy_model

MARKERS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% if turn.content is string %}{{ turn.content }}"
    "{% else %}{% for part in turn.content %}{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|>"
    "<|{{ part.type }}_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}<|im_end|>{{ '\n' }}{% endfor %}"
)


def qwen_vl():
    """Writes it to `model`, and returns the id that stands for an image."""
    copy_model(SMOL, "model")
    Path("model/special_tokens_map.json").unlink()  # It pads with EOS.
    tokenizer = json.loads(Path("model/tokenizer.json").read_text())
    like, first = tokenizer["added_tokens"][0], len(tokenizer["model"]["vocab"])
    tokenizer["added_tokens"] += [like | {"id": index, "content": name} for index, name in enumerate(MARKERS, first)]
    Path("model/tokenizer.json").write_text(json.dumps(tokenizer))
    image_id, video_id = first + 2, first + 3
    config = {"model_type": "qwen2_5_vl", "vocab_size": 50_000, "max_position_embeddings": 32768}
    config |= {"vision_config": {"depth": 2}, "image_token_id": image_id, "video_token_id": video_id}
    processor = {"processor_class": "Qwen2_5_VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}
    processor |= {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2}
    own = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    for name, values in (("config", config), ("preprocessor_config", processor), ("tokenizer_config", own)):
        Path(f"model/{name}.json").write_text(json.dumps(values))
    Path("model/chat_template.jinja").write_text(TEMPLATE)
    return image_id
