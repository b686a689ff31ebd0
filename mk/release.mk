# The slow checks before a release, and the fuzzers among them.
.PHONY: test-release fuzz run-fuzzers
FUZZERS ?= $(patsubst test/fuzz/fuzz_%.c,%,$(wildcard test/fuzz/fuzz_*.c)) hdf5
FUZZ_SECONDS ?= 600

test-release:
	@$(DEPENDENCIES) install build run test clang release
	@scripts/release/run.sh $(BUILD)/release $(CHECKS)

fuzz:
	@$(DEPENDENCIES) install build clang
	@$(MAKE) --keep-going run-fuzzers BUILD=$(BUILD)/fuzz CC=clang CUDA=0 CFLAGS='-O1 -g' \
	  SANITIZE=address,undefined,fuzzer-no-link LDFLAGS=-fsanitize-link-c++-runtime

run-fuzzers: $(FUZZERS:%=run-fuzzer-%)

run-fuzzer-%: $(BUILD)/fuzz_% $(BUILD)/xfrun
	@scripts/fuzz.sh $(BUILD) $* $(FUZZ_SECONDS)

$(BUILD)/fuzz_%: $(BUILD)/test/fuzz/fuzz_%.c.o $(PROGRAM_INPUTS)
	$(call link,-fsanitize=fuzzer $(WRAPPED:%=-Wl$(comma)--wrap=%))

# An HDF5 input costs a process, and would hardly get a turn beside the others of its target.
$(BUILD)/fuzz_hdf5: $(BUILD)/fuzz_weight_file
	cp $< $@

$(BUILD)/fuzz_document: $(BUILD)/test/support/pseudo_translation.c.o
$(BUILD)/fuzz_command $(BUILD)/fuzz_request: $(filter-out %/main.c.o,$(CLI_OBJECTS))
# Functions that a target replaces with its own __wrap_NAME.
$(BUILD)/fuzz_weight_file: WRAPPED = records_load
$(BUILD)/fuzz_hub: WRAPPED = curl_easy_setopt curl_easy_perform curl_easy_getinfo http_back_off fsync
