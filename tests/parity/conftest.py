"""Tests against transformers, TRL and torch. `make test-parity` has them."""

import importlib.util

collect_ignore_glob = [] if importlib.util.find_spec("trl") else ["test_*.py"]
