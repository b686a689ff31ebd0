// Finding and opening a card, and the back end's table of calls.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <utility>

#include "kernels/cuda/blas.h"
#include "kernels/cuda/device.cuh"

enum { LEAST_CAPABILITY = 80, STEPS_AHEAD = 2 };

static const char *remedy(cudaError_t status) {
  switch (status) {
  case cudaErrorUnsupportedPtxVersion:
    return "; the driver is too old to compile this build's code for this card: update the driver, "
           "or build xfrun on this machine";
  case cudaErrorJitCompilerNotFound:
  case cudaErrorJitCompilationDisabled:
  case cudaErrorInvalidPtx:
  case cudaErrorNoKernelImageForDevice:
    return "; this build has no ready code for this card: build xfrun on this machine";
  default: return "";
  }
}

bool cuda_succeeded(cudaError_t status, const char *call, Error *error) {
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation)
    error_format(error, FAULT_MEMORY, "out of device memory");
  else
    error_format(error, FAULT_FAILED, "CUDA: %s (in %.*s)%s", cudaGetErrorString(status),
                 int(strcspn(call, "(")), call, remedy(status));
  return false;
}

static bool explain_no_card(cudaError_t status, const CudaInfo *info, Error *error) {
  if (info->driver_version == 0)
    return FAIL(error, "no NVIDIA driver was found; install one, or use `device=cpu`");
  if (status == cudaErrorInsufficientDriver)
    return FAIL(error,
                "the NVIDIA driver supports CUDA %d.%d, but xfrun was built with CUDA %d; update "
                "the driver, or build with an older toolkit",
                info->driver_version / 1000, info->driver_version % 1000 / 10,
                CUDART_VERSION / 1000);
  if (status == cudaSuccess || status == cudaErrorNoDevice)
    return FAIL(error, "no CUDA card is visible; check CUDA_VISIBLE_DEVICES, or use `device=cpu`");
  return FAIL(error, "CUDA cannot start: %s; use `device=cpu`", cudaGetErrorString(status));
}

static bool check_supported(const CardInfo *card, Error *error) {
  return card->major * 10 + card->minor >= LEAST_CAPABILITY ||
         FAIL(error,
              "%s has compute capability %d.%d, and xfrun needs 8.0 or later; use `device=cpu`",
              card->name, card->major, card->minor);
}

bool cuda_probe(CudaInfo *info, Error *error) {
  *info = {};
  info->runtime_version = CUDART_VERSION;
  if (cudaDriverGetVersion(&info->driver_version) != cudaSuccess) info->driver_version = 0;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return explain_no_card(status, info, error);
  bool usable = false;
  for (int i = 0; i < count && i < int(sizeof info->cards / sizeof *info->cards); i++) {
    cudaDeviceProp properties;
    if (!CUDA_OK(cudaGetDeviceProperties(&properties, i), error)) return false;
    CardInfo *card = &info->cards[info->card_count++];
    snprintf(card->name, sizeof card->name, "%.127s", properties.name);
    card->major = properties.major;
    card->minor = properties.minor;
    card->memory = properties.totalGlobalMem;
    usable |= check_supported(card, error);
  }
  return usable;
}

void cuda_warm_up(int index) {
  if (cudaSetDevice(index) != cudaSuccess) cudaGetLastError();
}

// Tells which code the driver chose: a build for older cards also runs on newer ones, without
// their instructions.
static __global__ void architecture_kernel(int *architecture) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  *architecture = -1;
#elif defined __CUDA_ARCH__
  *architecture = __CUDA_ARCH__;
#endif
}

static bool choose_instructions(Card *card, const char *instructions, Error *error) {
  if (instructions && strcmp(instructions, "portable") != 0)
    return FAIL_USAGE(error, "unknown instruction set %s", instructions);
  architecture_kernel<<<1, 1, 0, card->stream>>>(card->weight_fault);
  if (!cuda_succeeded(cudaGetLastError(), "the first launch", error) ||
      !CUDA_OK(cudaStreamSynchronize(card->stream), error))
    return FAIL_IN(error, "%s (compute capability %d.%d)", card->base.name, card->capability / 10,
                   card->capability % 10);
  int architecture = *card->weight_fault;
  *card->weight_fault = 0;
  // On capability 9 to 11, cuBLASLt has larger instructions than a warp's. An H100 runs its 16-bit
  // products as fast as a warp's 8-bit ones.
  card->mma_int8 = instructions || card->capability < 90 || card->capability >= 120;
  card->mma_fp8 = card->mma_int8 && BUILDS_FP8_MMA && (architecture < 0 || architecture >= 890);
  if (instructions) return true;
  card->overlaps = architecture < 0 || architecture >= 900;
  // The runtime has already loaded the driver. Linking to it would tie the binary to machines
  // that have one.
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  card->encode_tensor_map = driver ? dlsym(driver, "cuTensorMapEncodeTiled") : nullptr;
  card->hopper = architecture < 0 && card->encode_tensor_map;
  if (card->hopper) card->base.limits.row_tile = 256;  // the wide product's tiles come in pairs
  return true;
}

static bool open_card(Card *card, const BackendOptions *options, Error *error) {
  if (!CUDA_OK(cudaSetDevice(card->index), error) ||
      !CUDA_OK(
          cudaDeviceGetAttribute(&card->processors, cudaDevAttrMultiProcessorCount, card->index),
          error) ||
      !CUDA_OK(cudaDeviceGetAttribute(&card->shared_limit, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                      card->index),
               error) ||
      !CUDA_OK(cudaStreamCreateWithFlags(&card->stream, cudaStreamNonBlocking), error) ||
      !CUDA_OK(cudaStreamCreateWithFlags(&card->side_stream, cudaStreamNonBlocking), error) ||
      !CUDA_OK(cudaEventCreateWithFlags(&card->crossing, cudaEventDisableTiming), error))
    return false;
  for (cudaEvent_t &event : card->marks)
    if (!CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), error)) return false;
  for (Timing &timing : card->timings)
    if (!CUDA_OK(cudaEventCreate(&timing.start), error) ||
        !CUDA_OK(cudaEventCreate(&timing.stop), error))
      return false;
  return memory_open(card, error) && choose_instructions(card, options->instructions, error);
}

static void destroy(Backend *backend) {
  Card *card = card_of(backend);
  cudaSetDevice(card->index);
  if (card->stream) cudaStreamSynchronize(card->stream);
  blas_close(card);
  memory_close(card);
  for (cudaEvent_t event : card->marks)
    if (event) cudaEventDestroy(event);
  for (Timing &timing : card->timings) {
    if (timing.start) cudaEventDestroy(timing.start);
    if (timing.stop) cudaEventDestroy(timing.stop);
  }
  if (card->crossing) cudaEventDestroy(card->crossing);
  for (cudaStream_t stream : {card->stream, card->side_stream})
    if (stream) cudaStreamDestroy(stream);
  free(card);
}

// Eight sizes to an octave waste at most an eighth of the rows.
static int round_count(int count) {
  int unit = 1;
  while (count > 16 * unit) unit *= 2;
  return round_up(count, unit);
}

// Adds up the timed runs that have ended, waiting for them only while more than `keep` are left.
static bool read_timings(Card *card, uint64_t keep, Error *error) {
  for (; card->timings_read < card->timings_started; card->timings_read++) {
    Timing &timing = card->timings[card->timings_read % MAX_TIMINGS];
    bool must = card->timings_started - card->timings_read > keep;
    if (!must && cudaEventQuery(timing.stop) == cudaErrorNotReady) break;
    float milliseconds;
    if (!CUDA_OK(cudaEventSynchronize(timing.stop), error) ||
        !CUDA_OK(cudaEventElapsedTime(&milliseconds, timing.start, timing.stop), error))
      return false;
    *timing.total += milliseconds * 1e-3;
  }
  return true;
}

static bool run(Backend *backend, Plan *plan, Extent extent, Error *error) {
  Card *card = card_of(backend);
  if (!card_flush(card, error)) return false;
  if (!backend->timer) return card_launch_plan(card, plan, extent, error);
  Timing &timing = card->timings[card->timings_started % MAX_TIMINGS];
  if (!read_timings(card, MAX_TIMINGS - 1, error) ||
      !CUDA_OK(cudaEventRecord(timing.start, card->stream), error) ||
      !card_launch_plan(card, plan, extent, error) ||
      !CUDA_OK(cudaEventRecord(timing.stop, card->stream), error))
    return false;
  timing.total = backend->timer;
  card->timings_started++;
  return true;
}

static bool order_after(Card *card, cudaStream_t later, cudaStream_t earlier, Error *error) {
  return CUDA_OK(cudaEventRecord(card->crossing, earlier), error) &&
         CUDA_OK(cudaStreamWaitEvent(later, card->crossing, 0), error);
}

// Timed runs take turns, so that their times add up.
static bool run_aside(Backend *backend, Plan *plan, Extent extent, Error *error) {
  Card *card = card_of(backend);
  if (backend->timer || backend->profile) return run(backend, plan, extent, error);
  if (!card_flush(card, error) || !order_after(card, card->side_stream, card->stream, error))
    return false;
  card->has_side_work = true;
  std::swap(card->stream, card->side_stream);
  bool ok = card_launch_plan(card, plan, extent, error);
  std::swap(card->stream, card->side_stream);
  return ok;
}

static bool rejoin(Backend *backend, Error *error) {
  Card *card = card_of(backend);
  return !std::exchange(card->has_side_work, false) ||
         order_after(card, card->stream, card->side_stream, error);
}

static bool mark(Backend *backend, uint64_t *mark, Error *error) {
  Card *card = card_of(backend);
  *mark = card->mark_count++;
  return card_flush(card, error) &&
         CUDA_OK(cudaEventRecord(card->marks[*mark % MAX_MARKS], card->stream), error);
}

// An overwritten mark stands for later work too, so waiting for it is only slower.
static bool wait(Backend *backend, uint64_t mark, Error *error) {
  Card *card = card_of(backend);
  return CUDA_OK(cudaEventSynchronize(card->marks[mark % MAX_MARKS]), error) &&
         read_timings(card, MAX_TIMINGS, error);
}

static const BackendCalls CALLS = {destroy,
                                   card_allocate,
                                   card_release,
                                   card_allocate_shared,
                                   card_release_shared,
                                   card_free_memory,
                                   card_put,
                                   card_get,
                                   card_copy,
                                   card_pack,
                                   card_release_matrix,
                                   card_compile,
                                   card_release_plan,
                                   round_count,
                                   run,
                                   mark,
                                   wait,
                                   card_measure_rates,
                                   run_aside,
                                   rejoin};

Backend *cuda_backend_create(const BackendOptions *options, Error *error) {
  CudaInfo info;
  if (!cuda_probe(&info, error)) return nullptr;
  if (options->index < 0 || options->index >= info.card_count) {
    (void)FAIL(error, "there is no card cuda:%d; this machine has %d", options->index,
               info.card_count);
    return nullptr;
  }
  const CardInfo *found = &info.cards[options->index];
  if (!check_supported(found, error)) return nullptr;
  Card *card = static_cast<Card *>(calloc(1, sizeof *card));
  if (!card) {
    (void)FAIL_MEMORY(error);
    return nullptr;
  }
  card->base.calls = &CALLS;
  card->base.type = options->type;
  card->base.reproducible = options->reproducible;
  card->base.run_ahead = STEPS_AHEAD;
  card->base.limits = {8192, 16384, 2048, 256};
  snprintf(card->base.name, sizeof card->base.name, "%s", found->name);
  card->index = options->index;
  card->capability = found->major * 10 + found->minor;
  if (open_card(card, options, error)) return &card->base;
  destroy(&card->base);
  return nullptr;
}
