PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NATIVE := $(shell find native -type f)

.PHONY: demo test integration packaging lint bench records

demo: $(INSTALLED)
	$(BIN)/seqassets demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

# One process, because the servers and the browser that these tests start need the other core.
integration: $(INSTALLED)
	$(BIN)/pytest -m slow
	$(BIN)/pytest seqassets_tests/integration

packaging: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile seqassets_tests/packaging

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

records: $(INSTALLED)
	$(BIN)/python -m seqassets_tests.released.records
	$(BIN)/python -m seqassets.graph.json_schema > docs/seqassets.schema.json

bench: $(INSTALLED) build/onnx
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
# Their own requirements would add telemetry, and take pyarrow back to an older release.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps daft openvino
# Those of litdata would add torchvision, and a botocore that s3fs cannot use.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps litdata lightning-utilities \
		obstore tifffile s3transfer boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')
	$(BIN)/python -m compileall -q seqassets
	$(BIN)/python benchmarks/all.py

# A peer that needs an older transformers. Where it does not install, the benchmark goes without.
build/onnx:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --constraint constraints.txt 'optimum-onnx[onnxruntime]' \
	  'sentence-transformers>=5,<6' 'transformers<5' 'huggingface-hub<1' || rm -r $@

$(INSTALLED): pyproject.toml constraints.txt $(NATIVE)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q seqassets
	touch $@
