"""Images and speech against the models' own processors, TRL's collator, and tiny models."""

import json
import random
import shutil
import sys
from pathlib import Path

import pytest
import soundfile
import torch
import transformers
from PIL import Image
from transformers.image_utils import load_image
from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

import audit
from audit.media.processor_child import Expander
from tests.helpers import chat, copy_model, fix_checked, prose, read_jsonl, rows_with, run, write_jsonl
from tests.media_files import VLM, WAV2VEC2, WHISPER, asking, image, marked, recording
from tests.parity.tools import our_ids, our_measures

TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES = {"square.png": (64, 64), "wide.png": (640, 100), "tall.png": (100, 640), "photo.jpg": (320, 240)}
OPTIONS = {"model": VLM, "python": sys.executable, "workers": 1}


@pytest.fixture(scope="module")
def processor():
    return transformers.AutoProcessor.from_pretrained(VLM)


@pytest.fixture
def pictures():
    for name, size in SIZES.items():
        image(f"data/{name}", size, "JPEG" if name.endswith("jpg") else "PNG")
    turned = Image.Exif()
    turned[0x0112] = 6
    image("data/turned.jpg", SIZES["wide.png"], "JPEG", exif=turned)


def collated(processor, row, folder="data", **options):
    row = row | {"images": [load_image(f"{folder}/{name}") for name in row["images"]]}
    return DataCollatorForVisionLanguageModeling(processor, **options)([row])


def test_ids_are_those_of_the_collator(processor, pictures):
    rows = [{"messages": asking(), "images": [name]} for name in (*SIZES, "turned.jpg")]
    rows += [
        {"messages": asking(images=2) + asking(" And  this?\n"), "images": ["wide.png", "tall.png", "wide.png"]},
        {"messages": chat(5, 5, 5, 5, system="Be brief."), "images": ["wide.png"]},
        {"messages": chat(5, 5), "images": []},
    ]
    expected = [collated(processor, row)["input_ids"][0].tolist() for row in rows]
    # The first row again, as LLaVA writes it and with its image in the message.
    rows += [
        {"messages": marked("<image>What is this?"), "images": ["square.png"]},
        {"messages": asking(images=[{"type": "image", "image": "square.png"}])},
    ]
    measured = list(our_measures(write_jsonl("data/train.jsonl", rows), model=VLM))
    assert [own.ids[row].tolist() for own, row in measured] == [*expected, expected[0], expected[0]]
    columns = measured[0][0].columns
    answer = expected[0][columns["answer_start"][0] : columns["answer_end"][0]]
    assert processor.decode(answer).strip() == "A grey square.<end_of_utterance>"


def test_trl_takes_no_mark_and_no_copy(processor, pictures):
    own = asking(images=[{"type": "image", "image": "wide.png"}])
    rows = [{"messages": messages, "images": ["wide.png"]} for messages in (marked("Hm?"), marked(), own)]
    for row in rows[1:]:
        with pytest.raises(ValueError, match="umber of"):
            collated(processor, row)
    path = write_jsonl("data/train.jsonl", rows)
    assert rows_with(audit.scan(path, trainer="trl", **OPTIONS), "media-mismatch") == [1, 2]
    assert audit.scan(path, **OPTIONS).ok


def test_a_prompt_with_its_answers(processor, pictures):
    question, answer = asking()
    other = asking(answer=prose(30))[1]
    row = {"prompt": [question], "completion": [answer], "images": ["wide.png"]}
    assert our_ids(write_jsonl("data/a.jsonl", [row]), model=VLM) == collated(processor, row)["input_ids"].tolist()
    pair = {"chosen": [question, answer], "rejected": [question, other], "images": ["wide.png"]}
    result = audit.scan(write_jsonl("data/b.jsonl", [pair]), **OPTIONS)
    longer = collated(processor, {"messages": pair["rejected"], "images": pair["images"]})["input_ids"][0]
    assert result.examples["length"].to_list() == [len(longer)] and result.examples["findings"].to_list() == [[]]


def test_sizes_that_share_an_answer_have_the_processors_own(monkeypatch):
    small = transformers.AutoProcessor.from_pretrained(VLM)
    small.image_processor.size, small.image_processor.max_image_size = {"longest_edge": 128}, {"longest_edge": 32}
    monkeypatch.setattr(type(small.tokenizer), "__call__", type(small.tokenizer).__call__)
    expander, chance, asked = Expander(small), random.Random(0), []
    sizes = [(chance.randint(20, 400), chance.randint(20, 400)) for _ in range(150)]
    expected = [{"text": expander.ask([size])} for size in sizes]
    monkeypatch.setattr(expander, "ask", lambda sizes: asked.append(sizes) or Expander.ask(expander, sizes))
    assert expander.answer(sizes) == expected and len(asked) < 50


def llava(tokenizer):
    resizer = transformers.CLIPImageProcessor(size={"shortest_edge": 56}, crop_size=56)
    return transformers.LlavaProcessor(resizer, tokenizer, patch_size=14, vision_feature_select_strategy="default")


def llava_next(tokenizer):
    grids = [[56, 112], [112, 56], [112, 112], [168, 56]]
    resizer = transformers.LlavaNextImageProcessor(size={"shortest_edge": 56}, crop_size=56, image_grid_pinpoints=grids)
    return transformers.LlavaNextProcessor(resizer, tokenizer, patch_size=14, vision_feature_select_strategy="default")


def gemma3(tokenizer):
    tokenizer.boi_token, tokenizer.eoi_token = "<image>", "<fake_token_around_image>"
    tokenizer.image_token = "<global-img>"
    tokenizer.boi_token_id, tokenizer.image_token_id = tokenizer.convert_tokens_to_ids(["<image>", "<global-img>"])
    return transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32}), tokenizer, image_seq_length=16
    )


@pytest.mark.parametrize("family", [llava, llava_next, gemma3])
def test_other_families_of_processor(family, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(VLM)
    monkeypatch.setattr(type(tokenizer), "__call__", type(tokenizer).__call__)
    other = family(tokenizer)
    other.chat_template = tokenizer.chat_template
    expander, chance = Expander(other), random.Random(0)
    sizes = [(chance.randint(20, 200), chance.randint(20, 200)) for _ in range(100)]
    assert expander.placeholder == "<image>" and expander.expands_each_alone()
    for size, answer in zip(sizes, expander.answer(sizes), strict=True):
        real = other(text=["Look:\n<image>\nWell?"], images=[[Image.new("RGB", size)]], add_special_tokens=False)
        assert tokenizer(f"Look:\n{answer['text']}\nWell?", add_special_tokens=False).input_ids == real.input_ids[0]


def tiny_vlm():
    config = transformers.AutoConfig.from_pretrained(VLM)
    config.text_config.update(TINY | {"num_key_value_heads": 2, "head_dim": 8})
    config.vision_config.update(TINY)
    return transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)


def test_repaired_chats_go_through_a_model(processor, pictures, monkeypatch):
    late = [{"role": "user", "content": asking(prose(200))[0]["content"][::-1]}, asking()[1]]
    rows = [{"messages": messages, "images": ["wide.png"]} for messages in (asking(prose(300)), late, chat(*[20] * 8))]
    rows.append({"messages": asking(), "images": ["square.png"]})
    path = write_jsonl("data/train.jsonl", rows)
    scan = audit.scan(path, max_length=420, **OPTIONS)
    assert rows_with(scan, "too-long") == [0, 1, 2, 3] and rows_with(scan, "image-cut-off") == [1, 3]
    assert scan.report["recommendation"]["strategy"] == "truncate"
    assert "<image>×64" in json.dumps(scan.report, ensure_ascii=False)
    shown = run("show", "train.jsonl:3").stdout
    assert "square.png: 64 x 64 pixels, 1,127 tokens" in shown and "<image>×64|" in shown
    monkeypatch.setattr(processor.tokenizer, "truncation_side", "right")
    collated(processor, rows[2], max_length=420)
    with pytest.raises((TypeError, ValueError)):
        collated(processor, rows[1], max_length=420)

    result = fix_checked(path, "truncate", "far/fixed", max_length=420, **OPTIONS)
    assert (result.changed, result.dropped) == (3, 1) and "images" in result.changes["reason"][3]
    shutil.rmtree("data")
    model = tiny_vlm()
    for row in read_jsonl("far/fixed/train.jsonl"):
        batch = collated(processor, row, "far/fixed")
        assert 370 < batch["input_ids"].shape[1] <= 420
        with torch.no_grad():
            assert model(**batch).loss.isfinite()


def test_a_processor_that_does_not_load_is_no_reason_to_say_ready(pictures):
    folder = copy_model(VLM, "model")
    Path(folder, "preprocessor_config.json").write_text('{"image_processor_type": "Unheard"}')
    Path(folder, "processor_config.json").write_text('{"processor_class": "Unheard"}')
    path = write_jsonl("data/train.jsonl", [{"messages": asking(), "images": ["wide.png"]}])
    result = audit.scan(path, **OPTIONS | {"model": folder})
    assert result.report["verdict"]["status"] == "incomplete" and "processor failed" in result.examples["detail"][0]


def speech_rows(texts, seconds):
    recording("data/a.wav", seconds)
    return write_jsonl("data/train.jsonl", [{"audio": "a.wav", "sentence": text} for text in texts])


@pytest.mark.parametrize("language", [None, "fr"])
def test_whispers_labels(language):
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    if language:
        processor.tokenizer.set_prefix_tokens(language, "transcribe")
    texts = ["Bonjour à tous.", " 今日は", *(" a" * words for words in (443, 445, 450))]
    path, labels = speech_rows(texts, 1), processor.tokenizer(texts)["input_ids"]
    assert our_ids(path, model=WHISPER, language=language) == labels

    fix_checked(path, "chunk", model=WHISPER, language=language)
    fixed = read_jsonl("fixed/train.jsonl")
    assert [row["sentence"] for row in fixed] == [t for t, ids in zip(texts, labels, strict=True) if len(ids) <= 448]
    sizes = {
        f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")
    }
    config = transformers.AutoConfig.from_pretrained(WHISPER, d_model=8, **sizes)
    model = transformers.WhisperForConditionalGeneration(config)
    sound = processor(soundfile.read(f"fixed/{fixed[-1]['audio']}")[0], sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        assert model(**sound, labels=torch.tensor([labels[len(fixed) - 1]])).loss.isfinite()
        with pytest.raises(ValueError, match="448"):
            model(**sound, labels=torch.tensor([labels[-1]]))


@pytest.mark.parametrize("capitalises", [False, True])
def test_ctc_labels_and_frames(capitalises):
    folder = copy_model(WAV2VEC2, "model", tokenizer_config={"do_lower_case": capitalises})
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = ["HI  THERE ", " it's é\tß", "A <unk> B|C", "A" * 12 + "B", "A" * 13, "AB" * 12, "AB" * 12 + "A"]
    path, labels = speech_rows(texts, 0.5), tokenizer(texts)["input_ids"]
    assert our_ids(path, model=folder) == labels

    model = transformers.Wav2Vec2ForCTC(
        transformers.AutoConfig.from_pretrained(folder, conv_dim=[4] * 7, **TINY)
    ).eval()
    sound = torch.tensor(soundfile.read("data/a.wav", dtype="float32")[0])[None]
    with torch.no_grad():
        is_finite = [bool(model(sound, labels=torch.tensor([ids])).loss.isfinite()) for ids in labels]
    fix_checked(path, "drop", model=folder)
    kept = [row["sentence"] for row in read_jsonl("fixed/train.jsonl")]
    assert [text in kept for text in texts] == is_finite and is_finite.count(False) == 2
