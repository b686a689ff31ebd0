// LightSeq's weight files, in either container. docs/lightseq.md says what is read and how.
#pragma once

#include "weights/container/catalog.h"
#include "weights/container/wire_file.h"

// Whether the file looks like LightSeq's, whatever its schema; it may be only the file's start.
bool lightseq_protobuf_recognise(const WireFile *);
bool lightseq_protobuf_read(Model *, const WireFile *, Error *);

bool lightseq_hdf5_recognise(const Catalog *);
bool lightseq_hdf5_read(Model *, const Catalog *, Error *);
