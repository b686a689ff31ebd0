// The one way to launch a kernel. The first failure sticks, and later launches do nothing.
#pragma once

#include "kernels/cuda/card.h"
#include "kernels/cuda/device.cuh"

// What a launch is called in a profile, and the least that it must move and compute.
struct Work {
  const char *kernel;
  double bytes, operations;
};

struct Grid {
  dim3 blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;  // blocks along x
};

// When profiling: each launch, and when it got past its wait.
struct Trace {
  struct Entry {
    const char *label;
    Work work;
  } * entries;
  uint64_t *stamps;
  int count, capacity;
};

// A named range in Nsight's timeline. It costs nothing without Nsight.
struct NsightRange {
  explicit NsightRange(const char *name);
  ~NsightRange();
};

struct Launcher {
  Card *card;
  Error *error;
  Trace *trace = nullptr;
  const char *label = "";
  bool ok = true;
  bool fenced = true;  // the next kernel must not start before the last has ended

  bool backward = true;

  // Kernels that go down many rows take turns at going up instead, so that each starts with the
  // rows that the one before has left in L2. Returns whether this one does.
  bool turn_round() { return backward = !backward; }

  template <class... Parameters>
  void launch(void (*kernel)(Stage, Parameters...), Grid grid, Work work,
              const typename std::common_type<Parameters>::type &...arguments) {
    Stage stage = next_stage(work);
    const void *pointers[] = {&stage, &arguments...};
    launch_untyped(reinterpret_cast<const void *>(kernel), grid, const_cast<void **>(pointers));
  }

  // Marks the time in a profile, ahead of a library's kernel or at the end.
  void stamp(Work work);

 private:
  Stage next_stage(Work work);
  void launch_untyped(const void *kernel, Grid grid, void **arguments);
};
