PYTHON ?= python3
BIN := .venv/bin
export PATH := $(PATH):/usr/sbin

.PHONY: demo test test-hosts bench install

# As root on Debian, installs the packages $(2) unless the programs $(1) are there.
# Anyone else skips the tests that need them, since network namespaces need root too.
system = for program in $(1); do command -v $$program >/dev/null || missing=1; done; \
	if [ "$$missing" ] && [ $$(id -u) = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(2); \
	fi

demo: install
	$(BIN)/hedgerow run

test: install
	@$(call system,haproxy ip,haproxy iproute2)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Deployments on separate hosts, with faults. It needs root.
test-hosts: install
	@$(call system,haproxy ip vde_switch wirefilter,haproxy iproute2 vde-switch vde-wirefilter)
	$(BIN)/pytest --verbose --numprocesses 2 --dist loadfile tests/slow_*.py

# Every speed benchmark beside its peers, or some: make bench ARGS='rules startup'
bench: .venv/peers
	$(BIN)/python -m benchmarks.speed $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

.venv/peers: .venv/installed
	$(BIN)/pip install 'pip>=25.1' --editable '.[bench]'
	$(BIN)/pip install --no-deps --ignore-requires-python --group bench-unchecked
	touch $@
