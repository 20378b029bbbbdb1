"""A tokenizer starts to compile before the slow imports, which then take place meanwhile."""

import json
import subprocess
import sys


def test_choosing_a_model_imports_no_array_library():
    code = "import audit.plan.chosen_model, json, sys; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"numpy", "pyarrow"} & set(loaded)
