# Each target sets up the environment that it needs. Only Python 3.11 and make are assumed.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
PYTEST_ARGS ?= -q -n 2
DATASET ?=
BENCH_ARGS ?=
QUICK_TESTS = tests/promises tests/shapes tests/rules tests/repair
# The line of tokenizers has no bearing on these, so they run once.
SAME_ON_BOTH_LINES = cli core diagnose environment fixing formats launch model plan report promises/test_privacy.py
TRAINER_NAMES = llamafactory axolotl swift verl mlx
TRAINERS = $(TRAINER_NAMES:%=.venv-%/.ready)
INTERPRETERS = $(foreach name,$(TRAINER_NAMES),$(shell echo $(name) | tr a-z A-Z)_PYTHON=$(CURDIR)/.venv-$(name)/bin/python)
TEST_EXTRAS = .[test,ray,s3,dev]
PARITY_EXTRAS = .[test,parity]
export CURRENT_TOKENIZERS ?= $(CURDIR)/build/tokenizers
# The tests start the program hundreds of times, and would compile it at each.
unexport PYTHONDONTWRITEBYTECODE

# Environment, constraints file, and what to install beside the project.
define environment
	rm -rf $(1)
	$(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --quiet --constraint constraints/$(2).txt $(3)
	touch $(1)/.ready
endef

.PHONY: demo test test-quick test-parity test-trainers test-install lint bench bench-trainers fuzz clean current-tokenizers \
	environments

demo: .venv/.ready
	rm -rf build/demo
	@echo; echo "1. The scan finds the rows that would crash GPT-2, and exits 1."; echo
	.venv/bin/audit scan examples/logbook --model openai-community/gpt2 --out build/demo/report; test $$? -eq 1
	@echo; echo "2. The fix splits long rows, and sets aside those that no cut can mend."; echo
	.venv/bin/audit fix --strategy chunk --out build/demo/report --output build/demo/logbook-fixed
	@echo; echo "3. The result scans clean."; echo
	.venv/bin/audit scan build/demo/logbook-fixed --model openai-community/gpt2 --out build/demo/report-after

test: .venv-test/.ready current-tokenizers
	.venv-test/bin/python -m pytest $(PYTEST_ARGS)

test-quick: .venv-test/.ready
	PROPERTY_CASES=3 .venv-test/bin/python -m pytest $(PYTEST_ARGS) $(QUICK_TESTS)

test-parity: .venv-parity/.ready current-tokenizers
	.venv-parity/bin/python -c "import torch, transformers, trl"
	.venv-parity/bin/python -m pytest $(PYTEST_ARGS) $(addprefix --ignore=tests/,$(SAME_ON_BOTH_LINES))

test-trainers: .venv-test/.ready current-tokenizers $(TRAINERS)
	$(INTERPRETERS) .venv-test/bin/python -m pytest $(PYTEST_ARGS) --dist loadgroup tests/trainers/installed

environments: .venv-parity/.ready $(TRAINERS)

# Without npm, the tests that need these skip.
current-tokenizers:
	if command -v npm >/dev/null; then sh tests/tokenizing/fetch_current.sh "$(CURRENT_TOKENIZERS)"; fi

test-install:
	PYTHON=$(PYTHON) bash tests/install.sh

lint: .venv-test/.ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

bench: .venv/.ready .venv-parity/.ready .venv-peers/.ready
	.venv/bin/python -m benchmarks.run $(if $(DATASET),--dataset "$(DATASET)") $(BENCH_ARGS)

bench-trainers: .venv/.ready .venv-parity/.ready $(TRAINERS)
	.venv/bin/python -m benchmarks.trainers $(BENCH_ARGS)

fuzz: .venv-test/.ready
	FUZZ_CASES=20000 .venv-test/bin/python -m pytest $(PYTEST_ARGS) tests/formats/test_fuzz.py

clean:
	rm -rf .venv .venv-* build

.venv/.ready: pyproject.toml constraints/fast.txt
	$(call environment,.venv,fast,--editable '.[fast]')

.venv-test/.ready: pyproject.toml constraints/fast.txt
	$(call environment,.venv-test,fast,--editable '$(TEST_EXTRAS)')

.venv-parity/.ready: pyproject.toml constraints/parity.txt
	$(call environment,.venv-parity,parity,--editable '$(PARITY_EXTRAS)')

$(TRAINERS): .venv-torch/.ready
$(TRAINERS) .venv-torch/.ready: .venv-%/.ready: constraints/%.txt tests/trainers/environment.sh
	PYTHON=$(PYTHON) bash tests/trainers/environment.sh $*
	touch $@

.venv-peers/.ready: constraints/peers.txt
	$(call environment,.venv-peers,peers,dropoutt semchunk pyarrow tokenizers)
