"""How a run tells its caller how far it has come."""


class Progress:
    """Listens to nothing. The command line draws a bar instead."""

    def begin(self, activity: str, total_bytes: int) -> None:
        return

    def reach(self, done_bytes: int, examples: int) -> None:
        return

    def note(self, text: str) -> None:
        return
