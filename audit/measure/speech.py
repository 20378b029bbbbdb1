"""Measures a transcript as text, and its recording against what the model can hear."""

from __future__ import annotations

from typing import Any

import numpy as np

from audit.core.arrays import Ragged
from audit.core.measurements import Measurements
from audit.core.records import Bounds, Flag, Layout, Row
from audit.formats.base import Batch
from audit.measure.texts import TextMeasurer
from audit.media.faults import Broken, MediaFault, NotSetUp
from audit.media.recordings import frames_in, read_recording
from audit.media.sources import Shelf, source_of
from audit.shapes.builder import Builder
from audit.tokenizing.engine import Engine


class SpeechMeasurer(TextMeasurer):
    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> None:
        super().__init__(layout, bounds, engine, builder)
        assert layout.media_setup and layout.media_setup.hearing
        self._hearing = layout.media_setup.hearing
        self._shelf = Shelf(layout.media_setup, read_recording)

    def _measure(self, batch: Batch) -> Measurements:
        measurements = super()._measure(batch)
        window, needed = self._hearing.window_seconds, _frames_needed(measurements.ids)
        for row, values in enumerate(batch.rows(self.layout.names)):
            try:
                seconds = self._seconds(values)
            except MediaFault as fault:
                measurements.fault_of_media(row, fault.flag, str(fault), isinstance(fault, NotSetUp))
                continue
            if window and seconds > window:
                detail = f"the recording lasts {seconds:,.2f} s, and the model hears the first {window:g} s"
                measurements.fault_of_media(row, Flag.LONG_RECORDING, detail)
            elif self._hearing.convolutions and (frames := frames_in(seconds, self._hearing)) < needed[row]:
                detail = f"{seconds:,.2f} s give {frames:,} frames, and the transcript needs {needed[row]:,}"
                measurements.fault_of_media(row, Flag.SHORT_RECORDING, detail)
        measurements.sightings = self._shelf.take_sightings()
        return measurements

    def _seconds(self, row: Row) -> float:
        """Where the row names a stretch of its file, as a NeMo manifest does, that stretch is the recording."""
        audio, rate, start, duration = (self._cell(row, role) for role in ("audio", "rate", "offset", "duration"))
        if isinstance(audio, dict) and audio.get("array") is not None:
            audio, rate = audio["array"], audio.get("sampling_rate")
        if isinstance(audio, list) and _is_number(rate) and rate > 0:
            if not audio:
                raise Broken("the recording holds no sound")
            return float(len(audio[0] if isinstance(audio[0], list) and len(audio) <= 8 else audio) / rate)
        seconds = self._shelf.facts(source_of(audio))
        if not (_is_number(start) and _is_number(duration)):
            return seconds
        if start >= seconds:
            raise Broken(f"its offset is {start:,.2f} s, and the file lasts {seconds:,.2f} s")
        return float(min(duration, seconds - start))

    def _cell(self, row: Row, role: str) -> Any:
        return row.get(self.layout.columns.get(role, ""))

    def describe_media(self, row: Row) -> list[str]:
        try:
            seconds = self._seconds(row)
        except MediaFault as fault:
            return [str(fault)]
        hearing = self._hearing
        window = f"; the model hears {hearing.window_seconds:g} s" if hearing.window_seconds else ""
        frames = f", or {frames_in(seconds, hearing):,} frames" if hearing.convolutions else ""
        return [f"a recording of {seconds:,.2f} s{frames}{window}"]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**53


def _frames_needed(ids: Ragged) -> list[int]:
    """CTC writes one token a frame, and needs a blank frame between two that are the same."""
    repeats = np.flatnonzero(ids.values[1:] == ids.values[:-1]) + 1
    rows = ids.rows_of(repeats)
    return list((ids.lengths + np.bincount(rows[repeats > ids.offsets[rows]], minlength=len(ids))).tolist())
