# Builds build/xfrun. `make help` lists the targets and variables; docs/install.md explains them.
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
# From version 1.5, protobuf-c is only a plug-in for protoc.
PROTOC_C ?= $(shell command -v protoc-gen-c >/dev/null && command -v protoc >/dev/null && \
  echo protoc || echo protoc-c)
# One driver compiles both languages, so that setting CC alone switches compiler or platform.
ifeq ($(origin CXX),default)
CXX = $(CC)
endif
CXXFLAGS ?= $(CFLAGS)

CORES := $(shell nproc 2>/dev/null || echo 1)
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(CORES)
endif
MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:

comma := ,
quote = '$(subst ','\'',$1)'
find = $(sort $(shell find $1 -name '$2' 2>/dev/null))
ifeq ($(V),1)
step = mkdir -p $(@D) &&
else
step = @mkdir -p $(@D) && printf '  %-5s %s\n' $1 $2 &&
endif
# Writes $1 to the target only if it differs, so that what depends on it is rebuilt on a change.
remember = @mkdir -p $(@D); echo $(call quote,$1) | cmp -s - $@ || echo $(call quote,$1) >$@

.PHONY: all run clean help FORCE
all: $(BUILD)/xfrun

include mk/cuda.mk mk/compile.mk mk/test.mk mk/package.mk mk/release.mk

DEPENDENCIES = CC=$(call quote,$(CC)) CXX=$(call quote,$(CXX)) \
  PKG_CONFIG=$(call quote,$(PKG_CONFIG)) PROTOC_C=$(call quote,$(PROTOC_C)) scripts/dependencies.sh

# A target that installs packages builds in a second make, which then finds them.
run:
	@$(DEPENDENCIES) install build run
	@$(MAKE) all
	$(BUILD)/xfrun translate -m google-t5/t5-small --from en --to de "The house is wonderful."

clean:
	rm -rf $(BUILD)

help:
	@cat mk/help.txt
