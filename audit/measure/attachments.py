"""What every measurer of media does: it finds a row's files, opens them, and says how to make room for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from audit.core.measurements import Measurements
from audit.core.media import MediaSetup, Size
from audit.core.quoting import counted
from audit.core.records import Row
from audit.formats.base import RowBatch
from audit.measure.base import Measurer
from audit.media.base import Medium
from audit.media.faults import Broken, MediaFault, NotSetUp
from audit.media.placement import ChatMedium, parts_in
from audit.media.registry import MEDIA
from audit.media.resolution import pixel_limit_for, tokens_at


@dataclass
class Attachment:
    """One image, recording or the like, and what is known of it."""

    medium: Medium[Any, Any]
    item: Any  # as the row holds it
    name: str = ""  # empty if it could not be read
    extent: Any = None
    fault: MediaFault | None = None
    expansion: str | None = None

    def describe(self, tokens: dict[str, int]) -> str:
        if not self.name:
            return str(self.fault)
        line = f"{self.name}: {self.medium.describe(self.extent)}"
        if self.expansion:
            return f"{line}, {counted(tokens[self.expansion], 'token')}"
        return f"{line}, tokens not counted" if self.fault else line


class MediaReader(Measurer):
    reads_media = True

    @cached_property
    def _setup(self) -> MediaSetup:
        assert self.layout.media_setup
        return self.layout.media_setup

    @cached_property
    def _media(self) -> list[Medium[Any, Any]]:
        return [medium(self._setup) for medium in MEDIA if medium.role in self._setup.intakes]

    @cached_property
    def _placed(self) -> list[ChatMedium[Any, Any]]:
        return [medium for medium in self._media if isinstance(medium, ChatMedium)]

    @cached_property
    def _columns(self) -> dict[Medium[Any, Any], str]:
        columns = self.layout.columns
        return {medium: columns[medium.role] for medium in self._media if medium.role in columns}

    @cached_property
    def _may_hold_messages(self) -> list[str]:
        return [name for name in self.layout.names if self._placed and name not in self._columns.values()]

    def _listed_in(self, row: Row) -> list[Attachment]:
        """Those in columns of their own."""
        listed = ((medium, item) for medium, name in self._columns.items() for item in medium.items(row.get(name)))
        return [self._sized(medium, item, row) for medium, item in listed]

    def _held_in(self, row: Row) -> list[Attachment]:
        """Those in the messages."""
        cells = [row.get(name) for name in self._may_hold_messages]
        held = ((medium, item) for medium in self._placed for cell in cells for item in medium.held_in(cell))
        return [self._sized(medium, item, row) for medium, item in held]

    def _holds_other_parts(self, row: Row) -> bool:
        parts = (part for name in self._may_hold_messages for part in parts_in(row.get(name)))
        kinds = ["text", *(kind for medium in self._placed for kind in medium.part_types)]
        return any(part.get("type", "text") not in kinds for part in parts)

    def _sized(self, medium: Medium[Any, Any], item: Any, row: Row) -> Attachment:
        cells = {role: row.get(name) for role, name in self.layout.columns.items()}
        try:
            return Attachment(medium, item, *medium.size(item, cells))
        except MediaFault as fault:
            return Attachment(medium, item, fault=fault)

    def _note_faults(self, measurements: Measurements, row: int, faults: Iterable[MediaFault | None]) -> None:
        # The gravest comes last, so its detail stays.
        for found in sorted(filter(None, faults), key=lambda found: isinstance(found, Broken)):
            measurements.fault_of_media(row, found.flag, str(found), isinstance(found, NotSetUp))

    def _note_sightings(self, measurements: Measurements) -> None:
        for medium in self._media:
            measurements.sightings |= medium.take_sightings()

    def lower_resolution(self, row: Row, limit: int) -> str:
        """For a row that no cut fits into the limit: which pixel limit would keep it, if that can be told."""
        setup = self._setup
        if not setup.patching:
            return ""
        measured, attachments = self.measure(RowBatch([row])), [*self._listed_in(row), *self._held_in(row)]
        tokens_of = {
            medium: int((measured.ids.values == setup.token_ids.get(medium.role)).sum()) for medium in self._placed
        }
        medium = max(tokens_of, key=tokens_of.__getitem__)
        tokens, setting = tokens_of[medium], setup.use.pixel_limits.get(medium.role)
        if not (tokens and setting):
            return ""
        sizes: list[Size] = [each.extent for each in attachments if each.medium is medium]
        repeats = 1.0
        if medium.has_frames and setting.value and all(sizes):
            # Each is taken to have as many frames as all have together, unless they are of one size.
            sizes = list(set(sizes))
            repeats = tokens / min((tokens_at(size, setting.value, setup.patching) for size in sizes), default=1)
        room = limit - (int(measured.columns["length"][0]) - tokens)
        if sizes and all(sizes) and (setting.value or not medium.has_frames):
            if pixels := pixel_limit_for(sizes, repeats, room, setup.patching):
                return f"{setting.name} at {pixels} would keep it whole"
            if 2 * tokens > limit and (pixels := pixel_limit_for(sizes, repeats, limit // 2, setup.patching)):
                return f"{setting.name} at {pixels} would leave half of the limit for its text"
        return f"a lower {setting.name} would leave more room" if 2 * tokens > limit else ""
