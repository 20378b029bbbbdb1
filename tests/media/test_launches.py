"""What a launch changes about images: where they are looked for, and whether text among them is safe."""

import json
from pathlib import Path

import pytest

import audit
from tests.helpers import counts, rows_with, write_jsonl
from tests.media_files import VLM, asking, image

LAUNCH = ["-m", "trl.scripts.sft", "--model_name_or_path", VLM, "--dataset_name", "data"]
SHOWN, PLAIN = {"messages": asking(), "images": ["a.png"]}, {"messages": asking(images=0), "images": []}


@pytest.mark.parametrize(
    ("processes", "rows", "warned"), [(2, [SHOWN, PLAIN, PLAIN], 2), (1, [SHOWN, PLAIN], None), (2, [SHOWN], None)]
)
def test_text_among_images_is_a_warning_on_several_gpus(processes, rows, warned):
    image("a.png")
    write_jsonl("data/train.jsonl", rows)
    result = audit.scan(["--", "torchrun", f"--nproc_per_node={processes}", *LAUNCH])
    assert counts(result).get("text-among-images") == warned


def test_trl_opens_a_path_from_the_working_folder_alone():
    image("pictures/a.png")
    write_jsonl("data/train.jsonl", [SHOWN | {"images": [path]} for path in ("pictures/a.png", "../pictures/a.png")])
    assert rows_with(audit.scan(["--", "python", *LAUNCH]), "unreadable-media") == [1]


@pytest.mark.parametrize(("separator", "lines"), [(", ", [None] * 3), (",\n", [2, 3, 4])])
def test_rows_of_an_array_are_not_all_called_line_one(separator, lines):
    Path("rows.json").write_text(f"[{separator[1:]}{separator.join([json.dumps(SHOWN)] * 3)}]")
    result = audit.scan("rows.json", model=VLM)
    assert result.examples["line"].to_list() == lines
    assert rows_with(result, "unreadable-media") == [0, 1, 2]
