"""The rules about annotated text: labels, tags, spans and answers; and about the columns of an embedding task."""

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

flag_rule(
    Flag.UNUSABLE_LABEL,
    name="unusable-label",
    severity="error",
    title="the label has a type that the loss cannot take",
    happens="KTO raises on text, and takes any number but 0 for true. With a head of 2 or more, transformers takes a "
    "float for a multi-label task and a list of whole numbers for one class, and raises on both.",
    why="A KTO label is not true or false; a class is a float, such as 1.0, of which one makes `load_dataset` turn the "
    "whole column into floats; or a list holds class numbers, and not a float for each class.",
    advice="Store KTO labels as booleans, classes as whole numbers, and several classes as in [0.0, 1.0, 1.0]. For "
    "scores, pass `--num-labels 1`. If your script converts the labels, pass `--ignore unusable-label`.",
    usual_cause="Store KTO labels as booleans, classes as whole numbers, and several classes as a float for each. "
    "If your script converts the labels, pass --ignore unusable-label.",
)

flag_rule(
    Flag.MISORDERED,
    name="misordered-columns",
    severity="error",
    title="the anchor, the positive and the negative are out of order",
    happens="Training runs, and draws the wrong texts together: a negative in second place is learnt as the positive.",
    why="sentence-transformers takes the first text for the anchor, the second for the positive and the rest for "
    "negatives, whatever their names.",
    advice='Store the columns in that order, as with `dataset.select_columns(["anchor", "positive", "negative"])`. If '
    "your script picks them by name, say so with `--column anchor=NAME --column positive=NAME --column negative=NAME`.",
    usual_cause="Store the columns in the order anchor, positive, negative. If your script picks them by name, name "
    "each with --column, as in --column positive=NAME.",
)

flag_rule(
    Flag.NO_NEGATIVE,
    name="no-negative",
    severity="error",
    title="the list of negatives is empty",
    happens="FlagEmbedding draws negatives from each row's list, and raises ZeroDivisionError at this row.",
    why="No negatives were mined for the row, or a filter removed them all.",
    advice="Mine negatives for these rows, or draw some from other rows' positives. `audit fix` sets them aside.",
    usual_cause="Mine negatives for these rows, or draw some from other rows' positives.",
)


@setup_rule(
    name="one-sided-labels",
    severity="warning",
    title="every KTO label is the same",
    happens="Training runs, with only one half of KTO's loss: nothing shows the model the other kind of answer.",
    why="All the labels of the training split are true, or all are false.",
    advice="Add answers of the other kind. If all of them are good, plain fine-tuning is the usual way.",
)
def one_sided_labels(setup: SetupFacts) -> Problem | None:
    verdicts = setup.verdicts.get("train") or set().union(*setup.verdicts.values())
    return Problem(f"Every label is {min(verdicts).lower()}.") if len(verdicts) == 1 else None


@setup_rule(
    name="unended-text",
    severity="warning",
    title="nothing appends a stop token to plain text",
    happens="Unless your script appends one, the model never sees a text end, and runs on when it generates.",
    why="The model generates, no trainer is named, the tokenizer adds no EOS, and the first rows do not end with one.",
    advice="Append EOS to each text in your script, and pass `--add-eos` so that it is counted; or name the trainer "
    "with `--trainer`. If the rows are slices of longer texts, pass `--ignore unended-text`.",
)
def unended_text(setup: SetupFacts) -> Problem | None:
    files = setup.unended_files()
    words = f"The texts of {listed(files, 3)} end with no stop token. If your script appends EOS, pass --add-eos."
    return Problem(words, len(files)) if files else None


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
