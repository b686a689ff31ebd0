// The end of the wide products, from the registers of a warp's 16 rows by a panel of 128 features.
// linear.h has the algebra. A thread holds four runs of eight features, 32 apart, in each of two
// rows, 8 apart; four neighbouring lanes hold the whole of those rows.
//
// Each kernel has its own way to an fp32 output, `Floats`, which takes half a panel at a time:
// open() brings the old values if there is a residual, at() is a quad, and close() sends them off.
#pragma once

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/vocabulary.h"

enum { WARP_ROWS = 16, RUNS = 4, QUADS = 2 * RUNS, PANEL_SUMS = 2 * 4 * QUADS };
enum { HALF_PANEL = WIDE_TILE / 2, HALF_QUADS = QUADS / 2 };
static_assert(int(HALF_PANEL) == LOGIT_TILE);

template <class Input>
using Sum = std::conditional_t<std::is_same_v<Input, int8_t>, int, float>;

// The Constants of a panel, laid out so that neighbouring lanes read different banks.
struct PanelConstants {
  enum Field { SCALE, GAIN, BIAS, NEXT_GAIN };
  Pack<float, 4> fields[4][WIDE_TILE / 4];

  // Each thread of a warpgroup brings one field of one quad.
  __device__ __forceinline__ void fetch(const LinearArgs &a, int feature) {
    int own = threadIdx.x % WIDE_TILE;
    copy_16_bytes_async(&fields[own % 4][own / 4],
                        reinterpret_cast<const uint4 *>(a.constants + feature / 4) + own);
  }

  __device__ __forceinline__ Pack<float, 4> read(Field field, int q) const {
    return fields[field][q / 2 * 8 + threadIdx.x % 4 * 2 + q % 2];
  }
};

DEVICE int own_row() { return threadIdx.x / 32 * WARP_ROWS + threadIdx.x % 32 / 4; }

// A thread's share of a panel.
struct Patch {
  int first_row, feature;  // the thread's first row, and the panel's first feature
  float input_scales[2];
  float2 norms[2];  // the norm of a row's x is x * norms.y + norms.x
  float y[PANEL_SUMS];
  float2 logit_tiles[2];  // of each row; the four lanes keep one each of the tile's

  __device__ __forceinline__ float &at(int r, int q, int i) {
    return y[8 * q + i / 2 * 4 + 2 * r + i % 2];
  }

  __device__ __forceinline__ int64_t row(int r) const { return first_row + 8 * r; }

  __device__ __forceinline__ Pack<float, 8> run(int r, int index, float factor = 1) {
    Pack<float, 8> values;
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = at(r, 2 * index + i / 4, i % 4) * factor;
    return values;
  }

  // From each row's mean and 1 / deviation, starting at the thread's first.
  __device__ __forceinline__ void take_norms(const float2 *moments) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float2 own = moments[8 * r];
      norms[r] = {-own.x * own.y, own.y};
    }
  }

  // Stores pack(index) for each run of a row that lies inside the output. A feature takes `size`
  // bytes there.
  template <class PackRun>
  __device__ __forceinline__ void store_runs(const LinearArgs &a, char *start, int size, int r,
                                             PackRun pack) {
    int first = feature + threadIdx.x % 4 * 8, room = row(r) < a.rows ? a.weight.rows - first : 0;
    start += first * size;
    settle(start, room);
#pragma unroll
    for (int i = 0; i < RUNS; i++) store_if(32 * i < room, start + 32 * i * size, pack(i));
  }

  // One value for the row and some of its features, from the first of the four lanes.
  template <class V>
  __device__ __forceinline__ void store_summary(const LinearArgs &a, int r, V *to, V value) {
    store_if(threadIdx.x % 4 == 0 && row(r) < a.rows, to, value);
  }
};

// As T, or in FP8 with a scale for each row of the panel.
template <class T, bool FP8>
DEVICE void store_activations(const LinearArgs &a, const Rows &out, Patch &p) {
#pragma unroll
  for (int r = 0; r < 2; r++) {
    if (!FP8 || out.type != DTYPE_FP8) {
      p.store_runs(a, reinterpret_cast<char *>(row_of<T>(out, p.row(r))), sizeof(T), r,
                   [&](int i) { return pack_eight<T>(p.run(r, i)); });
      continue;
    }
    float largest = 0;
#pragma unroll
    for (int i = 0; i < RUNS; i++) largest = fmaxf(largest, largest_magnitude(p.run(r, i)));
    float scale = fp8_scale(lanes_max(largest, 4)), inverse = reciprocal(scale);
    p.store_summary(a, r,
                    a.new_scales.values + p.feature / SCALE_GROUP * a.new_scales.stride + p.row(r),
                    scale);
    p.store_runs(a, row_of<char>(out, p.row(r)), 1, r,
                 [&](int i) { return pack_fp8(p.run(r, i, inverse)); });
  }
}

// Leaves each output in its gate's place.
DEVICE void apply_gates(const LinearArgs &a, Patch &p) {
  float gates[PANEL_SUMS / 2];
#pragma unroll
  for (int i = 0; i < PANEL_SUMS / 2; i++) gates[i] = p.y[2 * i];
  activate_all<true>(a.activation, gates);
#pragma unroll
  for (int i = 0; i < PANEL_SUMS / 2; i++) p.y[2 * i] = gates[i] * p.y[2 * i + 1];
}

// A gate and its partner make one T, so a feature takes a byte.
template <class T>
DEVICE void store_gated(const LinearArgs &a, Patch &p) {
  apply_gates(a, p);
#pragma unroll
  for (int r = 0; r < 2; r++)
    p.store_runs(a, reinterpret_cast<char *>(row_of<T>(a.out, p.row(r))), 1, r, [&](int i) {
      Pack<float, 8> x = p.run(r, i);
      return uint2{pack_pair<T>(x[0], x[2]), pack_pair<T>(x[4], x[6])};
    });
}

// Of the 64 logits from quad `first` on. `y * 0` is NaN unless y is finite. Returns the greatest.
DEVICE float summarize_logits(Patch &p, int r, int first) {
  float best = -INFINITY, sum = 0;
#pragma unroll
  for (int i = 0; i < 16; i++) best = fmaxf(best, p.at(r, first + i / 4, i % 4));
  best = lanes_max(best, 4);
#pragma unroll
  for (int i = 0; i < 16; i++) {
    float y = p.at(r, first + i / 4, i % 4);
    sum += power_of_two(fmaf(y - best, LOG2_E, y * 0));
  }
  sum = lanes_sum(sum, 4);
  if ((p.feature / LOGIT_TILE + first / HALF_QUADS) % 4 == threadIdx.x % 4)
    p.logit_tiles[r] = {best, sum};
  return best;
}

// All of a row's together, after its last panel.
DEVICE void store_logit_tiles(const LinearArgs &a, int feature, int panels, const Patch &p) {
  int first = feature / LOGIT_TILE, own = first / 4 * 4 + threadIdx.x % 4,
      count = logit_tile_count(a.weight.rows);
#pragma unroll
  for (int r = 0; r < 2; r++)
    store_if(p.row(r) < a.rows && own >= first && own < min(first + 2 * panels, count),
             a.logit_tiles + p.row(r) * count + own, p.logit_tiles[r]);
}

template <class Floats>
DEVICE void store_floats(const LinearArgs &a, Patch &p, Floats floats) {
#pragma unroll
  for (int first = 0; first < QUADS; first += HALF_QUADS) {
    floats.template open<false>(a, p, first);
#pragma unroll
    for (int i = 0; i < 2 * HALF_QUADS; i++) {
      int r = i % 2, q = first + i / 2;
      floats.at(p, r, q) = {{p.at(r, q, 0), p.at(r, q, 1), p.at(r, q, 2), p.at(r, q, 3)}};
    }
    floats.close(a, p, first);
    if (a.logit_tiles) summarize_logits(p, 0, first), summarize_logits(p, 1, first);
  }
}

// Few tiles reach their row's floor, so they go straight from the registers.
struct SparseFloats {
  float floors[2];
};

DEVICE void store_floats(const LinearArgs &a, Patch &p, SparseFloats sparse) {
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float *to = row_of<float>(a.out, p.row(r)) + p.feature + threadIdx.x % 4 * 8;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float best = summarize_logits(p, r, half * HALF_QUADS);
      bool inside = p.row(r) < a.rows && p.feature + half * HALF_PANEL < a.weight.rows,
           wanted = inside && best >= sparse.floors[r];
#pragma unroll
      for (int q = half * HALF_QUADS; q < (half + 1) * HALF_QUADS; q++)
        store_if(wanted, to + q / 2 * 32 + q % 2 * 4,
                 float4{p.at(r, q, 0), p.at(r, q, 1), p.at(r, q, 2), p.at(r, q, 3)});
    }
  }
}

DEVICE void scale_patch(const PanelConstants &c, Patch &p) {
#pragma unroll
  for (int q = 0; q < QUADS; q++) {
    auto scale = c.read(c.SCALE, q), gain = c.read(c.GAIN, q), bias = c.read(c.BIAS, q);
#pragma unroll
    for (int j = 0; j < 8; j++) {
      int r = j / 4, i = j % 4;
      p.at(r, q, i) = fmaf(p.at(r, q, i) * scale[i], p.norms[r].y * p.input_scales[r],
                           fmaf(p.norms[r].x, gain[i], bias[i]));
    }
  }
}

// Two gated panels make one group of FP8 outputs. A run's four outputs are a word, and neighbouring
// lanes trade those so that a store fills its sectors.
DEVICE void finish_gated_group(const LinearArgs &a, const PanelConstants *c, Patch &p,
                               const float (&sums)[2 * PANEL_SUMS]) {
  float outputs[2][2 * RUNS * 4];
#pragma unroll
  for (int panel = 0; panel < 2; panel++) {
#pragma unroll
    for (int i = 0; i < PANEL_SUMS; i++) p.y[i] = sums[panel * PANEL_SUMS + i];
    scale_patch(c[panel], p);
    apply_gates(a, p);
#pragma unroll
    for (int i = 0; i < 8 * RUNS; i++)
      outputs[i % 2][panel * RUNS * 4 + i / 2] = p.at(i % 2, i / 4, i / 2 % 2 * 2);
  }
  bool odd = threadIdx.x % 2;
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float largest = 0;
#pragma unroll
    for (float output : outputs[r]) largest = max_or_nan(largest, fabsf(output));
    float scale = fp8_scale(lanes_max(fminf(largest, INFINITY), 4)), inverse = reciprocal(scale);
    p.store_summary(
        a, r, a.new_scales.values + p.feature / 2 / SCALE_GROUP * a.new_scales.stride + p.row(r),
        scale);
    char *to = row_of<char>(a.out, p.row(r)) + p.feature / 2 + odd * 16 + threadIdx.x % 4 / 2 * 8;
#pragma unroll
    for (int pair = 0; pair < RUNS; pair++) {
      Pack<float, 8> x;
#pragma unroll
      for (int i = 0; i < 8; i++) x[i] = outputs[r][8 * pair + i] * inverse;
      uint2 words = pack_fp8(x);
      unsigned taken = __shfl_xor_sync(WHOLE_WARP, odd ? words.x : words.y, 1);
      store_if(p.row(r) < a.rows, to + 32 * pair,
               odd ? uint2{taken, words.y} : uint2{words.x, taken});
    }
  }
}

template <class T, bool FP8, class Floats>
DEVICE void finish_patch(const LinearArgs &a, const PanelConstants &c, Patch &p, Floats floats) {
  scale_patch(c, p);
  if (std::is_same_v<Floats, SparseFloats>) return store_floats(a, p, floats);
  if (a.weight.base.gated) return store_gated<T>(a, p);
  if (a.activation != ACTIVATION_NONE) activate_all<true>(a.activation, p.y);
  if (a.out.type == DTYPE_F32) return store_floats(a, p, floats);
  store_activations<T, FP8>(a, a.out, p);
}

template <class T, bool FP8, class Floats>
DEVICE void finish_residual_patch(const LinearArgs &a, const PanelConstants &c, Patch &p,
                                  Floats floats) {
  float2 totals[2] = {};
#pragma unroll
  for (int q = 0; q < QUADS; q++) {
    auto scale = c.read(c.SCALE, q), gain = c.read(c.GAIN, q), bias = c.read(c.BIAS, q),
         next_gain = c.read(c.NEXT_GAIN, q);
    if (q % HALF_QUADS == 0) floats.template open<true>(a, p, q);
    Pack<float, 4> x[2] = {floats.at(p, 0, q), floats.at(p, 1, q)};
#pragma unroll
    for (int j = 0; j < 8; j++) {
      int r = j / 4, i = j % 4;
      float kept = fmaf(fmaf(x[r][i], p.norms[r].y, p.norms[r].x), gain[i], bias[i]),
            y = x[r][i] = fmaf(p.at(r, q, i) * p.input_scales[r], scale[i], kept);
      totals[r].x += y, totals[r].y += y * y;
      p.at(r, q, i) = y * next_gain[i];
    }
    floats.at(p, 0, q) = x[0], floats.at(p, 1, q) = x[1];
    if (q % HALF_QUADS == HALF_QUADS - 1) floats.close(a, p, q + 1 - HALF_QUADS);
  }
#pragma unroll
  for (int r = 0; r < 2 && a.new_moments.sums; r++)
    p.store_summary(a, r,
                    a.new_moments.sums + p.row(r) * a.new_moments.parts + p.feature / WIDE_TILE,
                    float2{lanes_sum(totals[r].x, 4), lanes_sum(totals[r].y, 4)});
  if (a.shadow.data) store_activations<T, FP8>(a, a.shadow, p);
}

template <class T, class Input, bool RESIDUAL, class Floats>
DEVICE void finish_panel(const LinearArgs &a, const PanelConstants &c, Patch &p, Floats floats) {
  constexpr bool FP8 = std::is_same_v<Input, fp8>;
  if constexpr (RESIDUAL)
    finish_residual_patch<T, FP8>(a, c, p, floats);
  else
    finish_patch<T, FP8>(a, c, p, floats);
}
