// A device, as a table of functions. Calls queue work in order and may return before it is done.
// One thread at a time uses a back end; several back ends can run side by side.
#pragma once

#include "base/error.h"
#include "kernels/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct Backend Backend;
typedef struct Plan Plan;  // a compiled program

// The parts, of any type and equal columns, are stacked by rows. A gated matrix has two parts.
typedef struct {
  const Tensor *const *parts;
  int count;
  bool gated;
  DType quantize;  // DTYPE_NONE for the back end's type; 8-bit parts of this type stay exact
  int experts;  // unless 0, so many matrices of one shape, each from count / experts parts in turn
} MatrixSource;

typedef struct {
  double bytes_per_second, operations_per_second;
} Rates;

// All launches of one kernel for ops of one label.
typedef struct {
  char name[64];
  int64_t launches;
  double seconds, bytes, operations;
} KernelTime;

typedef struct {
  void (*destroy)(Backend *);

  // Zeroed device memory, aligned to 256 bytes. Running out, or past `limit`, is FAULT_MEMORY.
  void *(*allocate)(Backend *, size_t bytes, Error *);
  void (*release)(Backend *, void *memory);
  // Zeroed host memory that ops can write and `get` can fill.
  void *(*allocate_shared)(Backend *, size_t bytes, Error *);
  void (*release_shared)(Backend *, void *memory);
  size_t (*free_memory)(Backend *);

  // `from` may be reused at once. Many small puts between two runs cost about as much as one; they
  // land in no set order, so they must not overlap.
  bool (*put)(Backend *, void *to, const void *from, size_t bytes, Error *);
  // `to` is shared memory, and holds the bytes once a later mark has been waited for.
  bool (*get)(Backend *, void *to, const void *from, size_t bytes, Error *);

  // Within the device: `rows` rows of `bytes`, side by side at `from`, to rows `stride` bytes
  // apart.
  bool (*copy)(Backend *, void *to, size_t stride, const void *from, size_t bytes, size_t rows,
               Error *);

  Matrix *(*pack)(Backend *, const MatrixSource *, Error *);
  void (*release_matrix)(Backend *, Matrix *);

  // Copies the ops and takes all the scratch memory that runs up to `capacity` need. The biases and
  // norms of products must already hold their values.
  Plan *(*compile)(Backend *, const Op *ops, int count, Extent capacity, Error *);
  void (*release_plan)(Backend *, Plan *);
  // The least count, no smaller than the one given, that a run's rows (packed) or sequences may
  // have. Callers pad their tables up to it, so that a few captured launches serve every size.
  int (*round_count)(int count);
  bool (*run)(Backend *, Plan *, Extent, Error *);

  // A mark stands for all work queued before it. Only the latest MAX_MARKS can be waited for.
  bool (*mark)(Backend *, uint64_t *mark, Error *);
  bool (*wait)(Backend *, uint64_t mark, Error *);

  bool (*measure_rates)(Backend *, Rates *, Error *);

  // Optional. Queues a run after the work so far but beside the work that follows, which must
  // leave its memory alone until `rejoin`. A step never runs aside.
  bool (*run_aside)(Backend *, Plan *, Extent, Error *);
  bool (*rejoin)(Backend *, Error *);
} BackendCalls;

enum { MAX_MARKS = 64, MAX_KERNEL_TIMES = 96 };

typedef enum {
  LAUNCH_CAPTURED,    // overlapped launches replayed from a graph: the way to run
  LAUNCH_OVERLAPPED,  // the next two exist so that tests can compare all three bit for bit
  LAUNCH_PLAIN,
} LaunchMode;

typedef struct {
  int count;
  KernelTime kernels[MAX_KERNEL_TIMES];
} Profile;

// The rows beyond which a run is no faster.
typedef struct {
  int step_rows, pass_rows;
  int score_rows;  // logits are the largest buffer by far, so a pass scores so many at a time
  int free_rows;   // a step with so many more takes twice as long as one that only reads weights
  int row_tile;    // a large step costs as much as the next multiple of so many rows; or 0
} Limits;

struct Backend {
  const BackendCalls *calls;
  char name[128];
  DType type;     // of activations, the cache and unquantised matrices
  int run_ahead;  // decode steps worth queueing before the host looks at results; 0: synchronous
  Limits limits;
  size_t used, peak, limit;  // bytes of device memory, matrices and scratch included; 0: no limit
  bool reproducible;
  LaunchMode launch_mode;
  // While not NULL, a back end that runs ahead adds each run's seconds on the device to it, by the
  // time that a later mark has been waited for.
  double *timer;
  Profile *profile;  // while not NULL, runs time each kernel and add to it
};

typedef struct {
  int index;    // of the card
  DType type;   // fp32, fp16 or bf16; the CPU has fp32 only
  int threads;  // CPU; 0: as many as this process may use
  // For tests. CPU: the instruction set to use ("generic", "avx2", "avx512", "neon").
  // CUDA: "portable" keeps to what every supported card has. NULL: the best there is.
  const char *instructions;
  // A row's bits must not depend on the other rows of a run, nor on their number. On the CPU they
  // never do.
  bool reproducible;
} BackendOptions;

Backend *cpu_backend_create(const BackendOptions *, Error *);
Backend *cuda_backend_create(const BackendOptions *, Error *);

typedef struct {
  char name[128];
  int major, minor;  // compute capability
  size_t memory;
} CardInfo;

typedef struct {
  int runtime_version, driver_version;  // 13000 is 13.0; 0: built without CUDA, or no driver
  int card_count;
  CardInfo cards[16];
} CudaInfo;

// Fills in what it can. Fails, with the cause and the fix, unless there is a usable card.
bool cuda_probe(CudaInfo *, Error *);
// Starts a card, which is slow, so that a thread can do it while another reads the model.
void cuda_warm_up(int index);
// Opens cuBLASLt and gives its version, such as 130002.
bool cuda_probe_blas(int *version, Error *);

// Counts `bytes` more against the limit, or fails with FAULT_MEMORY. For back ends' own use.
bool backend_charge(Backend *, size_t bytes, Error *);
// Adds one launch to the entry of that name.
void profile_add(Profile *, const char *name, double seconds, double bytes, double operations);

#ifdef __cplusplus
}
#endif
