// Reads a command line by the option table. Abbreviations are not accepted, as getopt would: each
// one that worked would stand in the way of a later option.
#include "cli/options.h"

#include "cli/commands.h"
#include "cli/files/whole_file.h"
#include "cli/spelling.h"
#include "tasks/wishes.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

bool option_is(const char *choice, const char *word) { return choice && !strcmp(choice, word); }

const char *option_value(const Options *options, const char *name) {
  for (int i = 0; i < OPTION_COUNT; i++)
    if (options->values[i] && !strcmp(OPTIONS[i].name, name)) return options->values[i];
  return NULL;
}

uint64_t option_number(const Options *options, const char *name) {
  const char *value = option_value(options, name);
  return value ? strtoull(value, NULL, 10) : 0;
}

// Reads decimal digits and moves past them.
static bool read_number(const char **text, uint64_t *number) {
  if (!isdigit((unsigned char)**text)) return false;
  char *end;
  errno = 0;
  *number = strtoull(*text, &end, 10);
  *text = end;
  return errno == 0;
}

static bool read_integer(const char **text, double least, double most, int *integer) {
  uint64_t number;
  if (!read_number(text, &number) || (double)number < least || (double)number > most) return false;
  *integer = (int)number;
  return true;
}

static bool parse_list(const Option *option, const char *text, NumberList *list) {
  for (list->count = 0; list->count < MAX_LIST; text++) {
    int *value = &list->values[list->count], *end = &list->ends[list->count++];
    if (!read_integer(&text, option->least, option->most, value)) break;
    if (option->kind == VALUE_RANGES && *text == ':') {
      text++;
      if (!read_integer(&text, *value, option->most, end)) break;
    }
    if (*text != ',') return !*text;
  }
  return false;
}

static bool parse_shard(const char *text, Shard *shard) {
  return read_integer(&text, 1, INT32_MAX, &shard->index) && *text++ == '/' &&
         read_integer(&text, shard->index, INT32_MAX, &shard->count) && !*text;
}

static bool is_choice(const char *choices, const char *text) {
  size_t size = strlen(text);
  for (const char *word = choices; *word; word += *word == '|') {
    size_t word_size = strcspn(word, "|");
    if (word_size == size && !memcmp(word, text, size)) return true;
    word += word_size;
  }
  return false;
}

static bool parse_value(const Option *option, const char *text, void *field) {
  switch (option->kind) {
  case VALUE_NONE: *(bool *)field = true; return true;
  case VALUE_TEXT: *(const char **)field = text; return true;
  case VALUE_PATH: *(const char **)field = text; return *text;
  case VALUE_CHOICE: *(const char **)field = text; return is_choice(option->value, text);
  case VALUE_PATHS: {
    TextList *list = field;
    if (list->count == MAX_LIST) return false;
    list->values[list->count++] = text;
    return *text;
  }
  case VALUE_INTEGER: return read_integer(&text, option->least, option->most, field) && !*text;
  case VALUE_LIST:
  case VALUE_RANGES: return parse_list(option, text, field);
  case VALUE_SHARD: return parse_shard(text, field);
  }
  return false;
}

static void describe_value(const Option *option, char *text, size_t size) {
  double least = option->least, most = option->most;
  switch (option->kind) {
  case VALUE_CHOICE: snprintf(text, size, "one of %s", option->value); break;
  case VALUE_PATHS: snprintf(text, size, "some text, at most %d times", MAX_LIST); break;
  case VALUE_INTEGER: snprintf(text, size, "a whole number from %.0f to %.0f", least, most); break;
  case VALUE_LIST:
  case VALUE_RANGES:
    snprintf(text, size, "up to %d whole numbers%s from %.0f to %.0f, separated by commas",
             MAX_LIST, option->kind == VALUE_RANGES ? " or ranges LEAST:MOST" : "", least, most);
    break;
  case VALUE_SHARD: snprintf(text, size, "K/N with K from 1 to N"); break;
  default: snprintf(text, size, "a value (%s)", option->value); break;
  }
}

static bool refuse_value(const Option *option, const char *text, Error *error) {
  char wanted[160];
  describe_value(option, wanted, sizeof wanted);
  if (option->setting && option->kind != VALUE_PATH)
    setting_describe(wishes_find(option->setting), wanted, sizeof wanted);
  if (!text) return FAIL_USAGE(error, "--%s needs %s", option->name, wanted);
  return FAIL_USAGE(error, "--%s takes %s, not '%.80s'", option->name, wanted, text);
}

static bool refuse_option(CommandId command, const char *word, const char *name, Error *error) {
  const char *command_name = COMMANDS[command].name;
  Spelling spelling = {.typed = name};
  for (int i = 0; i < OPTION_COUNT; i++) {
    if (option_applies(&OPTIONS[i], command))
      spelling_offer(&spelling, OPTIONS[i].name);
    else if (word[1] == '-' && !strcmp(OPTIONS[i].name, name))
      return FAIL_USAGE(error, "%s has no option --%s; see 'xfrun %s --help'", command_name, name,
                        command_name);
  }
  int size = (int)strcspn(word, "=");
  if (spelling.best && name[0] && name[1])
    return FAIL_USAGE(error, "unknown option %.*s; did you mean --%s?", size, word, spelling.best);
  return FAIL_USAGE(error, "unknown option %.*s; see 'xfrun %s --help'", size, word, command_name);
}

// Finds the row for --name, --name=value, -x or -x=value, and any value that the word holds.
static const Option *find_option(CommandId command, const char *word, const char **value,
                                 Error *error) {
  bool is_long = word[1] == '-';
  const char *start = word + 1 + is_long, *equals = strchr(start, '=');
  char name[64];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
  *value = equals ? equals + 1 : NULL;
  for (int i = 0; i < OPTION_COUNT; i++) {
    const Option *option = &OPTIONS[i];
    bool matches = is_long ? !strcmp(option->name, name) : option->letter == name[0] && !name[1];
    if (matches && option_applies(option, command)) return option;
  }
  (void)refuse_option(command, word, name, error);
  return NULL;
}

// Text such as "- item" or "-5 degrees" is an argument.
static bool looks_like_option(const char *word) {
  return word[0] == '-' && isalpha((unsigned char)word[word[1] == '-' ? 2 : 1]);
}

// `earlier` is the option's value so far, or NULL.
static bool check_repetition(const Option *option, const char *earlier, const char *value,
                             Error *error) {
  return !earlier || option->repeats || option->kind == VALUE_PATHS || !strcmp(earlier, value) ||
         FAIL_USAGE(error, "--%s is given twice, as '%.80s' and as '%.80s'; give it once",
                    option->name, earlier, value);
}

static bool set(Options *options, const Option *option, const char *value, Error *error) {
  uint32_t *sum = &options->sums[option - OPTIONS];
  *sum = (uint32_t)crc32_z(*sum, (const Bytef *)value, strlen(value) + 1);
  if (option->setting)
    return xfrun_set(options->settings, option->setting, option->value ? value : "true", error);
  return parse_value(option, value, (char *)options + option->offset) ||
         refuse_value(option, value, error);
}

bool option_takes_contents(const Option *option) {
  return !strcmp(option->name, "template") || !strcmp(option->name, "glossary") ||
         !strcmp(option->name, "json-schema");
}

static bool set_from_file(Options *options, const Option *option, const char *path, Error *error) {
  bool is_template = !strcmp(option->name, "template");
  // It may be the name of one of the model's.
  if (is_template && access(path, F_OK) != 0 && !strpbrk(path, "./"))
    return set(options, option, path, error);
  Text text = {0};
  bool ok = whole_file_read_text(path, NULL, is_template ? 1 << 20 : 64 << 20, &text, error);
  const char *content = text_slice(&text).bytes;
  ok = ok &&
       (strlen(content) == text.length ||
        FAIL(error, "%s has a NUL byte; save it as UTF-8", path)) &&
       (!is_template || strchr(content, '{') || FAIL(error, "%s is no Jinja template", path));
  ok = (ok || FAIL_IN(error, "--%s", option->name)) && set(options, option, content, error);
  free(text.bytes);
  return ok;
}

static bool take_value(Options *options, const Option *option, const char *value, Error *error) {
  const char *earlier = options->values[option - OPTIONS];
  options->values[option - OPTIONS] = value;
  if (option->kind == VALUE_PATH && !*value) return refuse_value(option, value, error);
  return (option_takes_contents(option) ? set_from_file : set)(options, option, value, error) &&
         check_repetition(option, earlier, value, error);
}

void options_free(Options *options) { xfrun_settings_free(options->settings); }

bool options_parse(Options *options, CommandId command, int count, char **words, Error *error) {
  *options =
      (Options){.command = command, .arguments = words, .settings = xfrun_settings_create(error)};
  if (!options->settings) return false;
  bool options_ended = false;
  for (int i = 0; i < count && !options->help; i++) {
    if (!options_ended && !strcmp(words[i], "--")) {
      options_ended = true;
    } else if (options_ended || !looks_like_option(words[i])) {
      words[options->argument_count++] = words[i];
      options->literal_count += options_ended;
    } else {
      const char *value;
      const Option *option = find_option(command, words[i], &value, error);
      if (!option) return false;
      if (option->kind == VALUE_NONE) {
        if (value) return FAIL_USAGE(error, "--%s takes no value", option->name);
        value = "";
      } else if (!value) {
        if (i + 1 == count) return refuse_value(option, NULL, error);
        value = words[++i];
      }
      if (!take_value(options, option, value, error)) return false;
    }
  }
  if (options->argument_count && !options->help && !COMMANDS[command].takes_arguments)
    return FAIL_USAGE(error, "%s takes only options, not '%.80s'; usage: xfrun %s %s",
                      COMMANDS[command].name, words[0], COMMANDS[command].name,
                      COMMANDS[command].operands);
  return true;
}
