// Makes the CPU back end behave like a card: steps are queued ahead, counts are padded, and passes
// run aside. One back end at a time can be made so.
#pragma once

#include "kernels/backend.h"

// A card that is `late` does all work as late as backend.h allows: nothing before it is waited
// for, and small puts in reverse. Any other does it at once, so results are there too early.
void imitate_card(Backend *, bool late);
// Frees what the last one had still to do.
void forget_card(void);
