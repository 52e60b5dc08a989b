PYTHON ?= python3
ARGS ?= --quick
FOLDERS := cli harness opinfos reports sharding suites

# `make run` tests the torch that $(PYTHON) imports. Without one it shares the pinned environment.
HAS_TORCH = $(shell $(PYTHON) -P -c 'import torch' 2>/dev/null && echo yes)

.PHONY: run test test-slow test-fast lint pages benchmark clean

run:
	@$(MAKE) --no-print-directory run-in$(if $(HAS_TORCH),.venv-own,.venv)

run-in%: %/installed
	$*/bin/run_tests $(ARGS)

# Three workers for two cores, since many tests wait for a timeout or for Slurm.
test: .venv/developing
	.venv/bin/pytest -n 3 --dist worksteal -m 'not slow'

test-slow: .venv/developing
	.venv/bin/pytest -n 2 --dist worksteal -m slow

test-fast: .venv/developing
	.venv/bin/pytest -n 2 --dist worksteal -m 'not slow' tests/unit tests/checks tests/database

lint: .venv/developing build/stage/opgrid
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	PYTHONPATH=build/stage .venv/bin/lint-imports

pages: .venv/developing
	.venv/bin/opgrid ops --markdown > docs/operators.md
	.venv/bin/opgrid bugs --index > docs/known-bugs.md
	.venv/bin/python scripts/sparse_table.py

benchmark: .venv/developing
	.venv/bin/python benchmarks/main_job.py
	.venv/bin/python benchmarks/runner_speed.py
	.venv/bin/python benchmarks/real_suites.py

.PRECIOUS: .venv/installed .venv-own/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/developing: .venv/installed
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# This environment sees the packages of $(PYTHON), which may be in a virtual environment itself,
# and installs what is missing there, but never a torch. It is made anew for another $(PYTHON).
.venv-own/installed: pyproject.toml build/own-path
	$(PYTHON) -m venv --clear .venv-own
	cp build/own-path "$$(.venv-own/bin/python -c 'import site; print(site.getsitepackages()[0])')/own.pth"
	.venv-own/bin/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' | grep -v '^torch' > build/own-requirements.txt
	.venv-own/bin/pip install --quiet --requirement build/own-requirements.txt
	.venv-own/bin/pip install --quiet --no-deps --editable .
	touch $@

build/own-path: FORCE
	@mkdir -p build
	@$(PYTHON) -P -c 'import sys; print("import site; list(map(site.addsitedir, %r))" % sys.path)' > $@.new
	@cmp -s $@.new $@ || cp $@.new $@

# mypy, import-linter and editors do not follow the import hook of an editable install.
build/stage/opgrid: Makefile $(wildcard api/*.py)
	rm -rf $@ && mkdir -p $@
	for name in api/*.py api/py.typed $(FOLDERS); do ln -s ../../../$$name $@/; done

clean:
	rm -rf .venv .venv-own build test-reports

FORCE:
