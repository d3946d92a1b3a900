# Each target sets up the environments that it needs, in .envs/.
.PHONY: demo check test test-mpi test-older lint bench score package
.PRECIOUS: .envs/%/ready

# Runs a program of an environment, with that environment first on PATH for the programs that it starts.
in = PATH="$(CURDIR)/.envs/$(1)/bin:$$PATH" .envs/$(1)/bin/
WITHOUT_TENSORFLOW = tests --ignore tests/frameworks --ignore tests/horovod
# A file's tests share launches, so each file stays on one worker.
PYTEST = pytest -q -n 2 --dist loadfile
SAME_UNDER_ANY_LAUNCHER = test_collectives test_findings test_keras_ways test_scoreboard
SEED ?= 1

demo: .envs/horovod/ready
	rm -rf out/demo
	$(call in,horovod)horovodrun -np 2 --gloo python examples/unet/train_estimator.py --out out/demo
	$(call in,horovod)perfhooks summary out/demo

check: lint
	$(call in,plain)pytest -q -n auto $(WITHOUT_TENSORFLOW)

test: .envs/plain/ready .envs/horovod/ready .envs/current/ready
	$(call in,plain)pytest -q -n auto $(WITHOUT_TENSORFLOW)
	$(call in,horovod)$(PYTEST) tests/frameworks tests/horovod tests/host
	$(call in,current)$(PYTEST) tests/frameworks

test-mpi: .envs/conda/ready
	$(call in,conda)$(PYTEST) $(WITHOUT_TENSORFLOW)
	@# MPICH's ranks spin while they wait, so two jobs at once would starve each other.
	$(call in,conda)pytest -q tests/horovod $(SAME_UNDER_ANY_LAUNCHER:%=--ignore tests/horovod/%.py)

test-older: .envs/oldest/ready .envs/older/ready .envs/middle/ready
	$(call in,oldest)$(PYTEST) tests/frameworks
	$(call in,older)$(PYTEST) tests/frameworks tests/horovod/test_run_command.py tests/horovod/test_keras_ways.py
	$(call in,middle)$(PYTEST) tests/frameworks -k "not tf_keras"

lint: .envs/plain/ready
	$(call in,plain)ruff check .
	$(call in,plain)ruff format --check .
	$(call in,plain)mypy

bench: .envs/plain/ready .envs/horovod/ready .envs/current/ready
	$(call in,horovod)python benchmarks/overhead.py hook callback unet
	$(call in,current)python benchmarks/overhead.py hook callback
	$(call in,plain)python benchmarks/overhead.py loop import
	$(call in,plain)python benchmarks/writing.py
	$(call in,plain)python benchmarks/reading.py
	$(call in,plain)python benchmarks/commands.py
	$(call in,plain)python benchmarks/gate.py

score: .envs/plain/ready .envs/horovod/ready .envs/current/ready .envs/conda/ready
	rm -rf out/score
	$(call in,plain)python -m benchmarks.score out/score --seed $(SEED) \
		--horovod .envs/horovod --current .envs/current --mpich .envs/conda

package: .envs/plain/ready .envs/horovod/ready
	scripts/check-package

.envs/%/ready: setup.cfg scripts/environment
	@scripts/environment $*
