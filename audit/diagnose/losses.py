"""Signs that lie in the course of the loss, and not in any one line."""

import math
import re

from audit.diagnose.search import Hit

_NUMBER = r"""['"]: '?(-?[0-9]+\.?[0-9]*(?:e[+-]?[0-9]+)?|nan)"""
RECORD = r"""['"]loss""" + _NUMBER  # Trainer's `{'loss': ...}`
_GRADIENT = re.compile("grad_norm" + _NUMBER)
# A sound preference run logs ln 2 for its first two or three steps.
STUCK_RECORDS = 5
_ZERO_RECORDS = 3


def loss(record: Hit) -> float:
    return float(re.findall(RECORD, record.text)[0])


def loss_signs(last: list[Hit], began_sound: bool) -> dict[str, Hit]:
    """From the log's last few records."""
    if len(last) == STUCK_RECORDS and all(abs(loss(record) - math.log(2)) < 1e-4 for record in last):
        return {"loss stuck at 0.6931": last[0]}
    last = last[-_ZERO_RECORDS:]
    if len(last) == _ZERO_RECORDS and all(_is_dead(record, began_sound) for record in last):
        return {"zero loss": last[0]}
    return {}


def _is_dead(record: Hit, began_sound: bool) -> bool:
    """A loss of 0 is normal in GRPO, and for a model that has learnt its data and still has a gradient."""
    if loss(record) != 0 or "reward" in record.text:
        return False
    gradient = _GRADIENT.search(record.text)
    return not float(gradient[1]) > 0 if gradient else not began_sound
