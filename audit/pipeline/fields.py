"""Adds up the fates of the fields over the whole dataset, and stops a run that they make pointless."""

from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches

from audit.core.errors import AuditError, Refusal
from audit.core.fields import DROPPED_BY_TEMPLATE, FATES, LEFT_OUT, FieldFate, StoredField, losses_in_words
from audit.core.quoting import listed
from audit.core.records import Layout
from audit.measure.fields.ledger import bounded_fates
from audit.pipeline.measure import Receipt
from audit.plan.plan import Plan
from audit.rules.fields import content_left_out, template_drops_content
from audit.trainers.remedies import remedy_for


@dataclass
class FieldCensus:
    rows: Counter[FieldFate] = field(default_factory=Counter)
    _layouts: dict[FieldFate, Layout] = field(default_factory=dict)  # of the first file that loses each
    _declared_and_found: set[str] = field(default_factory=set)

    def add(self, layout: Layout, receipt: Receipt) -> None:
        own = {FieldFate(*fate): rows for fate, rows in receipt.fields}
        self.rows.update(own)
        self.rows = bounded_fates(self.rows)
        self._layouts = {fate: self._layouts.get(fate, layout) for fate in self.rows if fate.fate == LEFT_OUT}
        self._declared_and_found.update(receipt.declared_and_found)

    def stored(self, plan: Plan) -> list[StoredField]:
        """What is left out comes first, and then what is fed."""
        return [
            {
                "field": fate.field,
                "speaker": fate.speaker or None,
                "fate": fate.fate,
                "reason": fate.reason,
                "rows": rows,
                "remedy": remedy_for(fate, self._layouts[fate], plan.reading) if fate.fate == LEFT_OUT else None,
            }
            for fate, rows in sorted(self.rows.items(), key=lambda own: (FATES.index(own[0].fate), -own[1], own[0]))
        ]

    def check_declared(self, plan: Plan) -> None:
        """A misspelt name matters only while a field is left out. A fix's output may no longer have the field."""
        if not self._layouts or not {content_left_out.name, template_drops_content.name}.isdisjoint(
            plan.settings.ignore
        ):
            return
        for name in plan.settings.metadata:
            if name not in self._declared_and_found:
                known = sorted({fate.field for fate in self.rows})
                close = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1))
                raise AuditError(
                    f"--metadata {name}: no row has this field.{close} The fields are {listed(known, 30)}."
                )

    def refuse_left_out(self, plan: Plan) -> None:
        """The cause is a setting, which no repair of rows mends. So rows go only where the user asks for that."""
        bounds = plan.context.bounds
        for rule, by_template in ((content_left_out, False), (template_drops_content, True)):
            lost = [own for own in self.stored(plan) if own["fate"] == LEFT_OUT]
            lost = [own for own in lost if (own["reason"] == DROPPED_BY_TEMPLATE) == by_template]
            if lost and rule.name not in (*bounds.ignored_rules, *bounds.dropped_rules):
                raise Refusal(
                    f"No repair mends {rule.name}: {losses_in_words(lost)} Nothing was written. "
                    f"To set those rows aside instead, add --drop-rule {rule.name}."
                )
