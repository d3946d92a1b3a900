# Each target sets up the environments that it needs, in .envs/.
# The suites, each on one stack. They are listed longest first, which is how `make -j` should start them.
SUITES = suite-horovod suite-current suite-older suite-2.15 suite-oldest suite-middle suite-mpich \
	suite-python-3.9 suite-plain
.PHONY: demo check test test-mpi test-older test-all lint bench score package $(SUITES)
.PRECIOUS: .envs/%/ready

# Runs a program of an environment, with that environment first on PATH for the programs that it starts.
in = PATH="$(CURDIR)/.envs/$(1)/bin:$$PATH" .envs/$(1)/bin/
WITHOUT_TENSORFLOW = tests --ignore tests/frameworks --ignore tests/horovod
WORKERS ?= 2
# A file's tests share launches, so each file stays on one worker.
PYTEST = pytest -q -n $(WORKERS) --dist loadfile
DEPEND_ON_THE_LAUNCHER = captured_output comm incidents jobs run_command run_folder_ranks sweeps
# These are slow, and run on the versions before and after.
ON_FEWER_VERSIONS = resumed_launches unet_alone
FEWER_FRAMEWORKS_TESTS = tests/frameworks $(ON_FEWER_VERSIONS:%=--ignore tests/frameworks/test_%.py)
SEED ?= 1
# Containers often set this, and each of the tests' thousand processes would then compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

demo: .envs/horovod/ready
	rm -rf out/demo
	$(call in,horovod)horovodrun -np 2 --gloo python examples/unet/train_estimator.py --out out/demo
	$(call in,horovod)perfhooks summary out/demo

check: lint
	$(call in,plain)pytest -q -n auto $(WITHOUT_TENSORFLOW)

test: suite-plain suite-2.15 suite-horovod suite-current
test-mpi: suite-python-3.9 suite-mpich
test-older: suite-oldest suite-older suite-middle
test-all: $(SUITES)

suite-plain: .envs/plain/ready
	$(call in,plain)$(PYTEST) $(WITHOUT_TENSORFLOW)

suite-2.15: .envs/horovod/ready
	$(call in,horovod)$(PYTEST) tests/frameworks tests/host

suite-horovod: .envs/horovod/ready
	$(call in,horovod)$(PYTEST) tests/horovod

suite-current: .envs/current/ready
	$(call in,current)$(PYTEST) tests/frameworks

suite-python-3.9: .envs/conda/ready
	$(call in,conda)$(PYTEST) $(WITHOUT_TENSORFLOW)

# MPICH's ranks spin while they wait, so two jobs at once would starve each other.
suite-mpich: .envs/conda/ready
	$(call in,conda)pytest -q $(DEPEND_ON_THE_LAUNCHER:%=tests/horovod/test_%.py)

suite-oldest: .envs/oldest/ready
	$(call in,oldest)$(PYTEST) tests/frameworks

suite-older: .envs/older/ready
	$(call in,older)$(PYTEST) $(FEWER_FRAMEWORKS_TESTS) tests/horovod/test_run_command.py tests/horovod/test_keras_ways.py

suite-middle: .envs/middle/ready
	$(call in,middle)$(PYTEST) $(FEWER_FRAMEWORKS_TESTS) -k "not tf_keras"

lint: .envs/plain/ready
	$(call in,plain)ruff check .
	$(call in,plain)ruff format --check .
	$(call in,plain)mypy

bench: .envs/plain/ready .envs/horovod/ready .envs/current/ready .envs/conda/ready
	$(call in,horovod)python benchmarks/overhead.py hook callback unet
	$(call in,horovod)horovodrun -np 2 --gloo python benchmarks/overhead.py resnet
	$(call in,current)python benchmarks/overhead.py hook callback
	$(call in,plain)python benchmarks/overhead.py loop import
	$(call in,plain)python benchmarks/writing.py
	$(call in,conda)python benchmarks/writing.py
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
