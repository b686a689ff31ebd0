// xfrun's own weight file apart from its container: a list of records, each with a checksum, and a
// closing count. docs/weight-format.md defines it.
#pragma once

#include "engine/model/model.h"

#define FORMAT_NAME "xfrun"
enum { FORMAT_VERSION = 2, MAX_RECORDS = 1 << 16 };

typedef enum { RECORD_FIELD, RECORD_ASSET, RECORD_TENSOR, RECORD_KINDS } RecordKind;

// Each kind's protobuf field name and HDF5 group.
extern const char *const RECORD_SECTIONS[RECORD_KINDS];

typedef struct {
  RecordKind kind;
  Tensor content;  // a field's value or an asset is one row of bytes, without scales
  uint32_t checksum;
} Record;

typedef struct {
  uint32_t records, checksum_sum;
} Closing;

Record record_of_bytes(RecordKind, const char *name, const void *data, size_t size);
size_t record_scale_bytes(const Record *);
size_t record_offset_bytes(const Record *);

// Whether both containers can hold a record of this name.
bool record_check_name(const char *name, Error *);

// Checks a tensor's type and shape against the sizes of what came with it.
bool record_check_sizes(const Record *, size_t data_bytes, size_t scale_bytes, size_t offset_bytes,
                        Error *);

// Computes the checksum of each record, on several threads if there is much to read.
bool records_checksum(const Record *, int count, uint32_t *checksums, Error *);

bool format_check_version(double version, Error *);

// Verifies the records, which it reorders, and adds what they hold to the model. Their data must
// live as long as the model; their names need not.
bool records_load(Model *, Record *, int count, Closing, Error *);
