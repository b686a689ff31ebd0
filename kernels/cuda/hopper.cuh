// Wrappers for the instructions that came with Hopper: barriers that count bytes, bulk and tensor
// copies, clusters, and warpgroup products. Callers guard their use by architecture.
#pragma once

#include <cuda.h>

#include "kernels/cuda/device.cuh"

// L2 policies, as the createpolicy instruction encodes them.
constexpr uint64_t KEEP_NORMALLY = 0x1000000000000000, EVICT_FIRST = 0x12f0000000000000;

// Ampere has it too, without the counting of bytes and the clusters.
struct Barrier {
  uint64_t state;

  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives once this thread's asynchronous copies so far have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  // Arrives at this barrier's counterpart in the cluster's block `rank`.
  __device__ __forceinline__ void arrive_at_block(bool wanted, int rank) {
    asm volatile(
        "{.reg .pred p; .reg .u32 a; setp.ne.u32 p, %2, 0; mapa.shared::cluster.u32 a, %0, %1;"
        "@p mbarrier.arrive.shared::cluster.b64 _, [a];}" ::"r"(shared_address(this)),
        "r"(rank), "r"(unsigned(wanted))
        : "memory");
  }

  // Arrives, and holds the phase open until copies have brought so many bytes.
  __device__ __forceinline__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  __device__ __forceinline__ bool passed(int phase) {
    unsigned done;
    asm volatile(
        "{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
        : "=r"(done)
        : "r"(shared_address(this)), "r"(phase)
        : "memory");
    return done;
  }

  // Each try blocks for a while in hardware. Giving up at last turns a mistake of ours into a
  // failed test rather than a hung card. A trap here would make the compiler serialise warpgroup
  // products.
  __device__ __forceinline__ void wait(int phase) {
    for (unsigned done = 0, tries = 0; !done && tries < 1 << 24; tries++) {
#if __CUDA_ARCH__ < 900
      done = passed(phase);
#else
      asm volatile(
          "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
          : "=r"(done)
          : "r"(shared_address(this)), "r"(phase)
          : "memory");
#endif
    }
  }
};

// Hardware barrier `name`, which opens when `threads` have reached it.
DEVICE void sync_named(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

#if __CUDA_ARCH__ >= 900

// Between writing shared memory, barriers included, and a bulk or tensor copy that uses it.
DEVICE void publish_to_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void copy_bulk(void *shared, const void *global, int bytes, Barrier *barrier,
                      uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
      "[%1], %2, [%3], %4;" ::"r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

DEVICE void copy_box(void *shared, const CUtensorMap *map, int column, int row, Barrier *barrier,
                     uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(map), "r"(column), "r"(row), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

// Through a map from map_dealt_rows, to the same place and barrier in both blocks of a cluster.
DEVICE void copy_dealt_box_to_pair(void *shared, const CUtensorMap *map, int column, int group,
                                   Barrier *barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster [%0], [%1, {%2, %6, %6, %6, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(map), "r"(column), "r"(group), "r"(shared_address(barrier)), "h"(uint16_t(3)), "r"(0)
      : "memory");
}

// Through a map from map_heads.
DEVICE void copy_head_box(void *shared, const CUtensorMap *map, int column, int head, int row,
                          Barrier *barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(shared)),
      "l"(map), "r"(column), "r"(head), "r"(row), "r"(shared_address(barrier))
      : "memory");
}

// Through a map from map_weight_boxes.
DEVICE void copy_weight_box(void *shared, const CUtensorMap *map, int column, int group,
                            Barrier *barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %6, %6, %6, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(map), "r"(column), "r"(group), "r"(shared_address(barrier)), "l"(policy), "r"(0)
      : "memory");
}

DEVICE void store_box(const CUtensorMap *map, int column, int row, const void *shared) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(map),
      "r"(column), "r"(row), "r"(shared_address(shared))
      : "memory");
}

DEVICE void commit_box_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until this thread's stores have read their shared memory.
DEVICE void await_box_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

DEVICE void prefetch_box(const CUtensorMap *map, int column, int row, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;" ::"l"(map),
      "r"(column), "r"(row), "l"(policy)
      : "memory");
}

DEVICE void prefetch_map(const CUtensorMap *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Once all have arrived, other blocks of the cluster may signal this one's barriers.
DEVICE void arrive_at_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}

DEVICE void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

DEVICE void meet_cluster() {
  arrive_at_cluster();
  await_cluster();
}

// Writes to the same place in the shared memory of the cluster's block `rank`, and counts the bytes
// on its barrier. A cluster barrier with its fence costs a microsecond more.
#define SEND(vector, ...)                                                                        \
  asm volatile(                                                                                  \
      "{.reg .u32 a, b; mapa.shared::cluster.u32 a, %0, %2; mapa.shared::cluster.u32 b, %1, %2;" \
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" vector                        \
      ", [b];}" ::"r"(shared_address(local)),                                                    \
      "r"(shared_address(barrier)), "r"(rank), __VA_ARGS__                                       \
      : "memory")

DEVICE void send_to_block(int rank, void *local, uint4 v, Barrier *barrier) {
  SEND(".v4.b32 [a], {%3, %4, %5, %6}", "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

DEVICE void send_to_block(int rank, void *local, uint2 v, Barrier *barrier) {
  SEND(".v2.b32 [a], {%3, %4}", "r"(v.x), "r"(v.y));
}

#undef SEND

// Atomic for each of the four.
DEVICE void add_in_memory(bool wanted, float *to, float4 v) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %5, 0;"
      "@p red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};}" ::"l"(to),
      "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "r"(unsigned(wanted))
      : "memory");
}

#endif

// Spaces out a block's early requests for weights. Asked for all at once they fill L2's queues, and
// the running kernel's loads wait behind them. Once it is this kernel's turn there is no delay.
struct Pacer {
  Barrier *turn;  // completes when the kernels ahead have ended
  unsigned interval, next = unsigned(clock());

  __device__ __forceinline__ void pause() {
    while (int(unsigned(clock()) - next) < 0 && !turn->passed(0)) __nanosleep(20);
    next += interval;
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Describes rows of 128 bytes in the 128-byte swizzle, from their shared address divided by 16.
DEVICE uint64_t tile_descriptor(unsigned sixteenths) {
  return bits_as<uint64_t>(uint2{sixteenths, 64 | 1 << 30});
}

DEVICE void warpgroup_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void warpgroup_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
DEVICE void warpgroup_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of the sums across a wait.
template <class V, int COUNT>
DEVICE void pin(V (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if constexpr (std::is_same_v<V, float>)
      asm volatile("" : "+f"(sums[i])::"memory");
    else
      asm volatile("" : "+r"(sums[i])::"memory");
  }
}

// clang-format off
#define SUMS_8 "%0,%1,%2,%3"
#define SUMS_16 SUMS_8 ",%4,%5,%6,%7"
#define SUMS_32 SUMS_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SUMS_48 SUMS_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define SUMS_64 SUMS_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define SUMS_96 SUMS_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SUMS_128 SUMS_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_256 SUMS_128 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84" \
  ",%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105" \
  ",%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define BIND_8(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define BIND_16(c, i) BIND_8(c, i), BIND_8(c, i + 4)
#define BIND_32(c, i) BIND_16(c, i), BIND_16(c, i + 8)
#define BIND_48(c, i) BIND_32(c, i), BIND_16(c, i + 16)
#define BIND_64(c, i) BIND_32(c, i), BIND_32(c, i + 16)
#define BIND_96(c, i) BIND_64(c, i), BIND_32(c, i + 32)
#define BIND_128(c, i) BIND_64(c, i), BIND_64(c, i + 32)
#define BIND_256(c, i) BIND_128(c, i), BIND_128(c, i + 64)
#define WGMMA(n, type) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" SUMS_##n "}, "

// d += a * b^T for a 64 x 16 and b n x 16, with a in shared memory or, as for mma(), in registers.
// Warp w holds rows 16w + g (d[4j], d[4j + 1]) and 16w + g + 8 at columns 8j + 2t and 8j + 2t + 1.
// The last five arguments of the macro number the operands that follow the sums.
#define DEFINE_WGMMA(n, T, type, o0, o1, o2, o3, o4)                                          \
  DEVICE void warpgroup_mma(T, float (&d)[n / 2], uint64_t a, uint64_t b) {                   \
    asm volatile(WGMMA(n, type) "%" #o0 ", %" #o1 ", 1, 1, 1, 0, 0;"                          \
                 : BIND_##n("+f", 0) : "l"(a), "l"(b));                                             \
  }                                                                                           \
  DEVICE void warpgroup_mma(T, float (&d)[n / 2], uint4 a, uint64_t b) {                      \
    asm volatile(WGMMA(n, type) "{%" #o0 ", %" #o1 ", %" #o2 ", %" #o3 "}, %" #o4 ", 1, 1, 1, 0;" \
                 : BIND_##n("+f", 0) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));             \
  }
#define DEFINE_WGMMAS(n, ...) \
  DEFINE_WGMMA(n, half, "f16", __VA_ARGS__) DEFINE_WGMMA(n, bfloat, "bf16", __VA_ARGS__)

DEFINE_WGMMAS(8, 4, 5, 6, 7, 8)
DEFINE_WGMMAS(16, 8, 9, 10, 11, 12)
DEFINE_WGMMAS(32, 16, 17, 18, 19, 20)
DEFINE_WGMMAS(48, 24, 25, 26, 27, 28)
DEFINE_WGMMAS(64, 32, 33, 34, 35, 36)
DEFINE_WGMMAS(96, 48, 49, 50, 51, 52)
DEFINE_WGMMAS(128, 64, 65, 66, 67, 68)
DEFINE_WGMMAS(256, 128, 129, 130, 131, 132)

// The same for 32 inputs of 8 bits.
#define DEFINE_BYTE_WGMMAS(n, o0, o1)                                                      \
  DEVICE void warpgroup_mma(fp8, float (&d)[n / 2], uint64_t a, uint64_t b) {              \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 {" SUMS_##n     \
                 "}, %" #o0 ", %" #o1 ", 1, 1, 1;" : BIND_##n("+f", 0) : "l"(a), "l"(b));  \
  }                                                                                        \
  DEVICE void warpgroup_mma(int8_t, int (&d)[n / 2], uint64_t a, uint64_t b) {             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.s32.s8.s8 {" SUMS_##n         \
                 "}, %" #o0 ", %" #o1 ", 1;" : BIND_##n("+r", 0) : "l"(a), "l"(b));        \
  }

DEFINE_BYTE_WGMMAS(128, 64, 65)
DEFINE_BYTE_WGMMAS(256, 128, 129)
// clang-format on

#endif
