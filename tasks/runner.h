// An engine as the library holds it: it turns tasks into requests, and their ends back into tasks.
#pragma once

#include "engine/engine.h"
#include "tasks/task.h"

struct xfrun_engine {
  xfrun_model *held;
  xfrun_model *draft;  // or NULL
  Engine *engine;
  bool on_card;
  Error no_card;  // why `auto` took the CPU

  int tasks;                 // submitted, and not yet reported as done
  Task *ended, **ended_end;  // to be reported by the next step
  Call *later, **later_end;  // second tries, which are gathered while the engine is busy
  int later_age;             // in steps
  xfrun_event *events;
  size_t event_count, event_room;
  int most_running;
  xfrun_value status[32];

  Job *last_job;  // of xfrun_run
  Task *last_task;
};

// `text` is cpu, cuda or cuda:N.
bool device_parse(Slice text, EngineOptions *);
// All but the device.
EngineOptions device_options(const Wishes *);
