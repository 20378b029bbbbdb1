from pathlib import Path

import pytest

import audit
from tests.helpers import counts, prose, read_jsonl, rows_with, write_jsonl
from tests.media_files import asking, image
from tests.trainers.installed.tools import our_sequences, write_config
from tests.trainers.installed.vision_model import qwen_vl

pytestmark = pytest.mark.usefixtures("forked_workers")

TRAINER = "axolotl"
VISION = {
    "base_model": "model",
    "processor_type": "AutoProcessor",
    "skip_prepare_dataset": True,
    "remove_unused_columns": False,
    "chat_template": "qwen2_vl",
    "image_size": 140,
    "sequence_len": 128,
    "micro_batch_size": 1,
    "gradient_accumulation_steps": 1,
    "learning_rate": 1e-5,
    "datasets": [{"path": "rows.jsonl", "type": "chat_template"}],
}


def test_images_are_sized_by_its_collator_checked_and_kept_through_a_fix(theirs):
    image_id = qwen_vl()
    image("a.png", (400, 300))
    shown = [["a.png"], ["gone.png"], ["a.png", "a.png"]]
    rows = [{"messages": asking(), "images": own} for own in shown]
    write_jsonl("rows.jsonl", [*rows, {"messages": asking(prose(300)), "images": ["a.png"]}])
    config = write_config(VISION)
    ids, labels = our_sequences(config, theirs.python)[0][0]
    assert ids.count(image_id) == (140 // 28) ** 2 and image_id not in labels

    result = audit.scan(config, python=theirs.python)
    assert [rows_with(result, rule) for rule in ("unreadable-media", "media-mismatch", "too-long")] == [[1], [2], [3]]
    audit.fix(config, strategy="truncate", output="fixed", python=theirs.python)
    assert [row["messages"][0]["content"][0] for row in read_jsonl(Path("fixed/rows.jsonl"))] == [{"type": "image"}] * 2
    after = audit.scan("fixed/.audit/train.yaml", python=theirs.python)
    assert after.report["verdict"]["status"] == "clean", counts(after)
