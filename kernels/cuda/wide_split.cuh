// Where the last round of a wide product has too few tiles for the card, several pairs of blocks
// split each tile's inputs. Those with the first share finish the tile, and add the others' sums in
// the order of their shares. They come last in the grid, so no block waits for one that has yet to
// start behind it.
#pragma once

#include "kernels/cuda/wide_ring.cuh"

// What one warp hands over. `ready` is zero between two kernels.
struct Handover {
  float4 sums[2 * PANEL_SUMS / 4][32];
  alignas(128) unsigned ready;
};

// The share that finishes a tile takes so many more steps, while the others hand over.
enum { HEAD_START = 4 };
enum { WIDE_WARPS = WIDE_TILE / WARP_ROWS };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

DEVICE Handover *handover_of(const LinearArgs &a, int block) {
  return static_cast<Handover *>(a.handovers) + block * WIDE_WARPS + threadIdx.x / 32;
}

DEVICE void hand_over(const LinearArgs &a, int panels, const float (&sums)[2 * PANEL_SUMS]) {
  Handover *own = handover_of(a, blockIdx.x);
#pragma unroll
  for (int i = 0; i < 2 * PANEL_SUMS; i += 4)
    store_if(i < PANEL_SUMS || panels == 2, &own->sums[i / 4][threadIdx.x % 32],
             float4{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
  __syncwarp();
  asm volatile("{.reg .pred p; setp.eq.u32 p, %1, 0; @p st.release.gpu.global.u32 [%0], 1;}" ::"l"(
                   &own->ready),
               "r"(threadIdx.x % 32)
               : "memory");
}

template <int FIRST>
DEVICE void add_panel(const Handover *other, float (&sums)[2 * PANEL_SUMS]) {
  uint4 parts[PANEL_SUMS / 4];
#pragma unroll
  for (int i = 0; i < PANEL_SUMS / 4; i++)
    parts[i] = load_16_bytes(&other->sums[FIRST / 4 + i][threadIdx.x % 32]);
#pragma unroll
  for (int i = 0; i < PANEL_SUMS; i++)
    sums[FIRST + i] += bits_as<Pack<float, 4>>(parts[i / 4])[i % 4];
}

DEVICE bool is_ready(const Handover *other) {
  unsigned ready;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(ready) : "l"(&other->ready) : "memory");
  return __all_sync(WHOLE_WARP, ready);
}

// Giving up at last turns a mistake of ours into a failed test rather than a hung card.
DEVICE void take_over(const LinearArgs &a, const Layout &layout, int panels,
                      float (&sums)[2 * PANEL_SUMS]) {
  int apart = 2 * layout.rest.value;
#pragma unroll 1
  for (int block = blockIdx.x - apart; block >= 0; block -= apart) {
    Handover *other = handover_of(a, block);
    for (int tries = 0; !is_ready(other) && tries < 1 << 24;) tries++;
    store_if(threadIdx.x % 32 == 0, &other->ready, 0u);
    add_panel<0>(other, sums);
    if (panels == 2) add_panel<PANEL_SUMS>(other, sums);
  }
}

// The votes show the compiler that a warp does not diverge. It would otherwise move the tile's
// place out of the uniform registers, and there are no others to spare.
DEVICE void join_shares(const LinearArgs &a, const Layout &layout, const Tile &tile,
                        float (&sums)[2 * PANEL_SUMS], float (&scales)[2]) {
  if (__all_sync(WHOLE_WARP, tile.row + own_row() >= a.rows)) return;
#pragma unroll
  for (int i = 0; i < 2 * PANEL_SUMS; i++) sums[i] *= scales[i / 2 % 2];
  scales[0] = scales[1] = 1;
  if (tile.first_step)
    hand_over(a, tile.panels, sums);
  else
    take_over(a, layout, tile.panels, sums);
}

#endif
