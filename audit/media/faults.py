"""Why an image or a recording gives no figure."""

import importlib
from types import ModuleType

from audit.core.records import Flag


class MediaFault(Exception):
    flag: int


class Broken(MediaFault):
    """A trainer would fail on it too."""

    flag = Flag.BROKEN_MEDIA


class Unchecked(MediaFault):
    """It may well be sound."""

    flag = Flag.MEDIA


class Remote(Unchecked):
    """It is named by a URL."""


class NotSetUp(Unchecked):
    """Something is missing from an environment. The next run may find it, so this one's result is not kept."""


def library(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise NotSetUp(f"{module} is needed to read it: run pip install {module}") from error


def cause_of(error: BaseException) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0][:200]
