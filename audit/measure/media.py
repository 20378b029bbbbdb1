"""Adds a row's images or recording to whatever builds its text."""

from __future__ import annotations

from audit.measure.base import Measurer
from audit.measure.texts import TextMeasurer


def with_media(measurer: Measurer) -> Measurer:
    setup = measurer.layout.media_setup
    if setup is None or not isinstance(measurer, TextMeasurer):
        return measurer
    # Most datasets have no media, and need not wait for these.
    from audit.measure.images import ImageMeasurer
    from audit.measure.speech import SpeechMeasurer

    kind = SpeechMeasurer if setup.hearing else ImageMeasurer
    # A trainer may have a measurer of its own, whose ways must stay.
    both: type[TextMeasurer] = type(kind.__name__, (kind, type(measurer)), {})
    return both(measurer.layout, measurer.bounds, measurer.engine, measurer.builder)
