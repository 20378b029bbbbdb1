"""A deferred package runs once something in it is used, and is then like any other."""

import importlib.util
import sys

import pytest

from audit.environment.deferred import defer


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "weighty").mkdir()
    (folder / "__init__.py").write_text("import sys\nsys.weighty_runs += 1\nSIZE = 7\n")
    (folder / "part.py").write_text("from weighty import SIZE\nDOUBLE = 2 * SIZE\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "weighty_runs", 0, raising=False)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    defer("weighty")
    yield folder
    for name in ("weighty", "weighty.part"):
        sys.modules.pop(name, None)


def test_importing_it_and_asking_whether_it_is_installed_do_not_run_it(package):
    import weighty

    assert importlib.util.find_spec("weighty") and weighty.__file__ and sys.weighty_runs == 0
    assert weighty.SIZE == 7 and not hasattr(weighty, "absent") and sys.weighty_runs == 1


def test_importing_a_part_runs_it_first(package):
    from weighty.part import DOUBLE

    assert (DOUBLE, sys.weighty_runs) == (14, 1)


def test_a_broken_package_fails_only_where_it_is_used(package):
    (package / "__init__.py").write_text("raise OSError('no GPU')")
    import weighty

    assert getattr(weighty, "SIZE", None) is None
    with pytest.raises(ImportError):
        from weighty import SIZE  # noqa: F401
