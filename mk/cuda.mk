# Finds the CUDA toolkit and chooses the GPU targets. Leaves WITH_CUDA set if kernels are built.
CUDA ?= auto

ifneq ($(CUDA),0)
ifeq ($(origin NVCC),undefined)
NVCC := $(shell for nvcc in $(if $(CUDA_HOME),$(call quote,$(CUDA_HOME)/bin/nvcc)) nvcc \
  /usr/local/cuda/bin/nvcc; do command -v "$$nvcc" && break; done)
endif
NVCC_VERSION := $(shell $(call quote,$(NVCC)) --version 2>/dev/null | \
  sed -n 's/.*release \([0-9.]*\),.*/\1/p')
# Compute capabilities of the cards present, as 80 or 90.
CARDS := $(sort $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
  sed -n 's/^\([0-9]*\)\.\([0-9]\)$$/\1\2/p'))
CROSS := $(filter-out $(shell uname -m)-%,$(shell $(CC) -dumpmachine 2>/dev/null))
endif

GET_CUDA = install CUDA 12 or later from https://developer.nvidia.com/cuda-downloads \
  (Ubuntu 24.04: sudo apt-get install nvidia-cuda-toolkit), or point CUDA_HOME at it
ifeq ($(CUDA),0)
WHY_NO_CUDA := CUDA=0
else ifeq ($(NVCC_VERSION),)
WHY_NO_CUDA := $(if $(CARDS),there is an NVIDIA card but no nvcc,nvcc was not found); $(GET_CUDA)
else ifneq ($(filter 9.% 10.% 11.%,$(NVCC_VERSION)),)
WHY_NO_CUDA := nvcc $(NVCC_VERSION) is too old; $(GET_CUDA)
else ifeq ($(CUDA)$(if $(CROSS),-cross),auto-cross)
WHY_NO_CUDA := this is a cross-build; CUDA=1 insists
else
WITH_CUDA := 1
endif

ifdef WITH_CUDA
# nvcc knows where its headers and libraries are, whichever way the toolkit was packaged.
nvcc_setting = $(shell $(call quote,$(NVCC)) --dryrun -E -x cu /dev/null 2>&1 | \
  sed -n 's/"-L[^"]*stubs"//g; s/^.. $1=//p')
CUDA_INCLUDES := $(subst "-I,-isystem ",$(call nvcc_setting,INCLUDES))
CUDA_FOLDERS := $(call nvcc_setting,LIBRARIES)
# The run path lets dlopen find this toolkit's cuBLASLt.
CUDA_LIBS := $(CUDA_FOLDERS) $(subst "-L,"-Wl$(comma)-rpath$(comma),$(CUDA_FOLDERS)) \
  -lcudart_static -lrt

KNOWN_ARCHS := $(shell $(call quote,$(NVCC)) --list-gpu-code)
ifeq ($(CUDA_ARCH),)
USABLE_CARDS := $(filter-out 3% 5% 6% 7%,$(CARDS))
ARCHS := $(foreach card,$(USABLE_CARDS),$(if $(filter sm_$(card),$(KNOWN_ARCHS)),$(card),compute_90))
ARCHS := $(or $(ARCHS),90a compute_80)
else ifeq ($(CUDA_ARCH),all)
ARCHS := 80 89 90a compute_90 $(patsubst sm_%,%,$(filter sm_100 sm_120,$(KNOWN_ARCHS)))
else
ARCHS := $(patsubst sm_%,%,$(subst .,,$(subst $(comma), ,$(CUDA_ARCH))))
endif
# compute_N stands for PTX, which the driver compiles for that card or any later one.
ARCHS := $(sort $(patsubst 90,90a,$(ARCHS)))
# The kernels for 90a use st.async, which came with CUDA 12.1.
ifeq ($(NVCC_VERSION),12.0)
ARCHS := $(patsubst 90a,90,$(ARCHS))
endif
gencode = -gencode=arch=compute_$(1:compute_%=%),code=$(if $(filter compute_%,$1),$1,sm_$1)
CUDA_TARGETS := $(foreach arch,$(ARCHS),$(if $(filter compute_%,$(arch)),,sm_)$(arch))

COMPILE_CUDA = $(call quote,$(NVCC)) -std=c++17 -O3 -I. $(foreach a,$(ARCHS),$(call gencode,$a)) \
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-fPIC $(if $(WERROR),-Werror=all-warnings -Xcompiler=-Werror) $(NVCCFLAGS)
endif
