"""The rules that judge an example's images and recordings."""

from audit.core.arrays import Mask
from audit.core.measurements import Columns
from audit.core.quoting import counted
from audit.core.records import Bounds, Flag
from audit.rules.base import Problem, SetupFacts, above, flag_rule, row_rule, setup_rule

flag_rule(
    Flag.MEDIA_MISMATCH,
    name="media-mismatch",
    severity="error",
    title="placeholders and media differ in number",
    happens="The processor raises, or the model does: `Image features and image tokens do not match`.",
    why="The messages have more or fewer image parts and `<image>` marks than the row has images, or the chat "
    "template leaves an image out.",
    advice="Give each image exactly one placeholder. `audit fix` sets these rows aside.",
    usual_cause="The wrong column was probably read for the images: check --column images=NAME.",
)

flag_rule(
    Flag.BROKEN_MEDIA,
    name="unreadable-media",
    severity="error",
    title="an image, video or recording is missing or broken",
    happens="The loader raises when it reaches this row, which may be hours into the run.",
    why="The file is not there, is cut short or is of another kind, or the processor refuses its size.",
    advice="Restore the file, or say where relative paths start: with `--media-dir`, or under a trainer in its own "
    "setting, such as `media_dir`. `audit fix` sets these rows aside.",
    message=lambda _: (
        "missing or broken media. If relative paths start from another folder, name it in the trainer's settings, "
        "or with no trainer pass --media-dir."
    ),
    usual_cause="The paths probably start from another folder: check --media-dir, or the trainer's own setting.",
)


@row_rule(
    name="image-cut-off",
    severity="error",
    harmless_when_packed=True,
    title="the limit cuts an image or other media",
    happens="A trainer that cuts off the end leaves fewer placeholder tokens than the media have features. The "
    "processor or the model raises, or the model trains on a part of them.",
    why="The tokens of an image, or of other media in the chat, end past the limit, or past the share of it that "
    "the trainer leaves to the prompt.",
    advice="`audit fix` shortens the text, and sets a row aside if its media alone do not fit. To keep those, raise "
    "`--max-length` or lower the pixel limit; the reason for each such row says how far.",
)
def image_cut_off(rows: Columns, bounds: Bounds) -> Mask:
    return above(rows, "media_end", bounds.max_length) | above(rows, "media_need", bounds.max_length)


@setup_rule(
    name="text-among-images",
    severity="warning",
    title="rows of text alone among rows with images, on several GPUs",
    happens="A GPU whose batch has no image skips the vision model, while the others wait for it there. Under ZeRO-3 "
    "or FSDP the run hangs; under DDP it raises about unused parameters, unless the vision model is frozen.",
    why="The launch starts several processes, and this trainer adds no dummy image to a batch of text.",
    advice="Give each row of text a small blank image, or train on those rows in a run of their own.",
)
def text_among_images(setup: SetupFacts) -> Problem | None:
    rows = setup.unpadded_rows
    message = f"{counted(rows, 'training row')} of text alone among rows with images. On several GPUs the run may hang."
    return Problem(message, rows) if rows else None


flag_rule(
    Flag.LONG_RECORDING,
    name="audio-too-long",
    severity="error",
    title="a recording longer than the model's window",
    happens="The feature extractor keeps the start without a word, so the model learns to write what it did not hear.",
    why="The recording lasts longer than the model's window, which is 30 seconds for Whisper.",
    advice="Split the recording and its transcript at the same places. `audit fix` sets these rows aside.",
    usual_cause="Split the recordings and their transcripts at the same places.",
)

flag_rule(
    Flag.SHORT_RECORDING,
    name="audio-too-short",
    severity="error",
    title="a recording too short for its transcript",
    happens="The CTC loss is infinite. Under `ctc_zero_infinity` it is 0, and the row teaches nothing.",
    why="The recording gives fewer frames than its transcript needs: one a token, and one between repeated tokens.",
    advice="Check that the transcript belongs to this recording. `audit fix` sets these rows aside.",
    usual_cause="Split the recordings and their transcripts at the same places.",
)
