import json
import re
import subprocess
from pathlib import Path

import pytest

import audit
from tests.helpers import counts, prose, rows_with
from tests.media_files import image
from tests.trainers.installed.tools import changed_config, column, our_sequences, write_config
from tests.trainers.installed.vision_model import TEMPLATE, qwen_vl

pytestmark = pytest.mark.usefixtures("forked_workers")

TRAINER = "llamafactory"
QUESTION = "What is in the picture?"
FILM = """
import av, numpy, sys
with av.open(sys.argv[1], "w", options={"movflags": "faststart"}) as file:
    stream = file.add_stream("mpeg4", rate=4, width=320, height=240)
    for noise in numpy.random.default_rng(0).integers(0, 255, (16, 240, 320, 3), numpy.uint8):
        file.mux(stream.encode(av.VideoFrame.from_ndarray(noise)))
    file.mux(stream.encode())
"""


@pytest.fixture
def image_id(theirs):
    image("data/small.png", (112, 112))
    image("data/large.jpg", (900, 700), "JPEG")
    subprocess.run([theirs.python, "-c", FILM, "data/film.mp4"], check=True)
    image_id = qwen_vl()
    system = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"  # As the real model's template has it.
    Path("model/chat_template.jinja").write_text(system + TEMPLATE)
    return image_id


def row(question=f"<image>{QUESTION}", answer="A boat.", pictures=("small.png",), films=()):
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    return {"conversations": turns, "pictures": list(pictures), "videos": list(films)}


def filmed(name="film.mp4"):
    return row("<video>What happens?", pictures=(), films=[name])


def configure(rows, **values):
    Path("data/rows.json").write_text(json.dumps(rows))
    columns = {"messages": "conversations", "images": "pictures", "videos": "videos"}
    entry = {"file_name": "rows.json", "formatting": "sharegpt", "columns": columns}
    Path("data/dataset_info.json").write_text(json.dumps({"rows": entry}))
    usual = {"model_name_or_path": "model", "stage": "sft", "template": "qwen2_vl", "output_dir": "run"}
    return write_config(usual | {"dataset": "rows", "cutoff_len": 2048} | values)


def test_sound_images_and_video_are_ready_under_the_configs_own_settings(theirs, image_id):
    rows = [row(), row(pictures=["data/large.jpg"]), filmed(), row("Only words.", pictures=())]
    config = configure(rows, image_max_pixels=100_000, video_max_pixels=20_000, video_fps=1)
    result = audit.scan(config, python=theirs.python)
    assert result.report["verdict"]["status"] == "clean", result
    ours = [sequences[0][0] for sequences in our_sequences(config, theirs.python)]
    assert ours == [own["input_ids"] for own in theirs(config)]
    assert column(result, "length") == list(map(len, ours))

    Path("data/small.png").unlink()
    assert rows_with(audit.scan(config, python=theirs.python), "unreadable-media") == [0]


def test_each_fault_names_its_row(theirs, image_id):
    whole = Path("data/film.mp4").read_bytes()
    Path("data/half.mp4").write_bytes(whole[: len(whole) // 2])
    Path("data/words.mp4").write_text("no video at all")
    Path("data/half.png").write_bytes(image()[:-300])
    broken = [row(pictures=["gone.png"]), row(pictures=["half.png"]), filmed("half.mp4"), filmed("words.mp4")]
    mismatched = [row("<image><image>Which?"), row("No mark."), row("<video>What?", pictures=())]
    result = audit.scan(configure([row(), *broken, *mismatched]), python=theirs.python)
    assert counts(result) == {"unreadable-media": 4, "media-mismatch": 3}
    assert rows_with(result, "unreadable-media") == [1, 2, 3, 4]
    assert column(result, "detail")[5] == "2 placeholders for 1 image"
    assert set(column(result, "line")) == {None}


def test_an_image_is_cut_off_exactly_where_the_trainer_cuts_it(theirs, image_id):
    image("data/middling.png", (280, 280))
    rows = [
        row(f"{prose(before)}<image>{prose(after)}", prose(answer), ["middling.png"])
        for before, after, answer in [(0, 5, 5), (0, 200, 5), (0, 5, 300), (40, 5, 60), (0, 90, 40), (200, 5, 5)]
    ]
    config = configure(rows, cutoff_len=200)
    cut = [at for at, own in enumerate(theirs(config)) if own["input_ids"].count(image_id) < 100]
    assert rows_with(audit.scan(config, python=theirs.python), "image-cut-off") == cut == [2, 3, 5]


def test_a_fix_shortens_the_text_or_names_the_pixel_limit_that_keeps_the_row(theirs, image_id):
    wordy = row(f"{prose(300)}<image>{prose(300, 1)}\n{QUESTION}")
    config = configure([row(), wordy, row(pictures=["large.jpg"]), filmed()], cutoff_len=256)
    fixed = audit.fix(config, strategy="truncate", output="fixed", python=theirs.python)
    assert (fixed.kept, fixed.changed, fixed.dropped) == (1, 1, 2)
    shortened = json.loads(Path("fixed/rows.json").read_text())[1]["conversations"][0]["value"]
    assert shortened.count("<image>") == 1 and shortened.endswith(QUESTION)
    assert [own["input_ids"].count(image_id) for own in theirs("fixed/.audit/train.yaml")] == [16, 16]
    assert audit.scan("fixed/.audit/train.yaml", python=theirs.python).report["verdict"]["status"] == "clean"

    advised = dict(re.findall(r"(\w+_max_pixels) at (\d+) would keep it whole", " ".join(fixed.changes["reason"])))
    assert advised.keys() == {"image_max_pixels", "video_max_pixels"}
    lowered = changed_config(config, "lowered.yaml", **{name: int(pixels) for name, pixels in advised.items()})
    assert rows_with(audit.scan(lowered, python=theirs.python), "too-long") == [1]


def test_each_turn_keeps_the_images_up_to_it(theirs, image_id):
    turns = [row("Only words."), row(), row("<image>And this?")]
    whole = row(pictures=["small.png", "large.jpg"]) | {
        "conversations": [t for own in turns for t in own["conversations"]]
    }
    manifest = audit.fix(configure([whole]), python=theirs.python, split_turns=True, output="fixed").manifest
    assert [len(own["images"] or ()) for own in theirs(manifest["config"])] == [0, 1, 2]
