"""Has a trainer's own parser read a command line, through a function `(program, arguments) -> values`.

The values are those of the config that says the same: only what the launch sets, and only built-in types.
"""

from __future__ import annotations

import io
import os
import pkgutil
import sys
from contextlib import redirect_stderr
from typing import Any

from audit.environment.serve import described


class CommandReader:
    def __init__(self, parser: str, folder: str, program: str, arguments: list[str]) -> None:
        self._parse = pkgutil.resolve_name(parser)
        self._folder, self._program, self._arguments = folder, program, arguments

    def description(self) -> dict[str, Any]:
        os.chdir(self._folder)
        sys.argv[1:] = self._arguments
        try:
            with redirect_stderr(said := io.StringIO()):
                return {"values": self._parse(self._program, self._arguments)}
        except SystemExit:  # argparse prints its usage first, and its reason last.
            last_line = said.getvalue().strip().rpartition("\n")[2]
            return {"refusal": last_line.partition("error: ")[2][:400] or "It would only print its help"}
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            return {"refusal": described(error)}
        finally:
            del sys.argv[1:]
