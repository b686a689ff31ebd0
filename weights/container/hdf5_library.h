// What reading and writing share in their use of libhdf5.
#pragma once

#include "weights/container/array.h"

#include <hdf5.h>

// Starts the library with its printing, plug-ins and exit handler off, and returns a new file
// access list. It takes no locks, which many cluster file systems lack.
hid_t hdf5_start(void);

// A new type for such elements; for ELEMENT_TEXT `width` is the length of the string. Negative if
// there is none.
hid_t hdf5_type(ElementKind, size_t width);
