"""The rule that judges a trainer's template against the model's tokenizer."""

from audit.core.quoting import listed
from audit.rules.base import Problem, SetupFacts, setup_rule


@setup_rule(
    name="foreign-template",
    severity="error",
    title="the template was written for another model",
    happens="The model is taught a chat format that is not its own, and may never learn to stop.",
    why="The template's markers are no tokens of this tokenizer, so they are fed as plain letters, or as new tokens "
    "that the model has never seen. Letters alone are a warning for a model that has no chat format yet.",
    advice="Name the model's own template in the config. To teach a new format, add its markers as special tokens "
    "and have the embedding resized and trained. No repair of rows helps.",
)
def foreign_template(setup: SetupFacts) -> Problem | None:
    sentences = []
    for template in setup.foreign_templates:
        faults = []
        if template.spelt_out:
            faults.append(f"feeds {listed(template.spelt_out, 5)} as plain letters")
        if template.unseen:
            faults.append(f"adds {listed(template.unseen, 5)}, which the model has never seen")
        sentences.append(f"The template {template.name} {', and '.join(faults)}.")
    is_harmful = any(own.unseen or own.model_has_format for own in setup.foreign_templates)
    return Problem(" ".join(sentences), len(sentences), None if is_harmful else "warning") if sentences else None
