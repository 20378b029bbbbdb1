"""Images with no processor at hand: placeholders, files and paths. tests/parity/test_media.py has the counts."""

import base64
import os
import socket
import struct
import zlib
from pathlib import Path

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import audit
from audit.core.errors import AuditError
from tests.helpers import SMOL, chat, counts, fix_checked, prose, read_jsonl, rows_with, write_jsonl
from tests.media_files import VLM, WHISPER, asking, image, marked, recording


def scan(rows, **options):
    write_jsonl("data/train.jsonl", rows)
    return audit.scan("data", **{"model": VLM} | options)


def showing(*cells):
    return [{"messages": asking(), "images": [cell]} for cell in cells]


def test_placeholders_are_counted_however_they_are_written():
    image("data/a.png")
    own = {"type": "image", "image": "a.png"}
    sound = [
        (asking(), ["a.png"]),
        (marked(), ["a.png"]),
        (marked("No placeholder, so the trainer puts them first."), ["a.png", "a.png"]),
        (asking(images=[own, {"type": "image"}]), ["a.png"]),
        ([{"from": "human", "value": "Hm? <image>"}, {"from": "gpt", "value": "Grey."}], "a.png"),
        (marked("Only words."), None),
        (asking(images=[own]), ["a.png"]),
        (marked(), '["a.png"]'),
    ]
    wrong = [(asking(images=2), ["a.png"]), (asking(images=0), ["a.png"]), (marked(), []), (marked(), ["a.png"] * 2)]
    result = scan([{"messages": messages, "images": images} for messages, images in sound + wrong])
    assert rows_with(result, "media-mismatch") == [8, 9, 10, 11]
    assert result.examples["detail"][8] == "2 placeholders for 1 image"
    assert [finding.rule for finding in result.findings if finding.severity == "error"] == ["media-mismatch"]


def test_one_question_about_two_images_is_no_duplicate():
    parts = [{"type": "image", "image": name} for name in ("a.png", "b.png", "a.png")]
    assert rows_with(scan([{"messages": asking(images=[part])} for part in parts]), "duplicate-example") == [2]


def test_without_a_processor_nothing_is_ready():
    image("data/a.png")
    result = scan(showing("a.png"))
    assert result.report["verdict"]["status"] == "incomplete" and "--python" in result.examples["detail"][0]


def test_text_alone_is_measured_as_it_is_stored():
    result = scan([{"messages": marked("What does the <image> tag of SVG do?")}])
    assert result.ok and "not-measured" not in counts(result)


def huge_png(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + image()[24:29]
    return image()[:12] + header + struct.pack(">I", zlib.crc32(header)) + image()[33:]


def test_broken_files_are_findings():
    whole = {kind: image(kind=kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")}
    broken = {f"cut.{kind}": content[: len(content) * 2 // 3] for kind, content in whole.items()}
    broken |= {"empty": b"", "page": b"<html>Not found", "lfs": b"version https://git-lfs.github.com/spec/v1"}
    broken |= {"bomb": huge_png(60_000, 60_000)}
    os.makedirs("pictures/folder")
    os.mkfifo("pictures/pipe")
    for name, content in (whole | broken | {"large": huge_png(9000, 9000)}).items():
        Path("pictures", name).write_bytes(content)
    names = [*whole, "large", *broken, "folder", "pipe", "missing", "nul\0", "n" * 5000]
    result = scan(showing(*names, None), media_dir="pictures")
    assert rows_with(result, "unreadable-media") == list(range(len(whole) + 1, len(names) + 1))
    details = dict(zip(names, result.examples["detail"], strict=False))
    assert "too large" in details["large"] and "git lfs pull" in details["lfs"]
    assert details["missing"] == "there is no file missing"


def test_bytes_base64_and_features_are_read():
    good, cut = image(), image()[:200]
    spelt = [base64.b64encode(content).decode() for content in (good, cut)]
    result = scan(showing(*spelt, *(f"data:image/png;base64,{text}" for text in spelt)))
    assert rows_with(result, "unreadable-media") == [1, 3]
    stored = datasets.Dataset.from_list(showing({"bytes": good, "path": "gone.png"}, {"bytes": cut, "path": None}))
    stored = stored.cast_column("images", datasets.List(datasets.Image()))
    assert rows_with(audit.scan(stored, model=VLM), "unreadable-media") == [1]


def test_a_url_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        part = {"type": "image_url", "image_url": {"url": f"{url}/a.png"}}
        result = scan([*showing(f"{url}/a.png"), {"messages": asking(images=[part])}])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert counts(result)["not-measured"] == 2 and result.ok


def test_any_number_of_missing_files_is_an_error():
    rows = showing("coco/a.png", "coco/b.png")
    result = scan(rows)
    assert counts(result) == {"unreadable-media": 2} and "--media-dir" in result.findings[0].message
    assert counts(scan(showing(*(f"{number}.png" for number in range(8))))) == {"unreadable-media": 8}
    image("store/coco/a.png")
    assert rows_with(scan(rows, media_dir="store"), "unreadable-media") == [1]
    with pytest.raises(AuditError, match="--media-dir takes a folder"):
        scan(rows, media_dir="nowhere")


def test_a_column_of_another_name_or_a_late_one():
    image("data/a.png")
    rows = [{"messages": asking(), "photo": name} for name in ("a.png", "b.png")]
    assert rows_with(scan(rows, column=["images=photo"]), "unreadable-media") == [1]
    result = scan([{"messages": marked("Hi")}] * 5000 + [{"messages": marked(), "image": "a.png"}])
    assert counts(result)["not-measured"] == 1 and result.ok


def test_saved_measurements_go_stale_with_the_files():
    write_jsonl("data/train.jsonl", showing("a.png", "b.png"))
    image("data/a.png")

    def again():
        result = audit.scan("data", model=VLM)
        return rows_with(result, "unreadable-media"), result.report["run"]["reused_pieces"]

    assert [again(), again()] == [([1], 0), ([1], 1)]
    image("data/b.png")
    assert again() == ([], 0)
    Path("data/a.png").write_bytes(image()[:-30])
    assert audit.fix("data", model=VLM, strategy="drop", output="fixed").dropped == 1


@pytest.mark.parametrize(("strategy", "side"), [("truncate", "right"), ("truncate", "left"), ("chunk", "right")])
def test_a_repair_keeps_every_image(strategy, side):
    image("data/pictures/a.png")
    later = asking(prose(20), images=[{"type": "image", "image": "pictures/a.png"}])
    rows = [
        {"messages": marked(f"{prose(200)}<image>{prose(200)}"), "images": ["pictures/a.png"]},
        {"messages": marked() + chat(*[30] * 8), "images": ["pictures/a.png"]},
        {"messages": chat(200, 5) + later + chat(200, 5)},
    ]
    fix_checked(write_jsonl("data/train.jsonl", rows), strategy, "far/fixed", model=VLM, max_length=150, side=side)
    first, second, third = (row["messages"] for row in read_jsonl("far/fixed/train.jsonl"))
    assert first[0]["content"].count("<image>") == 1 and first[1] == rows[0]["messages"][1]
    assert len(second) > 2 and second == rows[1]["messages"][: len(second)]
    assert third[2:] == later
    assert Path("far/fixed/pictures/a.png").read_bytes() == image()


def test_paths_that_leave_the_dataset_resolve_or_stop_the_fix():
    image("pictures/a.png")
    write_jsonl("data/train.jsonl", showing("../pictures/a.png", "../pictures/b.png"))
    assert fix_checked("data", "drop", model=VLM).kept == 1
    with pytest.raises(AuditError, match="--output beside"):
        audit.fix("data", strategy="drop", output="far/fixed", model=VLM)
    with pytest.raises(AuditError, match="from their images"):
        audit.fix("data", strategy="drop", output="ids", model=VLM, emit="ids")
    assert not os.path.exists("far/fixed") and not os.path.exists("ids")


def test_a_text_model_reads_no_images():
    assert counts(scan([{"messages": marked(), "images": ["gone.png"]}], model=SMOL)) == {"not-measured": 1}


ODD_CELLS = [7, True, 1.5, "", " ", ".", "\ud800.png", "[", "data:image/png;base64,A", [None], [[]], [["a.png"]], {}]
ODD_CELLS += [{"path": 7}, {"bytes": [1]}, {"url": {"url": 1}}, {"array": 3, "sampling_rate": 0}, {"array": [[]]}]


def test_odd_cells_are_findings_and_never_pass():
    image("data/a.png")
    parts = [{"type": "image", "image": cell} for cell in ODD_CELLS] + [{"type": ["image"]}, {"type": "video"}]
    rows = showing("a.png") + [{"messages": asking(), "images": cell} for cell in ODD_CELLS]
    rows += [{"messages": asking(prose(99), images=[part])} for part in parts]
    assert all(scan(rows, max_length=60).examples["findings"].to_list())
    fix_checked("data", "chunk", model=VLM, max_length=60, allow_loss=True)

    recording("data/a.wav")
    result = scan([{"audio": cell, "text": "Hello."} for cell in ["a.wav"] * 30 + ODD_CELLS], model=WHISPER)
    assert {*rows_with(result, "unreadable-media"), *rows_with(result, "not-measured")} == {*range(30, 48)}


def test_a_measurer_that_knows_no_images_does_not_pass_them(monkeypatch):
    monkeypatch.setattr("audit.plan.context.with_media", lambda measurer: measurer)
    image("data/a.png")
    result = scan([{"messages": marked("Hm?"), "images": names} for names in (["a.png"], [])], workers=1)
    assert rows_with(result, "not-measured") == [0]


_PIECES = st.lists(st.sampled_from(["<image>", " tide", ". ", "\n", prose(40)]), min_size=1, max_size=5).map("".join)


@settings(max_examples=6)
@given(
    requests=st.lists(_PIECES, min_size=1, max_size=4),
    strategy=st.sampled_from(["truncate", "chunk"]),
    side=st.sampled_from(["right", "left"]),
    limit=st.integers(30, 120),
)
def test_no_cut_parts_a_mark_from_its_image(requests, strategy, side, limit):
    image("data/a.png")
    messages = [turn for at, request in enumerate(requests) for turn in marked(request, f"Answer {at}.")]
    marks = [request.count("<image>") for request in requests]
    rows = [*showing("a.png"), {"messages": messages, "images": ["a.png"] * sum(marks)}]
    fix_checked(write_jsonl("data/train.jsonl", rows), strategy, model=VLM, max_length=limit, side=side)
    for row in read_jsonl("fixed/train.jsonl")[1:] if any(marks) else ():
        kept = [turn["content"].count("<image>") for turn in row["messages"][::2]]
        assert kept == marks[: len(kept)] and sum(kept) == len(row["images"]) == sum(marks)
        assert row["messages"][1::2] == messages[1::2][: len(kept)]
