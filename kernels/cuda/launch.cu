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

Stage Launcher::next_stage(Work work) {
  if (!trace || trace->count == trace->capacity) return {nullptr};
  trace->entries[trace->count] = {label, work};
  return {&trace->stamps[trace->count++]};
}

void Launcher::launch_untyped(const void *kernel, Grid grid, void **arguments) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (card->overlaps && !fenced && card->base.launch_mode != LAUNCH_PLAIN) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {unsigned(grid.cluster), 1, 1};
  }
  cudaLaunchConfig_t config = {grid.blocks,  dim3(grid.threads), size_t(grid.shared_bytes),
                               card->stream, attributes,         count};
  fenced = false;
  if (!ok) return;
  ok = prepare(card, kernel, error) &&
       CUDA_OK(cudaLaunchKernelExC(&config, kernel, arguments), error);
  if (!ok) error_prepend(error, "%s", label);
}

static __global__ void stamp_kernel(Stage stage) {
  stage.begin();
  stage.wait();
}

void Launcher::stamp(Work work) {
  if (trace) launch(stamp_kernel, {1, 32}, work);
}
