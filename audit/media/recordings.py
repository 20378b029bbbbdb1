"""A recording's length from its header, and whether its file is whole."""

from __future__ import annotations

import re
from typing import IO, Any

from audit.core.media import Hearing
from audit.media.faults import Broken, Unchecked, cause_of, library

# MP4, WebM, AAC, WMA and AMR: trainers read these through FFmpeg, and libsndfile does not.
_OTHER_FORMATS = re.compile(rb"....ftyp|\x1aE\xdf\xa3|\xff[\xf1\xf9]|0&\xb2u|#!AMR|NIST_1A", re.DOTALL)
# libsndfile makes do with a WAV or AIFF file that is shorter than its header says, and only logs it.
_SHORTFALL = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED = 0x7FFF0000  # A writer that cannot go back to the header leaves a size above this.
_UNKNOWN_FRAMES = 1 << 62
_LAST_FRAMES = 4096


def read_recording(stream: IO[bytes]) -> float:
    """Its length in seconds. Raises MediaFault."""
    soundfile = library("soundfile")
    head = stream.read(23)
    if head == b"version https://git-lfs":
        raise Broken("it is a Git LFS pointer; run `git lfs pull`")
    stream.seek(0)
    try:
        with soundfile.SoundFile(stream) as sound:
            _check_whole(sound)
            return float(sound.frames / sound.samplerate)
    except (RuntimeError, ValueError, TypeError) as error:
        if _OTHER_FORMATS.match(head):
            raise Unchecked("its format is not read; WAV, FLAC, MP3 and Ogg are") from error
        raise Broken(f"it does not load ({getattr(error, 'error_string', None) or cause_of(error)})") from error


def _check_whole(sound: Any) -> None:
    if sound.frames >= _UNKNOWN_FRAMES:
        raise Unchecked("its header gives no length, so it was streamed or is cut short")
    if not sound.frames:
        raise Broken("it holds no sound")
    shortfall = _SHORTFALL.search(sound.extra_info)
    if shortfall and int(shortfall[2]) + 1 < int(shortfall[1]) < _STREAMED:
        raise Broken(f"it is cut short: {int(shortfall[2]):,} of {int(shortfall[1]):,} bytes of sound are there")
    if "Junk after the last page" in sound.extra_info and "lacks an end-of-stream" in sound.extra_info:
        raise Broken("it is cut short, in the middle of an Ogg page")
    # An MP3 file's length is only an estimate, unless a tag gives it.
    is_exact = sound.format != "MP3" or _has_length_tag(sound)
    if is_exact and sound.seekable():
        sound.seek(max(sound.frames - _LAST_FRAMES, 0))
        if not len(sound.read(_LAST_FRAMES, dtype="int16")):
            raise Broken("it is cut short: it ends before its header says")


def _has_length_tag(sound: Any) -> bool:
    stream: IO[bytes] = sound.name
    position = stream.tell()
    stream.seek(0)
    head = stream.read(4096)
    stream.seek(position)
    return b"Xing" in head or b"Info" in head


def frames_in(seconds: float, hearing: Hearing) -> int:
    """How many outputs a CTC model gives for the recording, once that is resampled."""
    size = round(seconds * hearing.sampling_rate)
    for kernel, stride in hearing.convolutions:
        size = max((size - kernel) // stride + 1, 0)
    return size
