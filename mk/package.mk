# Installation, the man page and completion, the Debian package and the source tarball.
.PHONY: install uninstall deb dist
PREFIX ?= /usr/local
VERSION = $(shell sed -n 's/^.define XFRUN_VERSION "\(.*\)"/\1/p' include/xfrun.h)
installed = $(call quote,$(DESTDIR)$(PREFIX)/$1)
DOCS := $(wildcard docs/*.*)

$(BUILD)/manual: $(BUILD)/scripts/manual.c.o $(filter-out %/main.c.o,$(CLI_OBJECTS)) $(PROGRAM_INPUTS)
	$(link)
$(BUILD)/xfrun.1: $(BUILD)/manual
	$(call step,GEN,$@) $(EMULATOR) $< man >$@
$(BUILD)/xfrun.bash: $(BUILD)/manual
	$(call step,GEN,$@) $(EMULATOR) $< bash >$@
MANUALS := $(BUILD)/xfrun.1 $(BUILD)/xfrun.bash
test-programs: $(MANUALS) $(BUILD)/$(SONAME)

$(BUILD)/xfrun.pc: FORCE
	@mkdir -p $(@D) && printf '%s\n' $(call quote,prefix=$(PREFIX)) 'Name: xfrun' 'Version: $(VERSION)' \
	  'Description: Runs transformer models on a GPU or the CPU' \
	  'Cflags: -I$${prefix}/include' 'Libs: -L$${prefix}/lib -lxfrun' >$@

install: $(BUILD)/xfrun $(BUILD)/$(SONAME) $(BUILD)/xfrun.pc $(MANUALS)
	install -D -m 644 -t $(call installed,include) include/*.h
	install -D -m 644 -t $(call installed,lib) $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $(call installed,lib/libxfrun.so)
	install -D -m 644 -t $(call installed,lib/pkgconfig) $(BUILD)/xfrun.pc
	install -D $(BUILD)/xfrun $(call installed,bin/xfrun)
	install -D scripts/cluster/slurm-array.sh $(call installed,bin/xfrun-slurm-array)
	install -D -m 644 $(BUILD)/xfrun.1 $(call installed,share/man/man1/xfrun.1)
	install -D -m 644 $(BUILD)/xfrun.bash $(call installed,share/bash-completion/completions/xfrun)
	install -D -m 644 -t $(call installed,share/doc/xfrun) $(wildcard README.md LICENSE) proto/xfrun.proto
	install -D -m 644 -t $(call installed,share/doc/xfrun/docs) $(DOCS)

uninstall:
	rm -f $(call installed,bin/xfrun) $(call installed,bin/xfrun-slurm-array) \
	  $(call installed,share/man/man1/xfrun.1) $(call installed,share/bash-completion/completions/xfrun)
	rm -f $(foreach file,$(wildcard include/*.h) lib/$(SONAME) lib/libxfrun.so lib/pkgconfig/xfrun.pc,$(call installed,$(file)))
	rm -rf $(call installed,share/doc/xfrun)

# It builds in a folder of its own, since it wants every GPU target.
deb:
	@$(DEPENDENCIES) install build deb
	rm -rf $(BUILD)/deb/root
	@$(MAKE) install BUILD=$(BUILD)/deb CUDA_ARCH=$(call quote,$(or $(CUDA_ARCH),all)) \
	  DESTDIR=$(BUILD)/deb/root PREFIX=/usr
	scripts/make_deb.sh $(BUILD)/deb $(VERSION) $(BUILD)

SOURCE_TREE = $(wildcard .ci .clang-format .clang-tidy .gitignore LICENSE Makefile *.ini *.md *.toml \
  base cli docs engine include kernels media mk proto scripts tasks test text weights)
dist:
	@mkdir -p $(BUILD)
	tar -czf $(BUILD)/xfrun-$(VERSION).tar.gz --sort=name --owner=0 --group=0 --numeric-owner \
	  --exclude=__pycache__ --transform='s,^,xfrun-$(VERSION)/,S' $(SOURCE_TREE)
