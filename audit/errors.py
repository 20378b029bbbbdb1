"""The errors that users are meant to read."""


class AuditError(Exception):
    """The job could not be done. The message names the cause and the remedy."""


class FindingsError(AuditError):
    """Raised by `raise_for_errors()`: the job was done, and it found errors."""


class Refusal(AuditError):
    """Running again would end the same way, so no work is worth saving."""


class FileFault(AuditError):
    """A file cannot be read to its end. A scan reports it and goes on with the other files."""


class RowFault(Exception):
    """One row cannot be measured. It becomes a finding and never ends a run."""


class EmptyRow(RowFault):
    """A column that the example needs is null, missing or empty."""


class TemplateFault(RowFault):
    """The chat template raised on this row."""
