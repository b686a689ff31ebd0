// Writes the man page or the bash completion script, from the tables of commands and options.
// Usage: manual man|bash
#include "cli/commands.h"
#include "cli/help.h"

#include <string.h>

static void put_roff(const char *text) {
  for (bool line_start = true; *text; line_start = *text++ == '\n') {
    if (line_start && (*text == '.' || *text == '\'')) fputs("\\&", stdout);
    if (*text == '-' || *text == '\\') putchar('\\');
    putchar(*text == '\\' ? 'e' : *text);
  }
}

// Lists the commands that take the option, unless all do.
static void put_takers(const Option *option) {
  if (option->commands == (1U << COMMAND_COUNT) - 1) return;
  const char *separator = ".br\nFor: ";
  for (int i = 0; i < COMMAND_COUNT; i++) {
    if (!option_applies(option, i)) continue;
    printf("%s%s", separator, COMMANDS[i].name);
    separator = ", ";
  }
  puts(".");
}

static void put_man_option(const Option *option) {
  puts(".TP");
  if (option->letter) printf("\\fB\\-%c\\fR, ", option->letter);
  fputs("\\fB\\-\\-", stdout);
  put_roff(option->name);
  fputs("\\fR \\fI", stdout);
  put_roff(option->value ? option->value : "");
  puts("\\fR");
  put_roff(option->help);
  puts(".");
  put_takers(option);
}

static void put_man_command(const Command *command) {
  printf(".SS \"%s ", command->name);
  put_roff(command->operands);
  puts("\"");
  put_roff(command->summary);
  puts(".");
  put_roff(command->description);
  puts(".PP\n.RS 2\n.EX");
  put_roff(command->examples);
  puts(".EE\n.RE");
}

static void put_man_page(void) {
  puts(".TH XFRUN 1 \"\" \"xfrun " XFRUN_VERSION
       "\" \"User Commands\"\n"
       ".SH NAME\nxfrun \\- run transformer models on a GPU or the CPU\n"
       ".SH SYNOPSIS\n.B xfrun\n\\fICOMMAND\\fR [\\fIOPTION\\fR]...\n.br\n"
       ".B xfrun\n\\fB\\-\\-help\\fR | \\fB\\-\\-version\\fR\n.SH COMMANDS");
  for (int i = 0; i < COMMAND_COUNT; i++) put_man_command(&COMMANDS[i]);
  puts(".SH OPTIONS");
  for (int i = 0; i < OPTION_COUNT; i++) {
    if (i == 0 || strcmp(OPTIONS[i].group, OPTIONS[i - 1].group) != 0)
      printf(".SS %s\n", OPTIONS[i].group);
    put_man_option(&OPTIONS[i]);
  }
  puts(
      ".SH \"EXIT STATUS\"\n0 done, 1 failed, 2 wrong usage, 3 done but some lines failed.\n"
      ".SH ENVIRONMENT\n"
      ".TP\n.BR HF_HOME \", \" HF_HUB_CACHE\nWhere downloaded models are kept.\n"
      ".TP\n.B HF_TOKEN\nThe access token for private and gated models.\n"
      ".TP\n.B HF_ENDPOINT\nA mirror of the hub.\n"
      ".TP\n.B HF_HUB_OFFLINE\nWith 1, only the cache is used.\n"
      ".SH \"SEE ALSO\"\nThe manual's pages are installed in \\fIshare/doc/xfrun\\fR.");
}

static void put_value_case(const char *command, const Option *option) {
  printf("  %s:--%s", command, option->name);
  if (option->letter) printf(" | %s:-%c", command, option->letter);
  fputs(") ", stdout);
  if (option->kind == VALUE_PATH || option->kind == VALUE_PATHS) {
    fputs("compopt -o default 2>/dev/null ", stdout);
  } else if (option->kind == VALUE_CHOICE) {
    fputs("words='", stdout);
    for (const char *c = option->value; *c; c++) putchar(*c == '|' ? ' ' : *c);
    fputs("' ", stdout);
  } else if (!strcmp(option->name, "device")) {
    fputs("words='auto cpu cuda' ", stdout);
  }
  puts(";;");
}

static void put_completion(void) {
  puts(
      "# Bash completion for xfrun, made from its table of options.\n_xfrun() {\n"
      "  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words=\n"
      "  local command=${COMP_WORDS[1]}\n"
      "  [[ $word == = ]] && word=\n"
      "  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
      "  ((COMP_CWORD == 1)) && command=help\n"
      "  case $command:$previous in");
  fputs("  help:*) words='--help --version", stdout);
  for (int i = 0; i < COMMAND_COUNT; i++) printf(" %s", COMMANDS[i].name);
  puts("' ;;");
  for (int i = 0; i < COMMAND_COUNT; i++) {
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
      if (option_applies(option, i) && option->value) put_value_case(COMMANDS[i].name, option);
    printf("  %s:*) words='", COMMANDS[i].name);
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
      if (option_applies(option, i)) printf(" --%s", option->name);
    puts("' ;;");
  }
  puts(
      "  esac\n  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\n"
      "complete -F _xfrun xfrun");
}

int main(int count, char **words) {
  if (count != 2) return EXIT_USAGE;
  (strcmp(words[1], "man") == 0 ? put_man_page : put_completion)();
  return fflush(stdout) == 0 ? EXIT_DONE : EXIT_FAILED;
}
