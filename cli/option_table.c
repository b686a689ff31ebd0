// Every option of every command: the command line's own, and the library's settings. Parsing, help,
// the man page and completion all read this table.
#include "cli/commands.h"
#include "tasks/wishes.h"

#include <stdio.h>

enum {
  TRANSLATE = 1 << COMMAND_TRANSLATE,
  GENERATE = 1 << COMMAND_GENERATE,
  CHAT = 1 << COMMAND_CHAT,
  SCORE = 1 << COMMAND_SCORE,
  EMBED = 1 << COMMAND_EMBED,
  CLASSIFY = 1 << COMMAND_CLASSIFY,
  TOKENIZE = 1 << COMMAND_TOKENIZE,
  TRANSCRIBE = 1 << COMMAND_TRANSCRIBE,
  BENCH = 1 << COMMAND_BENCH,
  SERVE = 1 << COMMAND_SERVE,
  CONVERT = 1 << COMMAND_CONVERT,
  INSPECT = 1 << COMMAND_INSPECT,
  ALL = (1 << COMMAND_COUNT) - 1,
  SEARCH = TRANSLATE | GENERATE | CHAT,
  JOBS = SEARCH | SCORE | EMBED | CLASSIFY | TRANSCRIBE,
  LINES = JOBS | TOKENIZE,
  TEXTS = LINES & ~TRANSCRIBE,
  MODEL = LINES | BENCH | CONVERT | INSPECT,
  MAX_BATCH = 1 << 30,
};

#define FIELD(type, field) .kind = (type), .offset = offsetof(Options, field)
#define FLAG(field, text) FIELD(VALUE_NONE, field), .help = (text)
#define WORD(type, field, shown, text) FIELD(type, field), .value = (shown), .help = (text)
#define INTEGER(field, from, to, text) \
  WORD(VALUE_INTEGER, field, "N", text), .least = (from), .most = (to)
#define LIST(field, from, to, text) \
  WORD(VALUE_LIST, field, "N,...", text), .least = (from), .most = (to)

static const char *const GROUPS[] = {"Model",  "Server",     "Device", "Input",    "Chat",
                                     "Output", "Sweep",      "Search", "Sampling", "Vectors",
                                     "Labels", "CTC models", "Jobs",   "General"};

static const Option OWN[] = {
    {"Model", "model", 'm', MODEL,
     WORD(VALUE_PATH, model, "MODEL", "a weight file, a Hugging Face folder or a hub id")},
    {"Model", "shape", 0, BENCH,
     WORD(VALUE_TEXT, shape, "NAME",
          "seeded random weights: transformer-big, transformer-base, opus-mt, nllb-600m, "
          "bart-base, t5-base, gpt2, bert-base, vit-base, llama-1b, llama-8b, gemma-4b, "
          "qwen3-30b-a3b, whisper-turbo or tiny; NAME:N has only N layers")},

    {"Model", "model", 'm', SERVE,
     WORD(VALUE_PATHS, models, "[NAME=]MODEL",
          "a weight file, a Hugging Face folder or a hub id; may be repeated")},

    {"Server", "host", 0, SERVE,
     WORD(VALUE_TEXT, host, "ADDRESS", "listen on this address (default: 127.0.0.1)")},
    {"Server", "port", 0, SERVE, INTEGER(port, 0, 65535, "default: 8080; 0 picks a free one")},
    {"Server", "api-key-file", 0, SERVE,
     WORD(VALUE_PATH, key_file, "FILE", "the keys that clients may give, one on each line")},
    {"Server", "allow-origin", 0, SERVE,
     WORD(VALUE_PATHS, origins, "ORIGIN", "let this web site's pages call; may be repeated")},
    {"Server", "max-body", 0, SERVE,
     INTEGER(max_body, 1, 1024, "MiB in the body of a request (default: 8)")},
    {"Server", "max-audio", 0, SERVE,
     INTEGER(max_audio, 1, 2047, "MiB in one with a recording (default: 64)")},
    {"Server", "max-connections", 0, SERVE,
     INTEGER(max_connections, 1, 1 << 16, "open at once (default: 512)")},
    {"Server", "max-queue", 0, SERVE,
     INTEGER(max_queue, 1, 1 << 20, "inputs waiting or running on each model (default: 4096)")},
    {"Server", "idle-timeout", 0, SERVE,
     INTEGER(idle_timeout, 1, 86400, "seconds that a client may stay silent (default: 60)")},

    {"Input", "input", 'i', TRANSCRIBE,
     WORD(VALUE_PATH, input, "FILE",
          "a list of recordings, such as Kaldi's wav.scp (- is standard input)")},
    {"Input", "input-format", 0, TRANSCRIBE,
     WORD(VALUE_CHOICE, input_format, "text|jsonl", "of the list; default: by its extension")},
    {"Input", "input", 'i', TEXTS,
     WORD(VALUE_PATH, input, "FILE",
          "read this file, which may be gzipped (- is standard input); translate also takes a "
          "folder")},
    {"Input", "input", 'i', BENCH,
     WORD(VALUE_PATH, input, "FILE", "cut the rows from this text, not from random ids")},
    {"Input", "input-format", 0, TEXTS,
     WORD(VALUE_CHOICE, input_format,
          "text|jsonl|openai|md|html|srt|vtt|po|xliff|json|docx|csv|tsv|paragraphs|whole",
          "default: by the file's extension")},
    {"Input", "encoding", 0, LINES,
     WORD(VALUE_TEXT, encoding, "NAME", "of the input, as iconv names it (default: UTF-8)")},
    {"Input", "target", 0, SCORE,
     WORD(VALUE_PATH, target, "FILE", "the texts to score, one for each input line")},
    {"Input", "pair", 0, CLASSIFY | EMBED | TOKENIZE,
     WORD(VALUE_PATH, target, "FILE", "the second text of a pair, one for each input line")},
    {"Input", "decode", 0, TOKENIZE, FLAG(decode, "turn lines of ids into text")},

    {"Output", "output", 'o', LINES,
     WORD(VALUE_PATH, output, "FILE", "write this file, gzipped if it is named *.gz")},
    {"Output", "format", 0, TRANSCRIBE,
     WORD(VALUE_CHOICE, format, "text|jsonl|srt|vtt", "default: by the file's extension")},
    {"Output", "format", 0, TEXTS,
     WORD(VALUE_CHOICE, format, "text|jsonl", "default: by the file's extension")},
    {"Output", "output", 'o', CONVERT,
     WORD(VALUE_PATH, output, "FILE", "the file to write: *.pb, *.pb.gz, *.h5 or *.hdf5")},
    {"Output", "dtype", 0, CONVERT,
     WORD(VALUE_CHOICE, stored_type, "auto|fp32|fp16|bf16", "store the matrices in this type")},
    {"Output", "quantize", 0, CONVERT,
     WORD(VALUE_CHOICE, stored_quantization, "int8|fp8|int4", "store the matrices in 8 or 4 bits")},
    {"Output", "format", 0, BENCH,
     WORD(VALUE_CHOICE, format, "table|md|csv|json", "default: table")},
    {"Output", "baseline", 0, BENCH,
     WORD(VALUE_PATHS, baselines, "FILE",
          "add a time and a speed-up column from this JSON output; may be repeated")},
    {"Output", "outputs", 0, BENCH,
     WORD(VALUE_PATH, outputs, "FILE",
          "write each cell's inputs and results as JSON Lines (- prints them)")},
    {"Output", "profile", 0, BENCH, FLAG(profile, "add each kernel's time")},

    {"Sweep", "batch", 0, BENCH, LIST(batches, 1, MAX_BATCH, "batch sizes")},
    {"Sweep", "seq-len", 0, BENCH,
     WORD(VALUE_RANGES, seq_lens, "N,...", "input lengths; 64:4096 mixes those between"),
     .least = 1, .most = MAX_SEQUENCE},
    {"Sweep", "long-len", 0, BENCH,
     INTEGER(long_len, 1, MAX_SEQUENCE, "make the first input this long")},
    {"Sweep", "shared-len", 0, BENCH,
     INTEGER(shared_len, 1, MAX_SEQUENCE, "begin every input with the same N tokens")},
    {"Sweep", "requests", 0, BENCH,
     INTEGER(requests, 1, MAX_BATCH, "submit N requests, of which --batch may be in flight")},
    {"Sweep", "beam", 0, BENCH, LIST(beams, 1, MAX_BEAMS, "beam widths")},
    {"Sweep", "out-len", 0, BENCH,
     INTEGER(out_len, 1, MAX_SEQUENCE, "decode steps (default: the input length)")},
    {"Sweep", "warmup", 0, BENCH, INTEGER(warmup, 0, 1000000, "untimed runs of each cell")},
    {"Sweep", "repeat", 0, BENCH, INTEGER(repeat, 1, 1000000, "timed runs of each cell")},

    {"Jobs", "fixed-batches", 0, JOBS,
     FLAG(fixed_batches, "start a batch only when the last is done, to measure what that costs")},
    {"Jobs", "resume", 0, LINES, FLAG(resume, "go on from the last whole line of --output")},
    {"Jobs", "shard", 0, LINES,
     WORD(VALUE_SHARD, shard, "K/N", "take the K-th of N contiguous parts of the input file")},

    {"General", "quiet", 'q', ALL, FLAG(quiet, "print only warnings and errors on standard error")},
    {"General", "verbose", 'v', INSPECT, FLAG(verbose, "also list the assets and tensors")},
    {"General", "verbose", 'v', JOBS,
     FLAG(verbose, "also report the batch size, memory and how busy each device was")},
    {"General", "verbose", 'v', SERVE,
     FLAG(verbose, "report each request's route, status and time")},
    {"General", "help", 'h', ALL, FLAG(help, "show this help")},
};

Option OPTIONS[MAX_OPTIONS];
int OPTION_COUNT;

static bool has_word(const char *words, const char *word) {
  char spaced[64];
  snprintf(spaced, sizeof spaced, " %s ", word);
  return strstr(words, spaced) != NULL;
}

// The library says which kinds of task read a setting. These commands are no such kind.
static unsigned commands_taking(const Setting *row) {
  unsigned commands = row->kinds ? 0 : SEARCH;
  for (int i = 0; row->kinds && i < COMMAND_COUNT; i++)
    commands |= (unsigned)has_word(row->kinds, COMMANDS[i].name) << i;
  if (!row->kinds && !has_word(" n_best top_logprobs stop target_prefix ", row->name))
    commands |= TRANSCRIBE;
  if (!strcmp(row->group, "Device") || has_word(" prefix from to seed ", row->name))
    commands |= BENCH;
  bool is_default = row->kinds ? has_word(
                                     " raw system template template_arg protect glossary "
                                     "normalize batch max_input_tokens long_lines ",
                                     row->name)
                               : !has_word(" n_best top_logprobs ", row->name);
  if (is_default || !strcmp(row->group, "Device")) commands |= SERVE;
  return !strcmp(row->group, "Model") ? MODEL | SERVE : commands;
}

static void show_value(const Setting *row, Option *option, char *shown, size_t size) {
  static const char *const USUAL[] = {
      [SETTING_INTEGER] = "N", [SETTING_REAL] = "X",    [SETTING_SEED] = "N",
      [SETTING_SIZE] = "SIZE", [SETTING_TEXT] = "TEXT", [SETTING_TEXTS] = "TEXT"};
  if (row->type == SETTING_FLAG) return;
  option->kind = row->type == SETTING_WORD ? VALUE_CHOICE : VALUE_TEXT;
  option->value = row->type == SETTING_WORD ? shown
                  : row->value_name         ? row->value_name
                                            : USUAL[row->type];
  if (has_word(" PATH FILE ", option->value)) option->kind = VALUE_PATH;
  if (row->type != SETTING_WORD) return;
  for (int i = (int)row->least; i <= (int)row->most; i++)
    snprintf(shown + strlen(shown), size - strlen(shown), *shown ? "|%s" : "%s", row->words[i]);
}

static void add_settings(const Setting *rows, int count, const char *group) {
  static char names[MAX_OPTIONS][32], choices[MAX_OPTIONS][64];
  for (const Setting *row = rows; row < rows + count && OPTION_COUNT < MAX_OPTIONS; row++) {
    if (!row->name || !option_is(row->group, group)) continue;
    char *name = names[OPTION_COUNT];
    snprintf(name, sizeof *names, "%s", row->name);
    for (char *at = name; (at = strchr(at, '_'));) *at = '-';
    Option option = {group,
                     name,
                     0,
                     commands_taking(row),
                     .help = row->help,
                     .setting = row->name,
                     .repeats = row->type == SETTING_TEXTS};
    show_value(row, &option, choices[OPTION_COUNT], sizeof *choices);
    OPTIONS[OPTION_COUNT++] = option;
  }
}

__attribute__((constructor)) static void make_table(void) {
  for (size_t group = 0; group < sizeof GROUPS / sizeof *GROUPS; group++) {
    for (size_t i = 0; i < sizeof OWN / sizeof *OWN && OPTION_COUNT < MAX_OPTIONS; i++)
      if (!strcmp(OWN[i].group, GROUPS[group])) OPTIONS[OPTION_COUNT++] = OWN[i];
    add_settings(WISHES, WISH_COUNT, GROUPS[group]);
    add_settings(SETTINGS, SETTING_COUNT, GROUPS[group]);
  }
}
