"""The one file of a new kind of media. A made-up clip is a line for each frame, and then the line `end`."""

from audit.media.faults import Broken
from audit.media.placement import ChatMedium


class Clips(ChatMedium):
    noun = "clip"
    role = "clips"
    endings = ("clip",)
    usual_columns = ("clips", "clip")
    mark = "<clip>"
    part_types = ("clip",)
    placeholder = "<file_sep>"

    @staticmethod
    def is_taken_by(files):
        return files.config("config.json").has("tokens_a_frame")

    @staticmethod
    def intake_of(files, settings):
        return files.config("config.json").whole("tokens_a_frame")

    def read(self, stream):
        lines = stream.read().splitlines()
        if lines[-1:] != [b"end"]:
            raise Broken("it is cut short")
        return len(lines) - 1

    def describe(self, extent):
        return f"{extent} frames"

    def expansion(self, extent):
        return self.placeholder * extent * self.intake
