// The table of commands, from which main, help, the man page and completion all work.
#pragma once

#include "cli/options.h"
#include "cli/report.h"

typedef struct {
  const char *name;
  const char *operands;     // what follows the name in the usage line
  const char *summary;      // one line, without a full stop
  const char *description;  // lines of at most 80 columns, each ended by a newline
  const char *examples;     // whole command lines, each ended by a newline
  bool takes_arguments;
  ExitStatus (*run)(const Options *);
} Command;

extern const Command COMMANDS[COMMAND_COUNT];  // indexed by CommandId

ExitStatus command_input(const Options *);  // lines, or a document
ExitStatus command_lines(const Options *);  // every command that reads lines
ExitStatus command_chat(const Options *);
ExitStatus command_serve(const Options *);
ExitStatus command_transcribe(const Options *);
ExitStatus command_bench(const Options *);
ExitStatus command_convert(const Options *);
ExitStatus command_inspect(const Options *);
ExitStatus command_doctor(const Options *);
