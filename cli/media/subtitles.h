// A transcript as subtitles.
#pragma once

#include "include/xfrun.h"

#include <stdio.h>

// SRT, or WebVTT. A cue is one of the result's words if it has those, and else a segment.
void subtitles_print(const xfrun_value *result, bool web, FILE *);
