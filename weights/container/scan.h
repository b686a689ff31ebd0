// The child process's side of catalog.h: walks an HDF5 file with libhdf5.
#pragma once

#include "weights/container/catalog.h"

typedef enum {
  SCAN_DATASET,
  // Each of the others is the last report.
  SCAN_DONE,
  SCAN_DAMAGED,
  SCAN_EXTERNAL_LINK,
  SCAN_EXTERNAL_STORAGE,
  SCAN_NOT_CONTIGUOUS,
  SCAN_LONG_PATH,
  SCAN_OUTCOMES
} ScanOutcome;

typedef struct {
  ScanOutcome outcome;
  Dataset dataset;  // without the address of its data; for a refusal, only the path
  uint64_t offset;
} ScanReport;

// Writes a ScanReport to the descriptor `out` for each dataset, and one to close.
void scan_hdf5(const char *path, int out);
