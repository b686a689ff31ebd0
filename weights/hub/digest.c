// SHA-1 and SHA-256 after FIPS 180-4. They are here because libcurl may sit on any TLS library,
// and two short functions cost less than depending on one.
#include "weights/hub/digest.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK = 64 };

typedef struct {
  void (*mix)(uint32_t *state, const uint8_t *block);
  int words;
  uint32_t state[8];
  uint8_t pending[BLOCK];
  uint64_t size;
} Hash;

static uint32_t rotate(uint32_t x, int right) { return x >> right | x << (32 - right); }

static void read_words(const uint8_t *block, uint32_t *words) {
  for (int i = 0; i < 16; i++, block += 4)
    words[i] = (uint32_t)block[0] << 24 | block[1] << 16 | block[2] << 8 | block[3];
}

static void mix_sha1(uint32_t *state, const uint8_t *block) {
  uint32_t w[80], a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
  read_words(block, w);
  for (int i = 16; i < 80; i++) w[i] = rotate(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 31);
  for (int i = 0; i < 80; i++) {
    uint32_t f = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                 : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                 : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                          : (b ^ c ^ d) + 0xca62c1d6;
    uint32_t next = rotate(a, 27) + f + e + w[i];
    e = d, d = c, c = rotate(b, 2), b = a, a = next;
  }
  state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

static void mix_sha256(uint32_t *state, const uint8_t *block) {
  static const uint32_t K[64] = {
      0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4,
      0xab1c5ed5, 0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe,
      0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f,
      0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
      0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc,
      0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b,
      0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116,
      0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
      0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
      0xc67178f2};
  uint32_t w[64], a = state[0], b = state[1], c = state[2], d = state[3];
  uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
  read_words(block, w);
  for (int i = 16; i < 64; i++) {
    uint32_t x = w[i - 15], y = w[i - 2];
    w[i] = w[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[i - 7] +
           (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
  }
  for (int i = 0; i < 64; i++) {
    uint32_t first =
        h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + K[i] + w[i];
    uint32_t second =
        (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  state[0] += a, state[1] += b, state[2] += c, state[3] += d;
  state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

static void add(Hash *hash, const void *data, size_t size) {
  for (const uint8_t *next = data; size > 0;) {
    size_t held = hash->size % BLOCK, taken = size < BLOCK - held ? size : BLOCK - held;
    memcpy(hash->pending + held, next, taken);
    if (held + taken == BLOCK) hash->mix(hash->state, hash->pending);
    hash->size += taken, next += taken, size -= taken;
  }
}

static void finish(Hash *hash, char *hex) {
  uint64_t bits = hash->size * 8;
  add(hash, "\x80", 1);
  while (hash->size % BLOCK != BLOCK - 8) add(hash, "", 1);
  for (int shift = 56; shift >= 0; shift -= 8) add(hash, &(uint8_t){bits >> shift}, 1);
  for (int i = 0; i < hash->words; i++) snprintf(hex + 8 * i, 9, "%08x", hash->state[i]);
}

void digest_sha256(const void *data, size_t size, char hex[SHA256_DIGITS + 1]) {
  Hash hash = {.mix = mix_sha256,
               .words = 8,
               .state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                         0x1f83d9ab, 0x5be0cd19}};
  add(&hash, data, size);
  finish(&hash, hex);
}

void digest_git_blob(const void *data, size_t size, char hex[SHA1_DIGITS + 1]) {
  Hash hash = {.mix = mix_sha1,
               .words = 5,
               .state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
  char header[32];
  add(&hash, header, snprintf(header, sizeof header, "blob %zu", size) + 1);
  add(&hash, data, size);
  finish(&hash, hex);
}
