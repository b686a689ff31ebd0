// Single weight files: xfrun's own and LightSeq's, as protobuf (plain or gzipped) or HDF5.
#pragma once

#include "engine/model/model.h"

// Fills a model fresh from model_create with the file at `path`, whose kind is recognised by
// content. A file of any other kind gets a message that says what it seems to be. Messages begin
// with the path. The caller runs model_check afterwards.
bool weight_file_read(Model *, const char *path, Error *);
