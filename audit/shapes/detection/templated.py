"""The layout that `--template` describes."""

from __future__ import annotations

from collections.abc import Sequence

from audit.core.errors import AuditError
from audit.core.records import Column, Layout
from audit.shapes.detection.roles import Request, find_column, named_column, refuse_unused, usual_column
from audit.shapes.strings import parse_template


def templated_layout(file: str, columns: Sequence[Column], request: Request, given: dict[str, Column]) -> Layout:
    template = request.template or ""
    fields = []
    for _, name in parse_template(template):
        if name:
            fields.append(named_column(file, columns, name, "--template").name)
            template = template.replace(f"{{{name}}}", f"{{{fields[-1]}}}")
    roles = {f"{{{name}}}": name for name in fields}
    label = given.get("label") or usual_column("label", [column for column in columns if column.name not in fields])
    if request.shape:
        shape = request.shape
    elif "target" in given or (request.encoder_decoder and not (label and request.classifies)):
        shape = "seq2seq"
    elif "label" in given or (label and request.classifies):
        shape = "classification"
    else:
        shape = "completion" if len(roles) > 1 else "text"
    if shape not in ("text", "completion", "prompt", "seq2seq", "classification"):
        raise AuditError(f"--template does not apply to the shape {shape}. Leave out one of the two.")
    if shape == "completion":
        roles["completion"] = given["completion"].name if "completion" in given else fields[-1]
        if roles["completion"] not in fields:
            raise AuditError(f"--template does not hold {{{roles['completion']}}}. Add it where the answer goes.")
    if shape == "classification" and label:
        roles["label"] = label.name
    if shape == "seq2seq":
        texts = [column for column in columns if column.kind == "text"]
        last = [c for c in texts if len(fields) > 1 and template.rstrip().endswith(f"{{{c.name}}}")]
        usual = _usual_target([column for column in texts if column.name not in fields]) or _usual_target(last)
        if target := given.get("target") or given.get("completion") or usual:
            roles["target"] = target.name
            if target in last:  # The source is what comes before it.
                template = template.rpartition(f"{{{target.name}}}")[0]
    refuse_unused(given, roles.values(), shape)
    return Layout(shape, roles, template=template)


def _usual_target(columns: Sequence[Column]) -> Column | None:
    return usual_column("target", columns) or usual_column("completion", columns) or find_column(columns, "answer")
