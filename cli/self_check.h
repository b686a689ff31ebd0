// A quick test of a device: a tiny model translates on it, and plain CPU code scores the result.
#pragma once

#include "engine/engine.h"

bool self_check(const EngineOptions *device, Error *);
