"""Recordings: the length of each from its header, judged against what a speech model can hear."""

import re
from typing import IO, Any, NamedTuple, TypeGuard

import numpy as np

from audit.core.arrays import Ints
from audit.core.records import Flag, Row
from audit.core.settings import Settings
from audit.media.base import Medium, processor_settings
from audit.media.faults import Broken, MediaFault, Unchecked, cause_of, library
from audit.model.files import ModelFiles

# MP4, WebM, AAC, WMA and AMR: trainers read these through FFmpeg, and libsndfile does not.
_OTHER_FORMATS = re.compile(rb"....ftyp|\x1aE\xdf\xa3|\xff[\xf1\xf9]|0&\xb2u|#!AMR|NIST_1A", re.DOTALL)
# libsndfile makes do with a WAV or AIFF file that is shorter than its header says, and only logs it.
_SHORTFALL = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED = 0x7FFF0000  # A writer that cannot go back to the header leaves a size above this.
_UNKNOWN_FRAMES = 1 << 62
_LAST_FRAMES = 4096


class Hearing(NamedTuple):
    """What a speech model does with a recording."""

    sampling_rate: int
    window_seconds: float | None = None  # the rest of a longer recording is thrown away
    # For CTC, which writes at most one token a frame: the kernel and stride of each layer that makes frames.
    convolutions: tuple[tuple[int, int], ...] = ()

    def frames_in(self, seconds: float) -> int:
        """How many outputs a CTC model gives for the recording, once that is resampled."""
        size = round(seconds * self.sampling_rate)
        for kernel, stride in self.convolutions:
            size = max((size - kernel) // stride + 1, 0)
        return size


def hearing_of(files: ModelFiles) -> Hearing | None:
    """None for any model but Whisper and those trained with CTC."""
    config, extractor = files.config("config.json"), processor_settings(files, "feature_extractor")
    if config.text("model_type") == "whisper":
        return Hearing(extractor.whole("sampling_rate") or 16000, extractor.whole("chunk_length") or 30)
    if not (config.has("conv_stride") or config.has("ctc_loss_reduction")):
        return None
    layers = tuple(zip(config.wholes("conv_kernel"), config.wholes("conv_stride"), strict=False))
    return Hearing(extractor.whole("sampling_rate") or 16000, convolutions=layers)


class LongRecording(MediaFault):
    flag = Flag.LONG_RECORDING


class ShortRecording(MediaFault):
    flag = Flag.SHORT_RECORDING


class Recordings(Medium[Hearing, float]):
    """Their extent is in seconds."""

    noun = "recording"
    role = "audio"
    endings = ("wav", "mp3", "flac", "ogg", "opus", "aif", "aiff")

    @staticmethod
    def intake_of(files: ModelFiles, settings: Settings) -> Hearing:
        hearing = hearing_of(files)
        assert hearing  # No column has this role under another model.
        return hearing

    @staticmethod
    def limits_the_length(intake: Hearing) -> bool:
        return bool(intake.convolutions)

    def read(self, stream: IO[bytes]) -> float:
        soundfile = library("soundfile")
        try:
            with soundfile.SoundFile(stream) as sound:
                _check_whole(sound)
                return float(sound.frames / sound.samplerate)
        except (RuntimeError, ValueError, TypeError) as error:
            if _OTHER_FORMATS.match(_head_of(stream)):
                raise Unchecked("its format is not read; WAV, FLAC, MP3 and Ogg are") from error
            raise Broken(f"it does not load ({getattr(error, 'error_string', None) or cause_of(error)})") from error

    def describe(self, extent: float) -> str:
        window = f"; the model hears {self.intake.window_seconds:g} s" if self.intake.window_seconds else ""
        frames = f", or {self.intake.frames_in(extent):,} frames" if self.intake.convolutions else ""
        return f"a recording of {extent:,.2f} s{frames}{window}"

    def items(self, cell: Any) -> list[Any]:
        return [cell]  # A list is one recording's samples.

    def size(self, item: Any, cells: Row) -> tuple[str, float]:
        """Where the row names a stretch of its file, as a NeMo manifest does, that stretch is the recording."""
        rate, start, duration = map(cells.get, ("rate", "offset", "duration"))
        if isinstance(item, dict) and item.get("array") is not None:
            item, rate = item["array"], item.get("sampling_rate")
        if isinstance(item, list) and _is_number(rate) and rate > 0:
            if not item:
                raise Broken("the recording holds no sound")
            return "the stored samples", len(item[0] if isinstance(item[0], list) and len(item) <= 8 else item) / rate
        name, seconds = super().size(item, cells)
        if not (_is_number(start) and _is_number(duration)):
            return name, seconds
        if start >= seconds:
            raise Broken(f"its offset is {start:,.2f} s, and the file lasts {seconds:,.2f} s")
        return name, min(duration, seconds - start)

    def judge(self, extent: float, ids: Ints) -> None:
        window = self.intake.window_seconds
        if window and extent > window:
            raise LongRecording(f"the recording lasts {extent:,.2f} s, and the model hears the first {window:g} s")
        if self.intake.convolutions:
            # CTC writes one token a frame, and needs a blank frame between two that are the same.
            frames, needed = self.intake.frames_in(extent), len(ids) + np.count_nonzero(ids[1:] == ids[:-1])
            if frames < needed:
                raise ShortRecording(f"{extent:,.2f} s give {frames:,} frames, and the transcript needs {needed:,}")


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 <= value < 2**53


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
    is_exact = sound.format != "MP3" or re.search(b"Xing|Info", _head_of(sound.name))
    if is_exact and sound.seekable():
        sound.seek(max(sound.frames - _LAST_FRAMES, 0))
        if not len(sound.read(_LAST_FRAMES, dtype="int16")):
            raise Broken("it is cut short: it ends before its header says")


def _head_of(stream: IO[bytes]) -> bytes:
    position = stream.tell()
    stream.seek(0)
    head = stream.read(4096)
    stream.seek(position)
    return head
