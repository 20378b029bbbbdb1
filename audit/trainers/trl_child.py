"""TRL's own interpreter, where one is found."""

from typing import Any

from audit.environment.child import Child, ChildFault
from audit.environment.interpreters import Environment, find_environment
from audit.environment.spare import take_spare
from audit.trainers.config import TrainerConfig

# By interpreter. Importing TRL takes seconds, and a fix asks again for its output. An idle child soon ends itself.
_idle_children: dict[str, Child] = {}


class TrlInterpreter:
    def __init__(self, environment: Environment, parser: Child | None) -> None:
        self.environment, self._parser = environment, parser

    def ask(self, question: str, *arguments: object) -> Any:
        """`question` is a class in inside/ask_trl.py."""
        target, python = f"audit.trainers.inside.ask_trl:{question}", self.environment.python
        if running := self._parser or _idle_children.pop(python, None):
            try:
                return self._answer(running, target, arguments)
            except ChildFault as fault:
                if fault.kinds:  # Otherwise it has ended.
                    raise
        self._parser = None
        return self._answer(take_spare(python, {}) or Child(python), target, arguments)

    def _answer(self, child: Child, target: str, arguments: tuple[object, ...]) -> Any:
        answer = child.load(target, *arguments)
        if child is not self._parser:
            _idle_children[self.environment.python] = child
        return answer


def find_trl(config: TrainerConfig, python: str | None) -> TrlInterpreter | None:
    """A launch that TRL did not read was found to have none."""
    found = find_environment(python, "trl", may_lack=True) if config.parser or not config.command else None
    return TrlInterpreter(found, config.parser) if found else None
