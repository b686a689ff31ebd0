// What is different where the lines name recordings or pictures.
#pragma once

#include "cli/lines/pipeline.h"

// Lets the input's checksum cover the files' sizes and times, and refuses to write over one of
// them. The context is the Work.
bool media_survey_line(const void *context, SourceLine, uint32_t *checksum, Error *);
// Finds the line's key and path, and counts its file for the window's size.
bool media_add_line(Pipeline *, Window *, Line *, SourceLine, Error *);
void media_size_windows(Pipeline *, bool on_cpu);
// Makes a window's tasks, which is where files are decoded.
void media_prepare_window(Pipeline *, Window *);

// Counts what a task has heard since the last call, which is on its engine's thread.
void media_count_progress(Pipeline *, Line *);
void media_show_progress(const Pipeline *, double seconds);
// Only JSON Lines have a place for them.
void media_report_warnings(const Work *, const Line *);
