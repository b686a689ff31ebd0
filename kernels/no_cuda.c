// Stands in for kernels/cuda/ in a build without the CUDA toolkit.
#include "kernels/backend.h"

static bool absent(Error *error) {
  return FAIL(error, "this xfrun was built without CUDA; install CUDA 12 or later and run make");
}

bool cuda_probe(CudaInfo *info, Error *error) {
  *info = (CudaInfo){0};
  return absent(error);
}

void cuda_warm_up(int index) { (void)index; }

bool cuda_probe_blas(int *version, Error *error) {
  *version = 0;
  return absent(error);
}

Backend *cuda_backend_create(const BackendOptions *options, Error *error) {
  (void)options;
  absent(error);
  return NULL;
}
