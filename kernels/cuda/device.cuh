// What kernels share: the wait for the kernel before, number types, reductions, and one wrapper
// for each instruction that needs inline assembly.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <initializer_list>
#include <type_traits>

#include "kernels/ops.h"

#define DEVICE static __device__ __forceinline__

constexpr unsigned WHOLE_WARP = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;
using bfloat = __nv_bfloat16;
using fp8 = __nv_fp8_e4m3;

// Every kernel's first argument. A kernel may start long before the ones ahead of it have ended.
// Until wait() it may read only what no kernel of this run writes (weights, tables, old cache
// cells) and may write nothing in global memory. Every block must wait, or the order would break.
struct Stage {
  uint64_t *stamp;  // when profiling: gets the time at which the wait ends

  __device__ __forceinline__ void begin() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

  __device__ __forceinline__ void wait() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (stamp && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
      uint64_t time;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
      *stamp = time;
    }
  }
};

// Has a value computed by now. The compiler would put that off until its use, after the wait, where
// every instruction adds about 3 ns to the step.
template <class V>
DEVICE void settle(V &value) {
  if constexpr (sizeof value == 8)
    asm volatile("" : "+l"(value));
  else if constexpr (std::is_same_v<V, float>)
    asm volatile("" : "+f"(value));
  else
    asm volatile("" : "+r"(value));
}

template <class V, class... Rest>
DEVICE void settle(V &value, Rest &...rest) {
  settle(value);
  settle(rest...);
}

// Division by a number that the host knows, for dividends under 2^32 / divisor.
struct Divisor {
  int value;
  uint64_t inverse;

  explicit Divisor(int divisor = 1) : value(divisor), inverse((1ull << 32) / divisor + 1) {}
  __device__ __forceinline__ int quotient(unsigned dividend) const {
    return dividend * inverse >> 32;
  }
  __device__ __forceinline__ int remainder(unsigned dividend) const {
    return dividend - quotient(dividend) * value;
  }
};

// ---- Numbers ----

template <class T>
DEVICE T *row_of(const Rows &rows, int64_t row) {
  return static_cast<T *>(rows.data) + row * rows.stride;
}

DEVICE float load_any(const void *data, DType type, int64_t i) {
  switch (type) {
  case DTYPE_F32: return static_cast<const float *>(data)[i];
  case DTYPE_F16: return static_cast<const half *>(data)[i];
  case DTYPE_BF16: return static_cast<const bfloat *>(data)[i];
  case DTYPE_I8: return static_cast<const int8_t *>(data)[i];
  default: return float(static_cast<const __nv_fp8_e4m3 *>(data)[i]);
  }
}

DEVICE void store_any(void *data, DType type, int64_t i, float value) {
  switch (type) {
  case DTYPE_F32: static_cast<float *>(data)[i] = value; break;
  case DTYPE_F16: static_cast<half *>(data)[i] = value; break;
  case DTYPE_BF16: static_cast<bfloat *>(data)[i] = value; break;
  case DTYPE_I8: static_cast<int8_t *>(data)[i] = int8_t(__float2int_rn(value)); break;
  default: static_cast<__nv_fp8_e4m3 *>(data)[i] = __nv_fp8_e4m3(value);
  }
}

template <class To, class From>
DEVICE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
DEVICE unsigned pack_pair(float low, float high) {
  if constexpr (std::is_same_v<T, half>) return bits_as<unsigned>(__floats2half2_rn(low, high));
  return bits_as<unsigned>(__floats2bfloat162_rn(low, high));
}

template <class T>
DEVICE float2 unpack_pair(unsigned pair) {
  if constexpr (std::is_same_v<T, half>) return __half22float2(bits_as<half2>(pair));
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// These three are one instruction each, since they take no care of subnormal numbers.
DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float inverse_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <int COUNT>
DEVICE float polynomial(float x, const float (&terms)[COUNT]) {
  float value = terms[0];
#pragma unroll
  for (int i = 1; i < COUNT; i++) value = fmaf(value, x, terms[i]);
  return value;
}

// max(x, 0) - |x| P(-|x|), with log2 of the normal distribution's tail P fitted by a polynomial.
// That is within 1.4e-8 of the erf form, in under half of erff's instructions. The BRIEF one is
// within 6e-7, which is far below the error of a product of 16-bit inputs.
template <bool BRIEF>
DEVICE float gelu(float x) {
  float exponent = BRIEF ? polynomial(fabsf(x), {-4.95733111e-4f, 7.25310482e-3f, -5.22813573e-2f,
                                                 -0.459459871f, -1.15104699f, -1})
                         : polynomial(fabsf(x), {-2.15589898e-6f, 3.14565223e-5f, -1.49770131e-4f,
                                                 -2.21195733e-4f, 7.16730999e-3f, -5.25623672e-2f,
                                                 -0.459189028f, -1.15110695f, -1});
  return fmaf(-fabsf(x), power_of_two(exponent), fmaxf(x, 0));
}

// A NaN stays one, so that the check on the logits sees it. The choice is made once for all the
// values.
template <bool BRIEF = false, int COUNT>
DEVICE void activate_all(Activation activation, float (&values)[COUNT]) {
  if (activation <= ACTIVATION_RELU) {
    float least = activation == ACTIVATION_RELU ? 0 : -INFINITY;
#pragma unroll
    for (float &x : values) x = max_or_nan(x, least);
    return;
  }
  if (activation == ACTIVATION_GELU) {
#pragma unroll
    for (float &x : values) x = gelu<BRIEF>(x);
    return;
  }
  // The others are all made of a sigmoid: x s(x), x s(a x + b x^3), and 2 s(2x) - 1.
  bool tanh = activation == ACTIVATION_TANH, silu = activation == ACTIVATION_SILU;
  float linear = tanh ? 2 : silu ? 1 : 1.59576912f, cubic = tanh || silu ? 0 : 0.07135481f;
#pragma unroll
  for (float &x : values) {
    float sigmoid = __fdividef(1, 1 + __expf(-x * (linear + cubic * x * x)));
    x = tanh ? 2 * sigmoid - 1 : x * sigmoid;
  }
}

// V neighbouring values, which one instruction can load.
template <class T, int V>
struct alignas(V * sizeof(T) < 16 ? V * sizeof(T) : 16) Pack {
  T values[V];

  __device__ __forceinline__ T &operator[](int i) { return values[i]; }

  __device__ __forceinline__ void operator+=(Pack other) {
#pragma unroll
    for (int i = 0; i < V; i++) values[i] += other[i];
  }

  __device__ __forceinline__ void operator*=(T factor) {
#pragma unroll
    for (T &value : values) value *= factor;
  }
};

template <int V, class T>
DEVICE Pack<float, V> load_pack(const T *from) {
  Pack<T, V> raw = *reinterpret_cast<const Pack<T, V> *>(from);
  Pack<float, V> pack;
#pragma unroll
  for (int i = 0; i < V; i++) pack[i] = float(raw[i]);
  return pack;
}

template <int V, class T>
DEVICE void store_pack(T *to, Pack<float, V> pack) {
  Pack<T, V> raw;
#pragma unroll
  for (int i = 0; i < V; i++) raw[i] = T(pack[i]);
  *reinterpret_cast<Pack<T, V> *>(to) = raw;
}

template <class T>
DEVICE Pack<float, 8> unpack_eight(uint4 bits) {
  float2 a = unpack_pair<T>(bits.x), b = unpack_pair<T>(bits.y), c = unpack_pair<T>(bits.z),
         d = unpack_pair<T>(bits.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <class T>
DEVICE uint4 pack_eight(Pack<float, 8> x) {
  return {pack_pair<T>(x[0], x[1]), pack_pair<T>(x[2], x[3]), pack_pair<T>(x[4], x[5]),
          pack_pair<T>(x[6], x[7])};
}

// Whether rows of this width can be read as packs.
static inline bool in_packs(int size, int width, std::initializer_list<Rows> buffers) {
  for (const Rows &rows : buffers)
    if (rows.data && (uintptr_t(rows.data) % 16 || rows.stride % size)) return false;
  return width % size == 0;
}

DEVICE void operator+=(float4 &a, float4 b) { a.x += b.x, a.y += b.y, a.z += b.z, a.w += b.w; }

// ---- Reductions, in a fixed order ----

// Over aligned groups of `lanes` lanes, a power of two.
DEVICE float lanes_sum(float value, int lanes = 32) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2)
    if (step < lanes) value += __shfl_xor_sync(WHOLE_WARP, value, step);
  return value;
}

DEVICE float lanes_max(float value, int lanes = 32) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2)
    if (step < lanes) value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, step));
  return value;
}

// Every thread of the block gives its warp's value, and gets that of the warp with its lane number.
template <class V>
DEVICE V across_warps(V value, V neutral) {
  __shared__ V of_warp[32];
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return threadIdx.x % 32 < blockDim.x / 32 ? of_warp[threadIdx.x % 32] : neutral;
}

DEVICE float block_sum(float value) { return lanes_sum(across_warps(lanes_sum(value), 0.0f)); }
DEVICE float block_max(float value) { return lanes_max(across_warps(lanes_max(value), -INFINITY)); }

// ---- Memory ----

DEVICE unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Reads through L2, and stays on its side of Stage::wait, which ld.global.nc does not.
DEVICE uint4 load_16_bytes(const void *pointer) {
  uint4 v;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(pointer)
               : "memory");
  return v;
}

// For a load of what should leave L2 first. Only Hopper's encoding of that policy is known.
#if __CUDA_ARCH__ >= 900
#define STREAMING(rest) ".L2::cache_hint" rest ", 0x12f0000000000000"
#else
#define STREAMING(rest) rest
#endif

// For what no kernel of this run writes, since L1 is not kept up to date.
DEVICE uint4 stream_through_l1(const void *pointer) {
  uint4 v;
  asm volatile("ld.global.ca" STREAMING(".v4.u32 {%0, %1, %2, %3}, [%4]") ";"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(pointer));
  return v;
}

// Leaves `v` alone unless `wanted`. With a branch instead, the compiler loads into other registers
// and waits to copy them, so that one load follows another.
template <bool STREAMED = false>
DEVICE void load_if(bool wanted, uint4 &v, const void *pointer) {
#define LOAD(rest)                                                              \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cg" rest ";}" \
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)                     \
               : "l"(pointer), "r"(unsigned(wanted))                            \
               : "memory")
  if constexpr (STREAMED)
    LOAD(STREAMING(".v4.u32 {%0, %1, %2, %3}, [%4]"));
  else
    LOAD(".v4.u32 {%0, %1, %2, %3}, [%4]");
#undef LOAD
}

DEVICE void load_if(bool wanted, uint2 &v, const void *pointer) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p ld.global.cg.v2.u32 {%0, %1}, [%2];}"
               : "+r"(v.x), "+r"(v.y)
               : "l"(pointer), "r"(unsigned(wanted))
               : "memory");
}

template <class V>
DEVICE void store_if(bool valid, void *to, V value) {
  if (valid) __stcg(static_cast<V *>(to), value);
}

DEVICE void prefetch_line(const void *pointer) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer));
}

// Reads the first `bytes`, and writes zeros for the rest.
DEVICE void copy_16_bytes_async(void *shared, const void *global, int bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(bytes)
               : "memory");
}

DEVICE void commit_async_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
DEVICE void await_committed_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void await_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// ---- Tensor cores ----

// c += a * b for a 16 x 16 and b 16 x 8. With g = lane / 4 and t = lane % 4, a lane holds: in a,
// row g (a0, a2) and g + 8 (a1, a3); in b, column g; in both, k = 2t, 2t + 1 (a0, a1, b0) and those
// plus 8; in c, rows g (c0, c1) and g + 8 at columns 2t and 2t + 1.
template <class T>
DEVICE void mma(float (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
                unsigned b1) {
#define MMA(type)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, half>)
    MMA("f16");
  else
    MMA("bf16");
#undef MMA
}

// The same for a 16 x 32 and b 32 x 8 in 8 bits, where a lane holds k = 4t to 4t + 3, and those
// plus 16.
DEVICE void mma_bytes(int (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// The instruction came with Ada and CUDA 12.4.
#define BUILDS_FP8_MMA (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204)

DEVICE void mma_bytes(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
#if BUILDS_FP8_MMA && __CUDA_ARCH__ >= 890
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  __trap();
#endif
}

// Four 8 x 8 matrices; lane i gives the address of row i % 8 of matrix i / 8.
template <bool TRANSPOSE>
DEVICE uint4 load_matrices(const void *row) {
  uint4 v;
#define LOAD(suffix)                                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)                                 \
               : "r"(shared_address(row))                                                   \
               : "memory")
  if constexpr (TRANSPOSE)
    LOAD(".trans");
  else
    LOAD("");
#undef LOAD
  return v;
}
