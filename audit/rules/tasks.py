"""The rules about annotated text: tags, spans and answers; and about the columns of an embedding task."""

from audit.core.quoting import listed
from audit.core.records import Flag
from audit.rules.base import Problem, SetupFacts, flag_rule, setup_rule

flag_rule(
    Flag.MISPLACED_SPAN,
    name="misplaced-span",
    severity="error",
    title="a span outside its text, or not at the words it names",
    happens="Training runs, and teaches the model to mark other words, or none.",
    why="The text was stripped or normalised after it was annotated, the positions count bytes or UTF-16 units "
    "where characters are needed, or a stored position is null or outside the row.",
    advice="Work out the positions again from the text as it is stored. `audit fix` sets these rows aside; it never "
    "guesses where a span belongs.",
)

flag_rule(
    Flag.WORD_WITHOUT_TOKEN,
    name="word-without-token",
    severity="warning",
    title="a tagged word gives no token",
    happens="A script that aligns tags by `word_ids()` loses that word's tag. One that counts first tokens puts every "
    "later tag on the wrong word.",
    why="The word is empty, or holds only spaces or control characters, which the tokenizer removes.",
    advice="Remove the word with its tag, or replace it with the unknown token.",
)

flag_rule(
    Flag.FALSE_NEGATIVE,
    name="positive-equals-negative",
    severity="warning",
    title="a negative is the positive",
    happens="Training runs, and this row's loss cannot fall, since no embedding is nearer to a text than to its copy.",
    why="The two have the same tokens. Mining for hard negatives often finds the positive itself.",
    advice="Replace or remove that negative.",
)


@setup_rule(
    name="id-read-as-text",
    severity="warning",
    title="the trainer would read an id column as a text",
    happens="sentence-transformers feeds every column but the label, in order, whatever its name. It trains on the "
    "ids as anchors or negatives, or fails on them.",
    why="The file has columns beside its texts and its label. They were not measured.",
    advice="Pass the trainer only the texts and the label, as with `dataset.select_columns`.",
)
def id_read_as_text(setup: SetupFacts) -> Problem | None:
    names = setup.misread_columns
    return Problem(f"sentence-transformers would feed {listed(names)} as text.", len(names)) if names else None
