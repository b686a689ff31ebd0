# The test suites, the GPU bundle, the speed-up table and the linters.
.PHONY: test test-programs run-tests run-pytest test-gpu gpu-bundle pack-gpu-bundle
.PHONY: test-models speedup-table lint
PYTEST ?= pytest
C_TESTS := $(basename $(wildcard test/test_*.c))
C_TESTS += $(if $(WITH_CUDA),$(basename $(wildcard test/test_*.cu)))
DEVICE_TESTS := $(basename $(shell grep -ls XFRUN_DEVICE test/test_*.c))

test:
	@$(DEPENDENCIES) install build test
	@$(MAKE) test-programs
	@$(MAKE) --keep-going --output-sync=target run-tests

test-programs: $(BUILD)/xfrun $(C_TESTS:%=$(BUILD)/%)

# Tests run side by side, so their idle threads must sleep rather than spin.
run-tests: export OMP_WAIT_POLICY = passive
# By default a sanitizer's report exits with 1, which a test of bad input would take for a refusal.
run-tests: export ASAN_OPTIONS ?= exitcode=99
run-tests: export UBSAN_OPTIONS ?= exitcode=99:print_stacktrace=1
run-tests: run-pytest $(C_TESTS:test/%=run-%)

run-pytest: $(BUILD)/xfrun$(if $(EMULATOR),-emulated)
	XFRUN=$< $(PYTEST) $(PYTEST_FLAGS)

$(BUILD)/xfrun-emulated: FORCE
	@printf '#!/bin/sh\nexec %s "$${0%%-emulated}" "$$@"\n' $(call quote,$(EMULATOR)) >$@
	@chmod +x $@

run-test_%: $(BUILD)/test/test_%
	$(EMULATOR) $< 2>&1

test-models:
	@$(DEPENDENCIES) install build run python
	@$(MAKE) all
	XFRUN=$(BUILD)/xfrun scripts/with_python.sh reference python3 -m pytest test/models $(PYTEST_FLAGS)

# Other people's clients, and a browser, drive the server.
.PHONY: test-clients
test-clients:
	@$(DEPENDENCIES) install build clients python
	@$(MAKE) all
	XFRUN=$(BUILD)/xfrun scripts/with_python.sh clients python3 -m pytest test/clients $(PYTEST_FLAGS)

# Other people's readers judge what becomes of the samples, and of any further DOCUMENTS.
.PHONY: test-documents
test-documents:
	@$(DEPENDENCIES) install build documents python
	@$(MAKE) $(BUILD)/pseudo_translate
	scripts/with_python.sh documents python3 scripts/check_documents.py \
	  --program $(BUILD)/pseudo_translate $(wildcard test/fixtures/documents/*) $(DOCUMENTS)

# Where a bundle has been unpacked, its programs are used and nothing is built.
ifneq ($(wildcard bundle/xfrun),)
PROGRAMS := bundle
else
PROGRAMS := $(BUILD)
test-gpu: $(BUILD)/xfrun $(DEVICE_TESTS:%=$(BUILD)/%)
speedup-table: $(BUILD)/xfrun
endif

test-gpu:
	@PYTEST_FLAGS=$(call quote,$(PYTEST_FLAGS)) scripts/test_gpu.sh $(PROGRAMS) $(DEVICE_TESTS)

speedup-table:
	scripts/with_python.sh reference python3 scripts/bench/speedup_table.py \
	  --xfrun $(PROGRAMS)/xfrun --out $(BUILD)/speedup-table $(ARGS)

# DT_RPATH, unlike DT_RUNPATH, also serves the libraries' own dependencies.
bundled = -s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/$1'
$(BUILD)/bundle/xfrun: $(PROGRAM_INPUTS) $(CLI_OBJECTS)
	$(call link,$(call bundled,lib))
$(BUILD)/bundle/time_layers: $(BUILD)/scripts/tuning/time_layers.c.o $(PROGRAM_INPUTS)
	$(call link,$(call bundled,lib))
$(BUILD)/bundle/test/%: $(BUILD)/test/%.c.o $(TEST_INPUTS)
	$(call link,$(call bundled,../lib)) $(TEST_LIBS)

BUNDLE_FILES ?= Makefile mk pytest.ini scripts test
gpu-bundle:
	@$(DEPENDENCIES) install build test
	@$(MAKE) pack-gpu-bundle

pack-gpu-bundle: $(BUILD)/bundle/xfrun $(BUILD)/bundle/time_layers $(DEVICE_TESTS:%=$(BUILD)/bundle/%)
	$(if $(WITH_CUDA),,$(error a GPU bundle needs CUDA: $(WHY_NO_CUDA)))
	@scripts/gpu_bundle.sh $(BUILD) '$(^:$(BUILD)/%=%)' $(BUNDLE_FILES)

lint:
	@$(DEPENDENCIES) install build lint python
	@$(MAKE) --silent dependencies $(GENERATED)
	@scripts/lint.sh $(FILES) -- $(SOURCE_FLAGS) $(BUILD_FACTS) $(CUDA_INCLUDES)
