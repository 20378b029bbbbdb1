"""Loads the pages' templates. Compiling them takes longer than a small scan, so the result is remembered."""

from __future__ import annotations

import marshal
from collections.abc import MutableMapping
from typing import Any

import jinja2

from audit.core.remembered import remembered


class RememberingLoader(jinja2.FileSystemLoader):
    def load(
        self, environment: jinja2.Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> jinja2.Template:
        source = self.get_source(environment, name)[0]
        code = remembered([jinja2.__version__, name, source], lambda: marshal.dumps(environment.compile(source, name)))
        return environment.template_class.from_code(environment, marshal.loads(code), globals or {})
