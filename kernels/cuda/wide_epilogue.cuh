// The end of the wide product, straight from the registers of a warpgroup's 64 rows by 128
// features to memory. linear.h has the algebra. A thread holds eight quads of features in each of
// two rows, eight apart; four neighbouring lanes hold the whole of those rows.
#pragma once

#include "kernels/cuda/bytes.cuh"
#include "kernels/cuda/epilogue.cuh"

enum { QUADS = 8, PANEL_SUMS = 8 * QUADS };

// A thread's features come in runs that fill 16 bytes of the output.
__host__ __device__ static int feature_run(const LinearArgs &a) {
  return a.out.type == DTYPE_F32 ? 4 : 8;
}

// The Constants of 128 features, laid out so that neighbouring lanes read different banks.
struct PanelConstants {
  Pack<float, 4> scale[WIDE_TILE / 4], gain[WIDE_TILE / 4], bias[WIDE_TILE / 4],
      next_gain[WIDE_TILE / 4];

  // Each thread of a warpgroup brings one field of one quad.
  __device__ __forceinline__ void fetch(const LinearArgs &a, int feature) {
    int own = threadIdx.x % WIDE_TILE;
    copy_16_bytes_async(reinterpret_cast<uint4 *>(this) + own % 4 * (WIDE_TILE / 4) + own / 4,
                        reinterpret_cast<const uint4 *>(a.constants + feature / 4) + own);
  }
};

// A thread's share of a panel.
struct Patch {
  int row, feature;  // its first row, and the panel's first feature
  float input_scales[2];
  float2 moments[2];
  float y[PANEL_SUMS];

  __device__ __forceinline__ float &at(int r, int quad, int i) {
    return y[8 * quad + i / 2 * 4 + 2 * r + i % 2];
  }

  __device__ __forceinline__ float4 quad(int r, int q) {
    return {at(r, q, 0), at(r, q, 1), at(r, q, 2), at(r, q, 3)};
  }

  template <class T>
  __device__ __forceinline__ uint2 pairs(int r, int q) {
    return {pack_pair<T>(at(r, q, 0), at(r, q, 1)), pack_pair<T>(at(r, q, 2), at(r, q, 3))};
  }

  __device__ __forceinline__ unsigned bytes(int r, int q, float factor) {
    return pack_fp8(at(r, q, 0) * factor, at(r, q, 1) * factor, at(r, q, 2) * factor,
                    at(r, q, 3) * factor);
  }

  __device__ __forceinline__ bool has_row(const LinearArgs &a, int r) const {
    return row + 8 * r < a.rows;
  }

  // How many features the matrix has from `offset` of the panel on; none in a missing row.
  __device__ __forceinline__ int room(const LinearArgs &a, int r, int offset) const {
    return has_row(a, r) ? a.weight.rows - feature - offset : 0;
  }

  template <class T>
  __device__ __forceinline__ T *find(const Rows &rows, int r, int offset) const {
    return row_of<T>(rows, row + 8 * r) + feature + offset;
  }
};

// Stores the scale of a row's 128 features in FP8, and returns its inverse.
DEVICE float choose_scale(const LinearArgs &a, Patch &p, int r) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 4 * QUADS; i++) largest = fmaxf(largest, fabsf(p.at(r, i / 4, i % 4)));
  float scale = fp8_scale(lanes_max(largest, 4));
  store_if(p.has_row(a, r) && threadIdx.x % 4 == 0,
           a.new_scales.values + p.feature / SCALE_GROUP * a.new_scales.stride + p.row + 8 * r,
           scale);
  return reciprocal(scale);
}

// ---- Without a residual ----

DEVICE void apply_constants(const LinearArgs &a, const PanelConstants &c, Patch &p) {
  float factors[2], shifts[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float2 moments = p.moments[r];
    factors[r] = moments.y * p.input_scales[r], shifts[r] = -moments.x * moments.y;
  }
  int t = threadIdx.x % 4, first = feature_run(a) == 4 ? t : 2 * t,
      second = feature_run(a) == 4 ? t + 4 : 2 * t + 1;
#pragma unroll
  for (int q = 0; q < QUADS; q++) {
    int index = q / 2 * 8 + (q % 2 ? second : first);
    Pack<float, 4> scale = c.scale[index], gain = c.gain[index],
                   bias = c.bias[index];
#pragma unroll
    for (int r = 0; r < 2; r++)
#pragma unroll
      for (int i = 0; i < 4; i++)
        p.at(r, q, i) =
            fmaf(p.at(r, q, i) * scale[i], factors[r], fmaf(shifts[r], gain[i], bias[i]));
  }
}

template <class T>
DEVICE void store_gated(const LinearArgs &a, Patch &p) {
  float gates[4 * QUADS];
#pragma unroll
  for (int i = 0; i < 4 * QUADS; i++) gates[i] = p.y[2 * i];
  activate_all(a.activation, gates);
#pragma unroll
  for (int i = 0; i < 4 * QUADS; i++) p.y[2 * i] = gates[i] * p.y[2 * i + 1];
  int t = threadIdx.x % 4;
#pragma unroll
  for (int r = 0; r < 2; r++) {
    T *out = row_of<T>(a.out, p.row + 8 * r) + p.feature / 2 + 4 * t;
#pragma unroll
    for (int q = 0; q < QUADS; q += 2)
      store_if(16 * q < p.room(a, r, 8 * t), out + 8 * q,
               uint2{pack_pair<T>(p.at(r, q, 0), p.at(r, q, 2)),
                     pack_pair<T>(p.at(r, q + 1, 0), p.at(r, q + 1, 2))});
  }
}

// `y * 0` is NaN unless y is finite.
DEVICE void summarize_logits(const LinearArgs &a, Patch &p, int r) {
  
  float2 *tiles = a.logit_tiles + int64_t(p.row + 8 * r) * ceil_div(a.weight.rows, 64);
#pragma unroll
  for (int part = 0; part < 2; part++) {
    float best = -INFINITY, sum = 0, poison = 0;
#pragma unroll
    for (int i = 0; i < 16; i++) best = fmaxf(best, p.at(r, 4 * part + i / 4, i % 4));
    best = lanes_max(best, 4);
#pragma unroll
    for (int i = 0; i < 16; i++) {
      float y = p.at(r, 4 * part + i / 4, i % 4);
      sum += power_of_two((y - best) * LOG2_E), poison = fmaf(y, 0, poison);
    }
    float2 summary = {best, lanes_sum(sum + poison, 4)};
    store_if(threadIdx.x % 4 == 0 && p.room(a, r, 64 * part) > 0, tiles + p.feature / 64 + part,
             summary);
  }
}

template <class T, bool FP8>
DEVICE void finish_patch(const LinearArgs &a, const PanelConstants &c, Patch &p) {
  apply_constants(a, c, p);
  if (a.weight.base.gated) return store_gated<T>(a, p);
  if (a.activation != ACTIVATION_NONE) activate_all(a.activation, p.y);
  int t = threadIdx.x % 4;
  if (a.out.type == DTYPE_F32) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
#pragma unroll
      for (int q = 0; q < QUADS; q++)
        store_if(16 * q < p.room(a, r, 4 * t), p.find<float>(a.out, r, 4 * t) + 16 * q,
                 p.quad(r, q));
      if (a.logit_tiles) summarize_logits(a, p, r);
    }
  } else if (FP8 && a.out.type == DTYPE_FP8) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float factor = choose_scale(a, p, r);
#pragma unroll
      for (int q = 0; q < QUADS; q += 2)
        store_if(16 * q < p.room(a, r, 8 * t), p.find<char>(a.out, r, 8 * t) + 16 * q,
                 uint2{p.bytes(r, q, factor), p.bytes(r, q + 1, factor)});
    }
  } else {
#pragma unroll
    for (int r = 0; r < 2; r++)
#pragma unroll
      for (int q = 0; q < QUADS; q += 2) {
        uint2 low = p.pairs<T>(r, q), high = p.pairs<T>(r, q + 1);
        store_if(16 * q < p.room(a, r, 8 * t), p.find<T>(a.out, r, 8 * t) + 16 * q,
                 uint4{low.x, low.y, high.x, high.y});
      }
  }
}

// ---- With a residual ----

// The stream's old values. Registers hold a few quads ahead of their use.
struct Residuals {
  static constexpr int AHEAD = QUADS / 2;
  uint4 values[2][AHEAD];

  // Quads from QUADS on are those of the next panel.
  __device__ __forceinline__ void load(const LinearArgs &a, const Patch &p, int r, int q, bool wanted) {
    int offset = threadIdx.x % 4 * 4;
    values[r][q % AHEAD] = {};
    load_if(wanted && 16 * q < p.room(a, r, offset), values[r][q % AHEAD],
            p.find<float>(a.out, r, offset) + 16 * q);
  }

  __device__ __forceinline__ void start(const LinearArgs &a, const Patch &p) {
#pragma unroll
    for (int i = 0; i < 2 * AHEAD; i++) load(a, p, i % 2, i / 2, true);
  }
};

// Two threads take a row.
DEVICE void prefetch_residuals(const LinearArgs &a, int first_row, int first_feature, int panels) {
  int row = first_row + threadIdx.x / 2, end = min(first_feature + panels * WIDE_TILE, a.weight.rows);
#pragma unroll 1
  for (int i = first_feature + 16 * Residuals::AHEAD + threadIdx.x % 2 * 32; row < a.rows && i < end; i += 64)
    prefetch_line(row_of<float>(a.out, row) + i);
}

// Neighbouring lanes trade quads, so that each stores two together. word(q, i) packs a part of one.
template <class Element, class Word>
DEVICE void store_shadow(const LinearArgs &a, Patch &p, int r, Word word) {
  constexpr int WORDS = sizeof(Element);
  int odd = threadIdx.x % 2, offset = (threadIdx.x & 2) * 4 + 16 * odd;
#pragma unroll
  for (int q = 0; q < QUADS; q += 2) {
    unsigned words[2 * WORDS];
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
      unsigned first = word(q, i), second = word(q + 1, i);
      unsigned traded = __shfl_xor_sync(WHOLE_WARP, odd ? first : second, 1);
      words[i] = odd ? traded : first, words[WORDS + i] = odd ? second : traded;
    }
    std::conditional_t<WORDS == 1, uint2, uint4> both;
    memcpy(&both, words, sizeof both);
    store_if(16 * q < p.room(a, r, offset), p.find<Element>(a.shadow, r, offset) + 16 * q, both);
  }
}

// With `more`, `old` then holds the first values of the next panel.
template <class T, bool FP8>
DEVICE void finish_residual_patch(const LinearArgs &a, const PanelConstants &c, Patch &p,
                                  Residuals &old, bool more) {
  int t = threadIdx.x % 4;
  float2 totals[2] = {};
#pragma unroll
  for (int q = 0; q < QUADS; q++) {
    Pack<float, 4> scale = c.scale[4 * q + t], gain = c.gain[4 * q + t],
                   bias = c.bias[4 * q + t], next_gain = c.next_gain[4 * q + t];
#pragma unroll
    for (int r = 0; r < 2; r++) {
      auto x = bits_as<Pack<float, 4>>(old.values[r][q % old.AHEAD]);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        x[i] = fmaf(p.at(r, q, i) * p.input_scales[r], scale[i],
                    fmaf((x[i] - p.moments[r].x) * p.moments[r].y, gain[i], bias[i]));
        totals[r].x += x[i], totals[r].y += x[i] * x[i];
        p.at(r, q, i) = x[i] * next_gain[i];
      }
      store_if(16 * q < p.room(a, r, 4 * t), p.find<float>(a.out, r, 4 * t) + 16 * q,
               bits_as<float4>(x));
      old.load(a, p, r, q + old.AHEAD, q + old.AHEAD < QUADS || more);
    }
  }
#pragma unroll
  for (int r = 0; r < 2; r++) {
    float2 both = {lanes_sum(totals[r].x, 4), lanes_sum(totals[r].y, 4)};
    store_if(p.has_row(a, r) && t == 0 && a.new_moments.sums,
             a.new_moments.sums + int64_t(p.row + 8 * r) * a.new_moments.parts +
                 p.feature / WIDE_TILE,
             both);
    if (FP8 && a.shadow.type == DTYPE_FP8) {
      float factor = choose_scale(a, p, r);
      store_shadow<fp8>(a, p, r, [&](int q, int) { return p.bytes(r, q, factor); });
    } else if (a.shadow.data) {
      store_shadow<T>(a, p, r, [&](int q, int i) {
        return pack_pair<T>(p.at(r, q, 2 * i), p.at(r, q, 2 * i + 1));
      });
    }
  }
}
