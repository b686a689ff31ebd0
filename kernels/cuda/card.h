// The CUDA back end's state, and the host functions that its files share.
#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/bricks.h"

enum { STAGING_CHUNKS = 16, MAX_TIMINGS = 64, MAX_KERNELS = 256 };

// Small puts wait in pinned memory until one kernel scatters them all.
struct Staging {
  struct Chunk *chunks;
  cudaEvent_t drained[STAGING_CHUNKS];
  int current, count;
  size_t bytes;
};

struct Timing {
  cudaEvent_t start, stop;
  double *total;
};

struct Card {
  Backend base;
  int index, processors, shared_limit, capability;  // capability 90 is 9.0
  bool overlaps;  // programmatic dependent launch and bulk copies: 9.0 and later
  bool hopper;    // warpgroup products: exactly 9.0, with code built for it
  // Without those, whether products of many rows take the 8-bit instructions of single warps.
  bool mma_int8, mma_fp8;
  cudaStream_t stream, side_stream;
  cudaEvent_t crossing;  // orders one stream after the other
  bool has_side_work;
  Staging staging;
  void *upload;       // device memory through which weights arrive
  int *weight_fault;  // shared memory, set by the kernel that packs them
  void *allocations;  // a search tree of sizes by address
  struct Blas *blas;
  void *encode_tensor_map;  // the driver's function

  cudaEvent_t marks[MAX_MARKS];
  uint64_t mark_count;
  Timing timings[MAX_TIMINGS];
  uint64_t timings_started, timings_read;
  const void *prepared[MAX_KERNELS];  // kernels whose attributes have been set
  int prepared_count;
};

// Zero-padded, and row-major unless it is in bricks. A gated matrix alternates rows of its two
// halves, so that a gate and its partner end up in one thread. Experts follow one another, each
// with its padding.
struct DeviceMatrix {
  Matrix base;
  DType type;
  int rows;    // outputs, twice if gated; a multiple of MATRIX_ROW_PADDING are allocated
  int stride;  // a multiple of 64
  void *data;
  float *scales;  // for each row, with an 8-bit type that is not in bricks
  Bricks bricks;
};

enum { MATRIX_ROW_PADDING = 128, UPLOAD_BYTES = 8 << 20 };

static inline Card *card_of(Backend *backend) { return reinterpret_cast<Card *>(backend); }
static inline const DeviceMatrix &device_matrix(const Matrix *matrix) {
  return *reinterpret_cast<const DeviceMatrix *>(matrix);
}

// Of one expert, without padding.
static inline double matrix_bytes(const DeviceMatrix &w) {
  return double(w.rows) * w.base.inputs *
         (w.bricks.bytes ? double(w.bricks.bytes) / (BRICK_ROWS * BRICK_INPUTS)
                         : dtype_size(w.type));
}

bool cuda_succeeded(cudaError_t, const char *call, Error *);
#define CUDA_OK(call, error) cuda_succeeded(call, #call, error)

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// memory.cu
bool memory_open(Card *, Error *);
void memory_close(Card *);
void *card_allocate(Backend *, size_t bytes, Error *);
void card_release(Backend *, void *memory);
void *card_allocate_shared(Backend *, size_t bytes, Error *);
void card_release_shared(Backend *, void *memory);
size_t card_free_memory(Backend *);
bool card_put(Backend *, void *to, const void *from, size_t bytes, Error *);
bool card_get(Backend *, void *to, const void *from, size_t bytes, Error *);
bool card_copy(Backend *, void *to, size_t stride, const void *from, size_t bytes, size_t rows,
               Error *);
// Makes the card current on this thread and queues the waiting puts. Work on the stream starts so.
bool card_flush(Card *, Error *);

// matrix.cu
Matrix *card_pack(Backend *, const MatrixSource *, Error *);
void card_release_matrix(Backend *, Matrix *);

// plan.cu and run.cu
Plan *card_compile(Backend *, const Op *ops, int count, Extent capacity, Error *);
void card_release_plan(Backend *, Plan *);
bool card_launch_plan(Card *, Plan *, Extent, Error *);

// rates.cu
bool card_measure_rates(Backend *, Rates *, Error *);
