"""Video files, judged by their containers. tests/trainers/installed/ has real ones, and their tokens."""

import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import audit
from audit.core.media import MediaSetup, Size
from audit.media.faults import Broken, MediaFault
from audit.media.videos import Videos
from tests.helpers import rows_with, write_jsonl
from tests.media_files import VLM, image, marked


def box(kind, *contents):
    content = b"".join(contents)
    return struct.pack(">I4s", 8 + len(content), kind) + content


def track(width, height):
    return box(b"trak", box(b"tkhd", bytes(76), struct.pack(">II", width << 16, height << 16)))


START, INDEX, FRAMES = box(b"ftyp", b"isom"), box(b"moov", track(0, 0), track(320, 240)), box(b"mdat", bytes(500))
WHOLE = {
    "index first": START + INDEX + FRAMES,
    "index last": START + FRAMES + INDEX,
    "avi": b"RIFF" + (504).to_bytes(4, "little") + b"AVI " + bytes(500),
    "matroska": b"\x1aE\xdf\xa3\x84" + bytes(4) + b"\x18S\x80g\x41\xf4" + bytes(500),
}


def read(content):
    return Videos(MediaSetup((), intakes={"videos": None})).read(io.BytesIO(content))


@pytest.mark.parametrize("name", WHOLE)
def test_a_video_that_is_cut_short_is_broken(name):
    assert read(WHOLE[name]) == (Size(320, 240) if "index" in name else None)
    with pytest.raises(Broken):
        read(WHOLE[name][:-100])


@given(st.sampled_from(list(WHOLE.values())), st.integers(0, 140), st.binary(max_size=20), st.booleans())
def test_damage_gives_a_fault_or_a_size(whole, place, junk, keeps_the_rest):
    try:
        size = read(whole[:place] + junk + whole[place + len(junk) :] * keeps_the_rest)
    except MediaFault as fault:
        assert str(fault).startswith("it ")
    else:
        assert size is None or min(size) > 0


def test_with_no_trainer_videos_are_checked_and_not_counted(tmp_path):
    image("data/frame.png")
    (tmp_path / "whole.mp4").write_bytes(WHOLE["index last"])
    videos = [[str(tmp_path / "whole.mp4")], [["frame.png"] * 2], ["gone.mp4"], [["frame.png", "gone.png"]], []]
    write_jsonl("data/train.jsonl", [{"messages": marked("<video>What happens?"), "videos": own} for own in videos])
    result = audit.scan("data", model=VLM)
    assert rows_with(result, "not-measured") == [0, 1]
    assert rows_with(result, "unreadable-media") == [2, 3]
    assert rows_with(result, "media-mismatch") == [4]
