// The micro-kernels: up to TILE_ROWS input rows times one panel of weights, summed in registers.
// Each output is one chain of multiply-adds in input order, so its bits are the same in a tile of
// any height, on any thread.
#pragma once

enum { PANEL = PANEL_VECTORS * LANES };
_Static_assert(PANEL <= (int)MAX_PANEL && TILE_ROWS <= (int)MAX_TILE_ROWS, "scratch is too small");
_Static_assert(GROUP * sizeof(Level) == sizeof(float), "a group of levels fills a lane");
_Static_assert(PANEL_VECTORS % 2 == 0, "gates and bf16 weights pair up the vectors");

typedef struct {
  const char *in;
  size_t stride;  // bytes between input rows
  const char *weights;
  int depth;
  // Weights that will be wanted soon: each step of the loop asks for the next `ahead_step` bytes.
  const char *ahead;
  size_t ahead_step;
  const float *steps;  // int8: see Block
  const int32_t *starts;
  float *out;
  size_t out_stride;  // floats
} Tile;

// Bytes of a panel that one step of the loop consumes.
INLINE size_t step_bytes(DType type) {
  return (size_t)PANEL * (type == DTYPE_F32 ? 4 : type == DTYPE_BF16 ? 2 : INT8_STEP);
}

INLINE void fetch_ahead(const char *ahead, DType type) {
  UNROLL for (size_t i = 0; i < step_bytes(type); i += 64) __builtin_prefetch(ahead + i, 0, 2);
}

INLINE void load_floats(const char *from, DType type, Vec *weights) {
  UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
    if (type == DTYPE_F32) {
      weights[v] = load(from + v * sizeof(Vec));
    } else {
      Bits pair = (Bits)load(from + v / 2 * sizeof(Vec));
      weights[v] = (Vec)(v % 2 ? pair & 0xffff0000 : pair << 16);
    }
  }
}

INLINE void float_tile(const Tile *tile, DType type, int rows) {
  Vec sums[TILE_ROWS][PANEL_VECTORS];
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[r][v] = splat(0);
  }
  const char *in = tile->in, *from = tile->weights, *ahead = tile->ahead;
  const char *end = from + tile->depth * step_bytes(type);
#pragma GCC unroll 2
  for (; from < end; from += step_bytes(type), in += sizeof(float), ahead += tile->ahead_step) {
    Vec weights[PANEL_VECTORS];
    load_floats(from, type, weights);
    fetch_ahead(ahead, type);
    UNROLL for (int r = 0; r < rows; r++) {
      Vec value = splat(*(const float *)(in + r * tile->stride));
      UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        sums[r][v] = multiply_add(value, weights[v], sums[r][v]);
      }
    }
  }
  float *out = tile->out;
  size_t stride = tile->out_stride;
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++)
        store(out + r * stride + v * LANES, sums[r][v]);
  }
}

INLINE void add_group(Ints sums[][PANEL_VECTORS], const char *from, const char *in, size_t stride,
                      int rows) {
  Ints weights[PANEL_VECTORS];
  UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
    weights[v] = load_weights(from + v * LANES * GROUP);
  }
  UNROLL for (int r = 0; r < rows; r++) {
    Ints levels = (Ints)splat_word(in + r * stride);
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
      sums[r][v] = dot_levels(sums[r][v], weights[v], levels);
    }
  }
}

INLINE void integer_tile(const Tile *tile, int rows) {
  Ints sums[TILE_ROWS][PANEL_VECTORS];
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[r][v] = (Ints){0} + tile->starts[r];
  }
  const char *in = tile->in, *from = tile->weights, *ahead = tile->ahead;
  const char *end = from + (size_t)tile->depth * PANEL;
  for (; from < end; from += step_bytes(DTYPE_I8), in += INT8_STEP * sizeof(Level)) {
    fetch_ahead(ahead, DTYPE_I8);
    ahead += tile->ahead_step;
    UNROLL for (size_t i = 0; i < INT8_STEP; i += GROUP) {
      add_group(sums, from + i * PANEL, in + i * sizeof(Level), tile->stride, rows);
    }
  }
  float *out = tile->out;
  size_t stride = tile->out_stride;
  UNROLL for (int r = 0; r < rows; r++) {
    Vec step = splat(tile->steps[r]);
    UNROLL for (size_t v = 0; v < PANEL_VECTORS; v++) {
      store(out + r * stride + v * LANES, __builtin_convertvector(sums[r][v], Vec) * step);
    }
  }
}

INLINE void tile_of_height(const Tile *tile, DType type, int rows) {
  if (rows > TILE_ROWS) return;
  if (type == DTYPE_I8)
    integer_tile(tile, rows);
  else
    float_tile(tile, type, rows);
}

// Each height is compiled apart, so that its sums stay in registers.
INLINE void tile_of_type(const Tile *tile, DType type, int rows) {
  switch (rows) {
  case 1: tile_of_height(tile, type, 1); break;
  case 2: tile_of_height(tile, type, 2); break;
  case 3: tile_of_height(tile, type, 3); break;
  case 4: tile_of_height(tile, type, 4); break;
  case 5: tile_of_height(tile, type, 5); break;
  case 6: tile_of_height(tile, type, 6); break;
  case 7: tile_of_height(tile, type, 7); break;
  default: tile_of_height(tile, type, 8); break;
  }
}

static TARGET __attribute__((noinline)) void multiply_tile(const Tile *tile, DType type, int rows) {
  if (type == DTYPE_F32)
    tile_of_type(tile, DTYPE_F32, rows);
  else if (type == DTYPE_BF16)
    tile_of_type(tile, DTYPE_BF16, rows);
  else
    tile_of_type(tile, DTYPE_I8, rows);
}
