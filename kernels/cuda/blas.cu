#include <cublasLt.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/blas.h"

// clang-format off
#define BLAS_FUNCTIONS(X)                                                                   \
  X(Create) X(Destroy) X(GetVersion) X(GetStatusString) X(Matmul) X(MatmulAlgoGetHeuristic) \
  X(MatmulDescCreate) X(MatmulDescDestroy) X(MatmulDescSetAttribute) X(MatrixLayoutCreate)  \
  X(MatrixLayoutDestroy) X(MatmulPreferenceCreate) X(MatmulPreferenceDestroy)               \
  X(MatmulPreferenceSetAttribute)
// clang-format on

#define AS_TEXT(x) #x
#define LIBRARY_NAME(version) "libcublasLt.so." AS_TEXT(version)

enum { WORKSPACE_BYTES = 16 << 20, REMEMBERED = 1024 };
// A reproducible product takes the algorithm for so many rows, and never splits its sum.
enum { NOMINAL_ROWS = 1024 };

struct Library {
#define DECLARE(name) decltype(&cublasLt##name) name;
  BLAS_FUNCTIONS(DECLARE)
};

// All that the choice of an algorithm depends on.
struct Problem {
  int64_t values[12];
};

struct Blas {
  Library library;
  cublasLtHandle_t handle;
  void *workspace;
  struct {
    Problem problem;
    cublasLtMatmulAlgo_t algorithm;
  } chosen[REMEMBERED];
};

static void *open_library() {
  const char *name = LIBRARY_NAME(CUBLAS_VER_MAJOR);
  const char *homes[] = {getenv("CUDA_HOME"), "/usr/local/cuda"};
  void *library = dlopen(name, RTLD_LAZY);
  for (const char *home : homes) {
    char path[4096];
    if (!library && home &&
        snprintf(path, sizeof path, "%s/lib64/%s", home, name) < int(sizeof path))
      library = dlopen(path, RTLD_LAZY);
  }
  return library;
}

static bool load(Library *library, Error *error) {
  const char *name = LIBRARY_NAME(CUBLAS_VER_MAJOR);
  void *opened = open_library();
  if (!opened)
    return FAIL(error, "%s was not found; install cuBLAS, or add its folder to LD_LIBRARY_PATH",
                name);
#define LOOK_UP(function)                                                                 \
  library->function =                                                                     \
      reinterpret_cast<decltype(library->function)>(dlsym(opened, "cublasLt" #function)); \
  if (!library->function) return FAIL(error, "%s lacks cublasLt" #function "; update cuBLAS", name);
  BLAS_FUNCTIONS(LOOK_UP)
  return true;
}

bool cuda_probe_blas(int *version, Error *error) {
  Library library;
  *version = 0;
  if (!load(&library, error)) return false;
  *version = int(library.GetVersion());
  return true;
}

bool blas_reserve(Card *card, Error *error) {
  if (!card->blas) card->blas = static_cast<Blas *>(calloc(1, sizeof(Blas)));
  if (!card->blas) return FAIL_MEMORY(error);
  if (!card->blas->workspace)
    card->blas->workspace = card_allocate(&card->base, 2 * WORKSPACE_BYTES, error);
  return card->blas->workspace != nullptr;
}

void blas_close(Card *card) {
  if (!card->blas) return;
  if (card->blas->handle) card->blas->library.Destroy(card->blas->handle);
  card_release(&card->base, card->blas->workspace);
  free(card->blas);
}

static cudaDataType blas_type(DType type) {
  return type == DTYPE_F32 ? CUDA_R_32F : type == DTYPE_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

static uint32_t alignment(const Rows &rows) {
  uintptr_t bits = uintptr_t(rows.data) | rows.stride * dtype_size(rows.type) | 256;
  return bits & -bits;
}

// One product's descriptors. The library is column-major, so it computes out^T = weight * x^T.
struct Call {
  const Library &library;
  Error *error;
  cublasLtMatmulDesc_t product = nullptr;
  cublasLtMatrixLayout_t weight = nullptr, x = nullptr, out = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;

  ~Call() {
    if (product) library.MatmulDescDestroy(product);
    for (cublasLtMatrixLayout_t layout : {weight, x, out})
      if (layout) library.MatrixLayoutDestroy(layout);
    if (preference) library.MatmulPreferenceDestroy(preference);
  }

  bool ok(cublasStatus_t status) const {
    return status == CUBLAS_STATUS_SUCCESS ||
           FAIL(error, "cuBLASLt: %s", library.GetStatusString(status));
  }

  template <class V>
  bool set(cublasLtMatmulDescAttributes_t name, V value) {
    return ok(library.MatmulDescSetAttribute(product, name, &value, sizeof value));
  }

  template <class V>
  bool prefer(cublasLtMatmulPreferenceAttributes_t name, V value) {
    return ok(library.MatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
  }

  bool lay_out(cublasLtMatrixLayout_t *layout, const Rows &rows, int count, int width) {
    return ok(library.MatrixLayoutCreate(layout, blas_type(rows.type), width, count, rows.stride));
  }

  // CUBLAS_COMPUTE_32F keeps fp32 inputs out of TF32.
  bool describe(const BlasProduct &p) {
    uint32_t epilogue =
        (p.bias ? CUBLASLT_EPILOGUE_BIAS : 0) | (p.relu ? CUBLASLT_EPILOGUE_RELU : 0);
    return ok(library.MatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F)) &&
           set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t(CUBLAS_OP_T)) &&
           (!epilogue || set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)) &&
           (!p.bias || set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias)) &&
           lay_out(&weight, p.weight, p.outputs, p.inputs) && lay_out(&x, p.x, p.rows, p.inputs) &&
           lay_out(&out, p.out, p.rows, p.outputs);
  }

  // The library's heuristic, not a timed trial, so that every run takes the same algorithm. Splits
  // of the sum must meet in fp32, in a fixed order.
  bool choose(cublasLtHandle_t handle, const BlasProduct &p, bool may_split,
              cublasLtMatmulAlgo_t *algorithm) {
    cublasLtMatmulHeuristicResult_t best;
    int count = 0;
    if (!ok(library.MatmulPreferenceCreate(&preference)) ||
        !prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t(WORKSPACE_BYTES)) ||
        !prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                uint32_t(may_split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                   : CUBLASLT_REDUCTION_SCHEME_NONE)) ||
        !prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(p.x)) ||
        !prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(p.out)) ||
        !prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(p.out)) ||
        !ok(library.MatmulAlgoGetHeuristic(handle, product, weight, x, out, out, preference, 1,
                                           &best, &count)))
      return false;
    *algorithm = best.algo;
    return count > 0 ||
           FAIL(error, "cuBLASLt has no algorithm for %d x %d x %d", p.rows, p.outputs, p.inputs);
  }
};

bool blas_multiply(Card *card, const BlasProduct &p, Error *error) {
  Blas *blas = card->blas;
  Call call = {blas->library, error};
  if (!blas->handle &&
      !(load(&blas->library, error) && call.ok(blas->library.Create(&blas->handle))))
    return false;
  bool fixed = card->base.reproducible;
  BlasProduct nominal = p;
  if (fixed) nominal.rows = NOMINAL_ROWS;
  Problem problem = {{nominal.rows, p.outputs, p.inputs, p.x.stride, p.weight.stride, p.out.stride,
                      p.x.type, p.out.type, p.bias != nullptr, p.relu, alignment(p.x),
                      alignment(p.out)}};
  uint64_t hash = 0;
  for (int64_t value : problem.values) hash = (hash + value) * 0x9e3779b97f4a7c15;
  auto &chosen = blas->chosen[(hash >> 32) % REMEMBERED];
  if (!call.describe(p)) return false;
  if (memcmp(&chosen.problem, &problem, sizeof problem) != 0) {
    Call choice = {blas->library, error};
    if (!choice.describe(nominal) ||
        !choice.choose(blas->handle, nominal, !fixed, &chosen.algorithm))
      return false;
    chosen.problem = problem;
  }
  const float zero = 0;
  return call.ok(blas->library.Matmul(
      blas->handle, call.product, &p.scale, p.weight.data, call.weight, p.x.data, call.x, &zero,
      p.out.data, call.out, p.out.data, call.out, &chosen.algorithm,
      static_cast<char *>(blas->workspace) + p.of_step * WORKSPACE_BYTES, WORKSPACE_BYTES,
      card->stream));
}
