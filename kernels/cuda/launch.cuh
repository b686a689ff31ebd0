// Launches as data. A Launcher only lists them, so that what a program would run can be checked
// without a card; issue_launches then queues them. The first failure sticks.
#pragma once

#include "kernels/cuda/blas.h"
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

enum { MAX_ARGUMENTS = 8, ARGUMENT_BYTES = 1536 };

struct Launch {
  const void *kernel;  // NULL: a library's product, whose one argument is a BlasProduct
  Grid grid;
  bool fenced;  // it must not start before the last has ended
  const char *label;
  Work work;
  // Those after the Stage, one after the other.
  int argument_count, argument_starts[MAX_ARGUMENTS + 1];
  char arguments[ARGUMENT_BYTES];

  void add_argument(const void *value, size_t bytes);
};

struct Launcher {
  const Card *card;
  Error *error;
  const char *label = "";
  bool ok = true;
  bool fenced = true;  // for the next launch
  bool backward = true;
  Launch *launches = nullptr;
  int count = 0, capacity = 0;

  Launcher(const Card *card, Error *error) : card(card), error(error) {}
  Launcher(const Launcher &) = delete;
  ~Launcher();

  // Kernels that go down many rows take turns at going up instead, so that each starts with the
  // rows that the one before has left in L2. Returns whether this one does.
  bool turn_round() { return backward = !backward; }

  template <class... Parameters>
  void launch(void (*kernel)(Stage, Parameters...), Grid grid, Work work,
              const typename std::common_type<Parameters>::type &...arguments) {
    static_assert(sizeof...(arguments) <= MAX_ARGUMENTS &&
                  (sizeof arguments + ... + 0) <= ARGUMENT_BYTES);
    if (Launch *added = add(reinterpret_cast<const void *>(kernel), grid, work))
      (added->add_argument(&arguments, sizeof arguments), ...);
  }

  void multiply(const BlasProduct &, Work);

 private:
  Launch *add(const void *kernel, Grid, Work);
};

// Queues them on the card's stream. With `stamps`, device memory for count + 1 values, each writes
// the time at which it got past its wait, and a last one the time of the end.
bool issue_launches(Card *, const Launcher &, uint64_t *stamps = nullptr);

// A named range in Nsight's timeline. It costs nothing without Nsight.
struct NsightRange {
  explicit NsightRange(const char *name);
  ~NsightRange();
};
