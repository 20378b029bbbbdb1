import audit
from tests.helpers import rows_with, write_jsonl
from tests.media_files import VLM, image, marked


def test_a_row_is_the_same_in_a_file_that_lacks_a_column_which_it_leaves_empty():
    image("data/a.png")
    words = {"messages": marked("Only words.")}
    write_jsonl("data/train-0.jsonl", [{"messages": marked(), "images": ["a.png"]}, words])
    write_jsonl("data/train-1.jsonl", [words])
    result = audit.scan("data", model=VLM)
    assert rows_with(result, "duplicate-example") == [0]
    assert "duplicate-example" in result.examples["findings"][2]
