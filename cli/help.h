// Prints --help from the tables of commands and options.
#pragma once

#include "cli/options.h"

#include <stdio.h>

#define XFRUN_VERSION "0.1.0"

void help_overview(FILE *);
void help_command(FILE *, CommandId);
