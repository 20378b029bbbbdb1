import pytest

from audit.diagnose.run import as_text, diagnose
from audit.diagnose.tables import SIGNS
from audit.report.terminal import Style

CONVERTER = "/src/llamafactory/data/converter.py"
MEDIA = "/src/llamafactory/data/mm_plugin.py"
MODEL = "/src/llamafactory/model/patcher.py"


def raised(file, error):
    return ["Traceback (most recent call last):", f'  File "{file}", line 9, in call', error]


def first_cause(log):
    return min(diagnose(log), key=lambda found: found.rank).causes[0].name


@pytest.mark.parametrize(
    ("file", "error", "cause"),
    [
        (CONVERTER, "KeyError: 'frage'", "columns"),
        (r"C:\env\verl\utils\dataset\rl_dataset.py", "KeyError: 'frage'", "columns"),
        (CONVERTER, "TypeError: argument of type 'NoneType' is not iterable", "bad-value"),
        ("/env/mlx_lm/tuner/datasets.py", "json.decoder.JSONDecodeError: Extra data: line 1", "broken-file"),
        ("/env/swift/template/base.py", "AssertionError: query_role: bot, messages: []", "bad-chat"),
        (MEDIA, "FileNotFoundError: [Errno 2] No such file or directory: 'a/17'", "broken-media"),
        (MEDIA, "RuntimeError: shape mismatch: value tensor of shape [3, 9]", "media-cut"),
    ],
)
def test_an_exception_is_blamed_on_the_data_only_where_data_is_handled(file, error, cause):
    assert first_cause(raised(file, error)) == cause
    assert diagnose(raised(MODEL, error)) == []


@pytest.mark.parametrize(
    "error",
    [
        "ModuleNotFoundError: No module named 'av'",
        "TypeError: load_dataset() got an unexpected keyword argument 'token'",
        "AttributeError: module 'pyarrow' has no attribute 'PyExtensionType'",
        "OSError: [Errno 28] No space left on device",
    ],
)
def test_a_faulty_installation_is_not_recognised(error):
    assert as_text(diagnose(raised(CONVERTER, error)), Style()).startswith("Not recognised")


def test_a_worker_s_wrapper_gives_way_to_its_exception():
    log = raised(CONVERTER, "TypeError: Caught TypeError in DataLoader worker process 0.")
    [found] = diagnose(log * 8 + raised(CONVERTER, "TypeError: string indices must be integers"))
    assert found.sign == "value of the wrong type"


def test_an_exception_explains_a_vague_error_and_yields_to_a_clear_one():
    log = raised("/env/swift/template/base.py", "FileNotFoundError: [Errno 2] No such file or directory: 'a.png'")
    assert first_cause([*log, "filtered dataset length: 0"]) == "broken-media"
    assert [found.sign for found in diagnose([*log, "Invalid string class label"])] == ["class label refused"]


def test_memory_is_blamed_on_rows_only_after_other_batches_fitted():
    error = "torch.OutOfMemoryError: CUDA out of memory."
    assert first_cause([error]) == "large-run" and first_cause(["{'loss': 1.2}", error]) == "long-batch"


@pytest.mark.parametrize(("file", "advised"), [(CONVERTER, True), ("/env/datasets/formatting/formatting.py", False)])
def test_a_launch_is_advised_only_if_a_scan_can_read_it(file, advised):
    text = as_text(diagnose(raised(file, "KeyError: 1")), Style(width=999))
    assert "column not found" in text and ("`audit scan --`" in text) == advised


def test_patterns_name_parts_that_a_trace_can_show():
    assert {part for sign in SIGNS.values() for part in sign.says_in} == {
        "rows",
        "files",
        "media",
        "rewards",
        "rollouts",
    }
