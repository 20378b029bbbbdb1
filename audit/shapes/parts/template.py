"""The user's own format, as `--template` gives it."""

import string

from audit.core.errors import AuditError, EmptyRow
from audit.core.records import Layout, Row
from audit.shapes.builder import Builder, Example, Formatting, Passage, PassageRole


def parse_template(template: str) -> list[tuple[str, str | None]]:
    """Each literal with the column that follows it. A shell leaves `\\n` as two characters, so they are read."""
    try:
        parsed = list(string.Formatter().parse(template.replace("\\n", "\n").replace("\\t", "\t")))
    except ValueError as error:
        raise AuditError(f"--template is malformed: {error}. Write a literal brace twice.") from error
    if not any(name for _, name, _, _ in parsed) or any(name == "" or form or to for _, name, form, to in parsed):
        raise AuditError("--template takes column names in braces, as in 'Q: {question}\\nA: {answer}'.")
    return [(literal, name) for literal, name, _, _ in parsed]


def field_role(name: str) -> str:
    """Each field of a template is a role of its own."""
    return f"{{{name}}}"


class TemplateBuilder(Builder):
    """The `completion` column, if there is one, is the answer."""

    def __init__(self, layout: Layout, formatting: Formatting, ends_with_eos: bool) -> None:
        super().__init__(layout, formatting)
        self._parts = [(literal, name and field_role(name)) for literal, name in parse_template(layout.template or "")]
        self._ends_with_eos = ends_with_eos
        self._answer = field_role(layout.spelling("completion")) if "completion" in self.columns else None

    def build(self, row: Row) -> Example:
        text, own, prompt, answer = "", "", None, None
        for literal, role in self._parts:
            text += literal
            if role:
                value = self.text(row, role, takes_numbers=True)
                if role == self._answer:
                    prompt, answer = text, value
                text, own = text + value, own + value
        if not own:
            raise EmptyRow("every column of the template is empty")
        if "target" in self.columns:
            return Example((text, self.text(row, "target")), own)
        example = Example((self.with_eos(text) if self._ends_with_eos else text,), own, prompt)
        return example.unanswered() if answer == "" else example

    def passages(self, row: Row) -> list[Passage]:
        roles: dict[str, PassageRole] = {
            role: "answer" if role == self._answer else "context" for _, role in self._parts if role
        }
        return self.cell_passages(row, roles | {"target": "target"})
