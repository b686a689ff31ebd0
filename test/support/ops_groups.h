// A rig's matrices whose weights have a scale for each group of columns.
#pragma once

#include "test/support/ops_rig.h"

// Fills a matrix that has its shape, its part count and room for its values, in a form of the
// rig's weight type that is drawn from those that suit its inputs. Returns false if none does.
bool rig_draw_groups(Rig *, RigMatrix *);
