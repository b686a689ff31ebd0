#include "weights/native/checksum.h"

#include <zlib.h>

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 4, BLOCK = LANES * sizeof(__m128i) };

// zlib's tables manage some 3.5 GB/s on x86, which would be most of the time to load a model.
// A CRC is a remainder, so a block can be replaced by its product with x^512 modulo the polynomial,
// added to the next block. That shrinks any number of blocks to one, which zlib finishes.
__attribute__((target("pclmul"))) static uLong fold(const __m128i *data, size_t blocks) {
  // x^480 and x^544 modulo the polynomial, for each half of a lane, in the CRC's reversed bit
  // order.
  const __m128i powers = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  __m128i sums[LANES];
  for (int lane = 0; lane < LANES; lane++) sums[lane] = _mm_loadu_si128(data++);
  sums[0] ^= _mm_cvtsi32_si128(-1);  // the CRC's initial state, which zlib must then leave out
  for (size_t block = 1; block < blocks; block++) {
#pragma GCC unroll 4
    for (int lane = 0; lane < LANES; lane++)
      sums[lane] = _mm_clmulepi64_si128(sums[lane], powers, 0x00) ^
                   _mm_clmulepi64_si128(sums[lane], powers, 0x11) ^ _mm_loadu_si128(data++);
  }
  return crc32_z(UINT32_MAX, (const Bytef *)sums, BLOCK);
}
#endif

uint32_t checksum_of(const void *data, size_t size) {
#ifdef __x86_64__
  if (size >= BLOCK && __builtin_cpu_supports("pclmul")) {
    const Bytef *tail = (const Bytef *)data + size / BLOCK * BLOCK;
    return (uint32_t)crc32_z(fold(data, size / BLOCK), tail, size % BLOCK);
  }
#endif
  return (uint32_t)crc32_z(0, data, size);
}
