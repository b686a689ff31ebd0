// Prints --help from the tables of commands and options.
#pragma once

#include "cli/options.h"

#include <stdio.h>

void help_overview(FILE *);
void help_command(FILE *, CommandId);
