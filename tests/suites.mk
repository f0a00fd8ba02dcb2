# The test targets, which share out the suites of tests/run.py. Included by the Makefile.

test: SUITES = unit harness system demo
test-matrix: SUITES = slow unit-asan fuzz pipeline-asan pipeline-tsan fleet-asan fleet-tsan el8 packaging
test-hosts: SUITES = vm soak aarch64 clone servers fleet
test-vm: SUITES = vm

# The matrix builds for aarch64 too, but leaves the emulator to test-hosts.
test-matrix: BUILD_ONLY = aarch64

# What a suite needs besides `all` and `tools`: targets to build, and purposes of install-deps.sh.
unit.builds = unit-tests
slow.builds = duckdb
unit-asan.builds = asan
fuzz.builds = asan
pipeline-asan.builds = asan
pipeline-tsan.builds = tsan
fleet-asan.builds = asan clickhouse minio
fleet-tsan.builds = tsan clickhouse minio
el8.builds = el8
packaging.builds = rpms debs
packaging.installs = rpm deb packaging
vm.builds = rpms debs clickhouse minio
vm.installs = rpm deb packaging
soak.builds = clickhouse minio
aarch64.builds = aarch64
aarch64.installs = aarch64
clone.installs = packaging
servers.builds = minio
servers.installs = packaging
fleet.builds = clickhouse chdb minio seaweedfs kubernetes
fleet.installs = packaging image fleet

suites_need = $(sort $(foreach suite,$(SUITES) $(BUILD_ONLY),$($(suite).$1)))

# A failed build still ends in the total, where it counts as a failure. A guest that could not be
# set up counts as skipped.
test test-matrix test-hosts test-vm:
	@$(INSTALL_DEPS) build demo test $(call suites_need,installs)
	@$(if $(filter vm,$(SUITES)),tests/vm/set-up.sh $(VM_CACHE) || true)
	@echo "Building in $B"
	@$(SUBMAKE) --keep-going all tools $(call suites_need,builds) || failed=--build-failed; \
		$(SUDO) $(PYTHON) -B -m tests.run --build $B --vm-cache $(VM_CACHE) $$failed $(SUITES)

.PHONY: test test-matrix test-hosts test-vm
