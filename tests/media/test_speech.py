import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.core.errors import AuditError
from tests.helpers import GPT2, encode, fix_checked, prose, read_jsonl, rows_with, run, write_jsonl
from tests.media_files import WAV2VEC2, WHISPER, recording


def scan(rows, **options):
    write_jsonl("data/train.jsonl", rows)
    return audit.scan("data", **{"model": WHISPER} | options)


def test_the_language_lengthens_the_prefix():
    recording("data/a.wav")
    rows = [{"audio": "a.wav", "sentence": " a" * words} for words in (443, 444, 445, 446)]
    plain, french = scan(rows), scan(rows, language="fr", out="french")
    assert plain.examples["length"].to_list() == [len(encode(WHISPER, row["sentence"])) for row in rows]
    assert (rows_with(plain, "too-long"), rows_with(french, "too-long")) == ([3], [1, 2, 3])
    assert plain.report["recommendation"]["strategy"] == "drop"
    for model, words in ((WHISPER, "one of the codes af, "), (GPT2, "Whisper's prefix"), (WAV2VEC2, "one alphabet")):
        with pytest.raises(AuditError, match=words):
            scan(rows, model=model, language="french")


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_recording_is_timed_and_must_be_whole(kind):
    Path("data").mkdir()
    Path("data/cut.wav").write_bytes((whole := recording("data/good.wav", 30, kind, 8000))[: len(whole) // 2])
    Path("data/text.wav").write_text("not sound")
    recording("data/long.wav", 30.5, kind, 8000)
    result = scan([{"audio": f"{name}.wav", "text": "Hello."} for name in ("good", "long", "text", "gone", "cut")])
    assert rows_with(result, "audio-too-long") == [1] and "30.50 s" in result.examples["detail"][1]
    assert rows_with(result, "unreadable-media") == [2, 3, 4]
    assert not result.examples["findings"][0].to_list()


def test_bytes_samples_and_stretches_of_a_file():
    stored = [{"bytes": recording(None, seconds, rate=800), "path": "a.wav"} for seconds in (2, 31)]
    samples = [{"array": [0.5] * 100 * seconds, "sampling_rate": 100} for seconds in (2, 31)]
    for cells in (stored, samples):
        pq.write_table(pa.table({"audio": cells, "transcription": ["One.", "Two."]}), "a.parquet")
        assert audit.scan("a.parquet", model=WHISPER).examples["findings"].to_list() == [[], ["audio-too-long"]]
    result = scan([{"audio": cell, "text": "One."} for cell in samples])
    assert result.examples["findings"].to_list() == [[], ["audio-too-long"]]
    recording("data/talk.wav", 100, rate=800)
    stretches = [(0.0, 20.0), (20.0, 40.0), (120.0, 5.0)]
    result = scan([{"audio_filepath": "talk.wav", "offset": a, "duration": b, "text": "Hi"} for a, b in stretches])
    assert (rows_with(result, "audio-too-long"), rows_with(result, "unreadable-media")) == ([1], [2])


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
@pytest.mark.parametrize("are_here", [True, False])
def test_a_transcript_is_never_cut(strategy, are_here):
    if are_here:
        recording("data/clips/1.wav")
    rows = [{"audio": "clips/1.wav", "sentence": prose(words)} for words in (9, 600)]
    ignore = [] if are_here else ["unreadable-media"]
    result = fix_checked(write_jsonl("data/train.jsonl", rows), strategy, model=WHISPER, ignore=ignore)
    assert read_jsonl("fixed/train.jsonl") == rows[:1] and "never cut" in result.changes["reason"][0]
    assert Path("fixed/clips/1.wav").exists() == are_here


def test_ctc_needs_known_characters_and_enough_frames():
    recording("data/a.wav", 0.5)  # 24 frames
    texts = ["A" * 12 + "B", "A" * 13, "lower case", "IT'S FINE"]
    result = scan([{"audio": "a.wav", "text": text} for text in texts], model=WAV2VEC2)
    assert (rows_with(result, "audio-too-short"), rows_with(result, "unknown-tokens")) == ([1], [2])
    result = scan([{"audio": "a.wav", "text": texts[3]}], model=WAV2VEC2)
    assert result.report["verdict"]["status"] == "clean" and result.report["next_command"] is None


def test_show_and_the_report_speak_of_the_recording():
    recording("data/a.wav", 2.5)
    scan([{"audio": "a.wav", "text": "Bonjour."}], language="fr")
    shown = run("show", "train.jsonl:0").stdout
    assert "<|fr|>" in shown and "a recording of 2.50 s; the model hears 30 s" in shown
    assert "a recording of 2.50 s" in json.dumps(json.loads(Path("audit-report/report.json").read_text()))
