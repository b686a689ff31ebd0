#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/launch.cuh"

// Some packagings of the toolkit leave this header out.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
NsightRange::NsightRange(const char *name) { nvtxRangePushA(name); }
NsightRange::~NsightRange() { nvtxRangePop(); }
#else
NsightRange::NsightRange(const char *) {}
NsightRange::~NsightRange() {}
#endif

void Launch::add_argument(const void *value, size_t bytes) {
  int start = argument_starts[argument_count++];
  memcpy(arguments + start, value, bytes);
  argument_starts[argument_count] = start + bytes;
}

Launcher::~Launcher() { free(launches); }

Launch *Launcher::add(const void *kernel, Grid grid, Work work) {
  if (ok && count == capacity) {
    void *larger = realloc(launches, (2 * capacity + 64) * sizeof(Launch));
    ok = larger || FAIL_MEMORY(error);
    if (ok) launches = static_cast<Launch *>(larger), capacity = 2 * capacity + 64;
  }
  if (!ok) return nullptr;
  launches[count] = {kernel, grid, fenced, label, work};
  fenced = false;
  return &launches[count++];
}

void Launcher::multiply(const BlasProduct &product, Work work) {
  if (Launch *added = add(nullptr, {}, work)) added->add_argument(&product, sizeof product);
}

// Kernels can share a multiprocessor only if they agree on how it divides shared memory from cache.
static bool prepare(Card *card, const void *kernel, Error *error) {
  for (int i = 0; i < card->prepared_count; i++)
    if (card->prepared[i] == kernel) return true;
  cudaFuncAttributes attributes;
  if (!CUDA_OK(cudaFuncGetAttributes(&attributes, kernel), error)) return false;
  int dynamic = card->shared_limit - int(attributes.sharedSizeBytes);
  if (!CUDA_OK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic),
               error) ||
      !CUDA_OK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, 100),
               error))
    return false;
  if (card->prepared_count < MAX_KERNELS) card->prepared[card->prepared_count++] = kernel;
  return true;
}

static bool issue_kernel(Card *card, const Launch &launch, Stage stage, Error *error) {
  const Grid &grid = launch.grid;
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (card->overlaps && !launch.fenced && card->base.launch_mode != LAUNCH_PLAIN) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {unsigned(grid.cluster), 1, 1};
  }
  cudaLaunchConfig_t config = {grid.blocks,  dim3(grid.threads), size_t(grid.shared_bytes),
                               card->stream, attributes,         count};
  void *arguments[1 + MAX_ARGUMENTS] = {&stage};
  for (int i = 0; i < launch.argument_count; i++)
    arguments[1 + i] = const_cast<char *>(launch.arguments + launch.argument_starts[i]);
  return prepare(card, launch.kernel, error) &&
         CUDA_OK(cudaLaunchKernelExC(&config, launch.kernel, arguments), error);
}

static __global__ void stamp_kernel(Stage stage) {
  stage.begin();
  stage.wait();
}

static bool issue_stamp(Card *card, bool fenced, uint64_t *stamp, Error *error) {
  return !stamp ||
         issue_kernel(card, {reinterpret_cast<const void *>(stamp_kernel), {1, 32}, fenced},
                      {stamp}, error);
}

static bool issue(Card *card, const Launch &launch, uint64_t *stamp, Error *error) {
  NsightRange range(launch.label);
  if (launch.kernel) return issue_kernel(card, launch, {stamp}, error);
  BlasProduct product;
  memcpy(&product, launch.arguments, sizeof product);
  return issue_stamp(card, launch.fenced, stamp, error) && blas_multiply(card, product, error);
}

bool issue_launches(Card *card, const Launcher &list, uint64_t *stamps) {
  if (!list.ok) return false;
  for (int i = 0; i < list.count; i++)
    if (!issue(card, list.launches[i], stamps ? stamps + i : nullptr, list.error))
      return FAIL_IN(list.error, "%s", list.launches[i].label);
  return issue_stamp(card, list.fenced, stamps ? stamps + list.count : nullptr, list.error);
}
