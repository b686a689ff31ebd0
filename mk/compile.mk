# Compiles and links the library, the program and the C tests. Sources are found, not listed.
PACKAGES := libprotobuf-c hdf5 zlib sentencepiece libpcre2-8 libutf8proc jansson libcurl nettle
PACKAGES += expat libzip md4c md4c-html libmicrohttpd
PACKAGES += sndfile soxr kissfft-float libjpeg libpng yaml-0.1
package = $(shell $(if $(PKG_CONFIG_PATH),PKG_CONFIG_PATH=$(call quote,$(PKG_CONFIG_PATH))) \
  $(PKG_CONFIG) $1 2>/dev/null)
PACKAGE_CFLAGS := $(patsubst -I%,-isystem %,$(call package,--cflags $(PACKAGES)))
PACKAGE_LIBS := $(call package,--libs $(PACKAGES))
# Where GNU libiconv lies among them, as in conda, its header hides the C library's.
PACKAGE_LIBS += $(if $(wildcard $(patsubst -L%,%/libiconv.so,$(filter -L%,$(PACKAGE_LIBS)))),-liconv)
# Libraries found outside the system's folders must be found again at run time.
RUN_PATHS := $(patsubst -L%,-Wl$(comma)-rpath$(comma)%,$(sort \
  $(filter-out -L/usr/lib% -L/lib% %\,$(filter -L%,$(PACKAGE_LIBS)))))

SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
  -fno-omit-frame-pointer)
SOURCE_FLAGS = -I. -isystem $(BUILD) -D_GNU_SOURCE -Wall -Wextra -Wno-missing-field-initializers \
  -fopenmp $(PACKAGE_CFLAGS)
HOST_FLAGS = $(SOURCE_FLAGS) -O2 -fPIC -fvisibility=hidden \
  $(if $(WERROR),-Werror) $(SANITIZE_FLAGS) $(CPPFLAGS)
COMPILE_C = $(CC) -std=c11 $(HOST_FLAGS) $(CFLAGS)
COMPILE_CXX = $(CXX) -std=c++17 $(HOST_FLAGS) $(CXXFLAGS)
LINK = $(CC) $(SANITIZE_FLAGS) $(CFLAGS) -Wl,--as-needed $(LDFLAGS)
LIBS = $(PACKAGE_LIBS) $(RUN_PATHS) $(CUDA_LIBS) -fopenmp -lstdc++ -lm -ldl -lpthread $(LDLIBS)

objects = $(1:%=$(BUILD)/%.o)
GENERATED := $(patsubst %.proto,$(BUILD)/%.pb-c.c,$(wildcard proto/*.proto))
# The slowest files come first, so that parallel builds end together.
LIBRARY_SOURCES := $(call find,kernels,*.cu) $(call find,kernels engine text media weights tasks base,*.c) \
  $(call find,text,*.cc)
LIBRARY_SOURCES := $(filter-out $(if $(WITH_CUDA),kernels/no_cuda.c,kernels/cuda/%),$(LIBRARY_SOURCES))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES)) $(GENERATED:%=%.o)
CLI_OBJECTS := $(call objects,$(call find,cli,*.c))
SUPPORT_OBJECTS := $(call objects,$(call find,test/support,*.c))

PROGRAM_INPUTS := $(BUILD)/libxfrun.a $(BUILD)/settings/link
TEST_INPUTS := $(BUILD)/libsupport.a $(PROGRAM_INPUTS)
TEST_LIBS = $(call package,--libs cmocka)
link = $(call step,LINK,$@) $(LINK) $1 -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIBS)

$(BUILD)/xfrun: $(PROGRAM_INPUTS) $(CLI_OBJECTS)
	$(link)
	$(if $(WITH_CUDA),,@echo $(call quote,Built for the CPU only: $(WHY_NO_CUDA)))

SONAME := libxfrun.so.0
$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) mk/libxfrun.map $(BUILD)/settings/link $(BUILD)/settings/objects
	$(call link,-shared -Wl$(comma)-soname=$(SONAME)$(comma)--version-script=mk/libxfrun.map)

$(BUILD)/test/%: $(BUILD)/test/%.c.o $(TEST_INPUTS)
	$(link) $(TEST_LIBS)

$(BUILD)/test/%: $(BUILD)/test/%.cu.o $(TEST_INPUTS)
	$(link) $(TEST_LIBS)

$(BUILD)/time_tilings: $(BUILD)/scripts/tuning/time_tilings.cu.o $(PROGRAM_INPUTS)
	$(link)

$(BUILD)/time_layers: $(BUILD)/scripts/tuning/time_layers.c.o $(PROGRAM_INPUTS)
	$(link)

$(BUILD)/pseudo_translate: $(BUILD)/scripts/pseudo_translate.c.o $(TEST_INPUTS)
	$(link)

$(BUILD)/libxfrun.a: $(LIBRARY_OBJECTS)
$(BUILD)/libsupport.a: $(SUPPORT_OBJECTS)
$(BUILD)/libxfrun.a $(BUILD)/libsupport.a: $(BUILD)/settings/objects
	$(call step,AR,$@) rm -f $@ && $(AR) rcs $@ $(filter %.o,$^)

# Inner loops gain from -O3, unless CFLAGS ask for a build that can be debugged.
$(BUILD)/kernels/cpu/%.o $(BUILD)/base/%.o: private OWN_FLAGS = \
  $(if $(filter -O0 -O1 -Og -Os,$(CFLAGS)),,-O3)
$(BUILD)/kernels/cuda/%.o: private OWN_FLAGS = $(CUDA_INCLUDES)
# cmocka 2 deprecates assertions whose replacements cmocka 1 lacks.
$(BUILD)/test/%.o: private OWN_FLAGS = $(call package,--cflags cmocka) -Wno-deprecated-declarations
BUILD_FACTS = -DXFRUN_GPU_TARGETS='"$(CUDA_TARGETS)"' \
  -DXFRUN_SENTENCEPIECE='"$(call package,--modversion sentencepiece)"'
$(BUILD)/cli/doctor.c.o: private OWN_FLAGS = $(BUILD_FACTS)
$(BUILD)/cli/doctor.c.o: $(BUILD)/settings/cuda
$(BUILD)/cli/serve/page.c.o: cli/serve/page.html

# -MD rather than -MMD, since generated headers count as system ones, to keep them out of warnings.
$(BUILD)/%.c.o: %.c $(BUILD)/settings/host | $(GENERATED)
	$(call step,CC,$<) $(COMPILE_C) $(OWN_FLAGS) -MD -MP -c -o $@ $<

$(BUILD)/%.cc.o: %.cc $(BUILD)/settings/host
	$(call step,CXX,$<) $(COMPILE_CXX) -MD -MP -c -o $@ $<

# ptxas's account of each kernel's registers and stack is kept beside the object.
$(BUILD)/%.cu.o: %.cu $(BUILD)/settings/cuda
	$(call step,NVCC,$<) $(COMPILE_CUDA) --resource-usage -MMD -MP -c -o $@ $< 2>$(@:.o=.log); \
	  status=$$?; grep -vE '^ptxas info|bytes stack frame' $(@:.o=.log) >&2; exit $$status

$(BUILD)/proto/%.pb-c.c $(BUILD)/proto/%.pb-c.h: proto/%.proto | dependencies
	$(call step,PROTO,$<) $(PROTOC_C) -Iproto --c_out=$(@D) $<

$(BUILD)/proto/%.c.o: $(BUILD)/proto/%.c $(BUILD)/settings/host | $(GENERATED)
	$(call step,CC,$<) $(COMPILE_C) -c -o $@ $<

.PHONY: dependencies
dependencies:
	@$(DEPENDENCIES) check build
ifeq ($(CUDA)$(WITH_CUDA),1)
	@echo $(call quote,CUDA=1 cannot be honoured: $(WHY_NO_CUDA)) >&2; false
endif

$(BUILD)/settings/host: FORCE | dependencies
	$(call remember,$(COMPILE_C) $(COMPILE_CXX))
$(BUILD)/settings/cuda: FORCE | dependencies
	$(call remember,$(NVCC_VERSION) $(COMPILE_CUDA))
$(BUILD)/settings/link: FORCE | dependencies
	$(call remember,$(LINK) $(LIBS) $(CLI_OBJECTS))
$(BUILD)/settings/objects: FORCE
	$(call remember,$(LIBRARY_OBJECTS) $(SUPPORT_OBJECTS))

-include $(wildcard $(patsubst %.o,%.d,$(LIBRARY_OBJECTS) $(CLI_OBJECTS) $(SUPPORT_OBJECTS)) \
  $(BUILD)/test/*.d $(BUILD)/test/*/*.d $(BUILD)/scripts/*.d $(BUILD)/scripts/*/*.d)
