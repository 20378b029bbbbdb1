"""Rewrites each sibling to match the repaired rows, or refuses the fix where none could."""

from collections.abc import Sequence
from dataclasses import dataclass

from audit.core import storage
from audit.core.errors import Refusal
from audit.core.quoting import counted, shell_command
from audit.fixing.repair import CHANGES, RepairedFile
from audit.formats import streams
from audit.formats.discovery.source import Source
from audit.formats.line_file import LineFile
from audit.formats.siblings.find import Sibling, SiblingFinder
from audit.pipeline.parts import read_part


@dataclass(frozen=True)
class InStep:
    """A sibling, and how many times each of its lines is to be written where that is not once."""

    sibling: Sibling
    data_file: str
    rows: int  # of the data file, before the repair
    copies: dict[int, int]

    @property
    def output_name(self) -> str:
        """What --exclude names stays out of the data, and so out of a loader's way."""
        name = self.sibling.file.name
        return f".audit/siblings/{name}" if self.sibling.standing == "excluded" else name

    @property
    def note(self) -> str:
        return f"{self.output_name} was kept in step with the rows of {self.data_file}."

    def write(self, folder: str) -> None:
        file, header = self.sibling.file, self.sibling.header_lines or 0
        assert file.text is not None
        dialect = file.text.dialect
        lines = ((line + dialect.newline) * self.copies.get(row, 1) for row, line in enumerate(file.lines(), -header))
        target = storage.join(folder, self.output_name)
        streams.write_blocks(dialect, lines, target)
        written, output_rows = LineFile(target, file.name).counts, self.rows + sum(n - 1 for n in self.copies.values())
        if not written.last_filled <= header + output_rows <= written.all:
            raise Refusal(
                f"{file.name} would have {counted(written.all - header, 'line')} for the {output_rows:,} rows of "
                f"{self.data_file}. Nothing was written. Join the two into one table and fix that."
            )


def siblings_in_step(source: Source, files: list[RepairedFile], copied: Sequence[str]) -> list[InStep]:
    """`copied` names the files that do not depend on the text."""
    changed = {file.source.name: file.parts for file in files if file.parts}
    if not changed:
        return []
    rows = {file.source.name: file.counts["rows"] for file in files if file.counts["rows"]}
    finder = SiblingFinder(source, rows)
    found: dict[str, InStep] = {}
    for name, parts in changed.items():
        for sibling in finder.siblings_of(name):
            copies: dict[int, int] = {}
            for table in (table for base in parts for table in read_part(base + CHANGES)):
                became = table.column("output_rows").value_lengths().to_pylist()
                copies.update(zip(table.column("row").to_pylist(), became, strict=True))
            step = _in_step(sibling, name, rows[name], copies, sibling.file.name in copied) if copies else None
            if step and found.setdefault(sibling.file.name, step).copies != step.copies:
                raise _refusal(sibling, name, f"those of {found[sibling.file.name].data_file} change in another way")
    return list(found.values())


def _in_step(sibling: Sibling, name: str, rows: int, copies: dict[int, int], is_independent: bool) -> InStep | None:
    if sibling.unequal_length is not None and not is_independent:
        other = sibling.file.name
        raise Refusal(
            f"{name} has {counted(rows, 'row')} and {other} has {sibling.unequal_length:,}, though they are named as a "
            "pair, so they cannot be kept in step. Nothing was written. Restore what is missing; or if they are no "
            f"pair, add {shell_command(['--copy-column', other])}."
        )
    if any(copies.values()) and not (is_independent or sibling.outlives_a_cut):
        raise _refusal(sibling, name, "a cut would leave its line wrong")
    if sibling.can_be_rewritten:
        return InStep(sibling, name, rows, copies)
    if set(copies.values()) != {1} and not is_independent:
        raise _refusal(sibling, name, "it cannot follow rows that are split or set aside")
    return None


def _refusal(sibling: Sibling, name: str, why: str) -> Refusal:
    other = sibling.file.name
    remedy = "Use --strategy drop, or join" if sibling.can_be_rewritten else "Join"
    return Refusal(
        f"{other} seems to have an entry for each row of {name}, and {why}. Nothing was written. "
        f"{remedy} the two into one table and fix that. If {other} does not depend on the text, "
        f"add {shell_command(['--copy-column', other])}."
    )
