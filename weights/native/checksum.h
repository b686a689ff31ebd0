// zlib's CRC-32, at the speed of memory where the processor allows.
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t checksum_of(const void *data, size_t size);
