#include "cli/help.h"

#include "cli/commands.h"

#include <string.h>

enum { HELP_COLUMN = 28, PAGE_WIDTH = 80 };

static void print_first_example(FILE *out, CommandId command) {
  const char *examples = COMMANDS[command].examples;
  fprintf(out, "  %.*s\n", (int)strcspn(examples, "\n"), examples);
}

void help_overview(FILE *out) {
  fputs("Usage: xfrun COMMAND [OPTION]...\n", out);
  fputs("Runs transformer models on a GPU or the CPU.\n\nCommands:\n", out);
  for (int i = 0; i < COMMAND_COUNT; i++)
    fprintf(out, "  %-10s %s\n", COMMANDS[i].name, COMMANDS[i].summary);
  fputs("\nExamples:\n", out);
  print_first_example(out, COMMAND_TRANSLATE);
  print_first_example(out, COMMAND_GENERATE);
  print_first_example(out, COMMAND_BENCH);
  fputs(
      "\n'xfrun COMMAND --help' lists a command's options; 'xfrun --version' the version.\n"
      "Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but some lines failed.\n",
      out);
}

// Writes the text from HELP_COLUMN on, breaking lines between words.
static void print_wrapped(FILE *out, int column, const char *text) {
  while (*text) {
    int size = (int)strcspn(text, " ");
    if (column + 1 + size > PAGE_WIDTH) {
      fputc('\n', out);
      column = 0;
    }
    column +=
        fprintf(out, "%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", size, text);
    text += size + (text[size] == ' ');
  }
  fputc('\n', out);
}

static void print_option(FILE *out, const Option *option) {
  int column = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
  column += fprintf(out, "--%s", option->name);
  if (option->value) column += fprintf(out, " %s", option->value);
  print_wrapped(out, column + 2 > HELP_COLUMN ? PAGE_WIDTH : column, option->help);
}

void help_command(FILE *out, CommandId id) {
  const Command *command = &COMMANDS[id];
  fprintf(out, "Usage: xfrun %s %s\n%s.\n\n%s", command->name, command->operands, command->summary,
          command->description);
  const char *group = "";
  for (int i = 0; i < OPTION_COUNT; i++) {
    if (!option_applies(&OPTIONS[i], id)) continue;
    if (strcmp(group, OPTIONS[i].group) != 0) fprintf(out, "\n%s:\n", OPTIONS[i].group);
    group = OPTIONS[i].group;
    print_option(out, &OPTIONS[i]);
  }
  fputs("\nExamples:\n", out);
  for (const char *line = command->examples; *line; line = strchr(line, '\n') + 1)
    fprintf(out, "  %.*s\n", (int)strcspn(line, "\n"), line);
}
