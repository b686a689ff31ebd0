// xfrun's records in each container: how to recognise, read and write them.
#pragma once

#include "weights/container/catalog.h"
#include "weights/container/wire_file.h"
#include "weights/native/record.h"

bool native_protobuf_recognise(const WireFile *);
bool native_protobuf_read(Model *, const WireFile *, Error *);

bool native_hdf5_recognise(const Catalog *);
bool native_hdf5_read(Model *, const Catalog *, Error *);

// A file being written. Records come kind by kind.
typedef struct RecordWriter {
  bool (*put)(struct RecordWriter *, const Record *, Error *);
  // Closes the file and frees the writer. With a NULL Closing it abandons the file, and returns
  // false without touching the error.
  bool (*close)(struct RecordWriter *, const Closing *, Error *);
} RecordWriter;

// Each starts the file at `path` afresh.
RecordWriter *native_protobuf_create(const char *path, bool gzip, Error *);
RecordWriter *native_hdf5_create(const char *path, Error *);
