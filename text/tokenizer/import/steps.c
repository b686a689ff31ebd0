// The tokenizers library has some thirty components. Nearly all are a replacement or a split under
// another name, so that is what a recipe says, and the engine needs only a few kinds of step.
#include "text/tokenizer/import/draft.h"

#include <stdlib.h>

// PCRE2's own \w leaves out marks. Outside a class, Oniguruma's also takes six Latin-1 numbers.
#define LATIN_NUMBERS "\\xB2\\xB3\\xB9\\xBC-\\xBE"
#define WORD_CLASS "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"

static const char CONTROLS[] =
    "[\\x{FFFD}\\p{Cf}\\p{Co}\\x00-\\x08\\x0B\\x0C\\x0E-\\x1F\\x7F-\\x9F]";
static const char IDEOGRAPHS[] =
    "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}"
    "\\x{2A700}-\\x{2B81F}\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]";
static const char GPT2_WORDS[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

// What an escaped letter becomes, or NULL if it stays.
static const char *translate_escape(char letter, bool in_class) {
  switch (letter) {
  case 's': return in_class ? SPACE_CLASS : "[" SPACE_CLASS "]";
  case 'w': return in_class ? WORD_CLASS : "[" WORD_CLASS LATIN_NUMBERS "]";
  case 'S': return in_class ? NULL : "[^" SPACE_CLASS "]";
  case 'W': return in_class ? NULL : "[^" WORD_CLASS LATIN_NUMBERS "]";
  case 'h': return in_class ? "0-9A-Fa-f" : "[0-9A-Fa-f]";
  default: return NULL;
  }
}

// The library's dialect is Oniguruma's. PCRE2 would quietly misread its nested classes.
bool steps_translate_regex(Draft *draft, const char *regex, Text *translated) {
  Error *error = draft->error;
  bool in_class = false, ok = text_add_string(translated, "(?m)", error);
  for (const char *at = regex; ok && *at;) {
    size_t length = at[0] == '\\' && at[1] ? 2 : 1;
    const char *other = length == 2 ? translate_escape(at[1], in_class) : NULL;
    if (in_class && (at[0] == '[' || (at[0] == '&' && at[1] == '&')))
      return FAIL_UNSUPPORTED(draft, "nested character classes are not supported: %s", regex);
    if (at[0] == '[' || at[0] == ']') in_class = at[0] == '[';
    if (length == 2 && at[1] == 'u' && strnlen(at, 6) == 6) {
      length = 6;
      ok = text_add_string(translated, "\\x{", error) && text_add(translated, at + 2, 4, error) &&
           text_add_string(translated, "}", error);
    } else {
      ok = other ? text_add_string(translated, other, error)
                 : text_add(translated, at, length, error);
    }
    at += length;
  }
  return ok && (utf8_is_valid(text_slice(translated)) || FAIL(error, "a regex is malformed"));
}

bool steps_replace(Draft *draft, const char *list, const char *regex, const char *with) {
  return draft_append(draft, list, "{ss ss ss}", "type", "replace", "regex", regex, "with", with);
}

static bool replace_text(Draft *draft, const char *list, const char *text, const char *with) {
  return draft_append(draft, list, "{ss ss ss}", "type", "replace", "text", text, "with", with);
}

bool steps_split(Draft *draft, const char *regex, const char *keep) {
  Text translated = {0};
  bool ok = steps_translate_regex(draft, regex, &translated) &&
            draft_append(draft, "cut", "{ss ss ss}", "type", "split", "regex", translated.bytes,
                         "keep", keep);
  free(translated.bytes);
  return ok;
}

bool steps_charsmap(Draft *draft) {
  return !draft->charsmap.length || draft_append(draft, "normalize", "{ss}", "type", "charsmap");
}

bool steps_bert_normalizer(Draft *draft, const json_t *settings, bool lowercase,
                           bool space_chinese) {
  if (field_flag(settings, "clean_text", true) &&
      !(steps_replace(draft, "normalize", CONTROLS, "") &&
        steps_replace(draft, "normalize", "(?! )[" SPACE_CLASS "]", " ")))
    return false;
  if (space_chinese && !draft_append(draft, "normalize", "{ss ss ss sb}", "type", "replace",
                                     "regex", IDEOGRAPHS, "with", " ", "around", true))
    return false;
  if (field_flag(settings, "strip_accents", lowercase) &&
      !(draft_append(draft, "normalize", "{ss}", "type", "nfd") &&
        steps_replace(draft, "normalize", "\\p{Mn}", "")))
    return false;
  return !lowercase || draft_append(draft, "normalize", "{ss}", "type", "lowercase");
}

bool steps_whitespace_split(Draft *draft) { return steps_split(draft, "\\s+", "none"); }

bool steps_bert_words(Draft *draft) {
  return steps_whitespace_split(draft) && steps_split(draft, PUNCTUATION_REGEX, "alone");
}

static bool prepend_once(Draft *draft, const char *text, const char *on) {
  return draft_append(draft, "cut", "{ss ss ss sb}", "type", "prepend", "with", text, "on", on,
                      "unless_present", true);
}

bool steps_metaspace(Draft *draft, const char *mark, const char *scheme, bool split) {
  return replace_text(draft, "cut", " ", mark) &&
         (strcmp(scheme, "never") == 0 ||
          prepend_once(draft, mark, strcmp(scheme, "first") == 0 ? "first" : "all")) &&
         (!split || draft_append(draft, "cut", "{ss ss ss}", "type", "split", "text", mark, "keep",
                                 "with_next"));
}

bool steps_byte_level(Draft *draft, bool prefix_space, bool split) {
  return (!prefix_space || prepend_once(draft, " ", "all")) &&
         (!split || steps_split(draft, GPT2_WORDS, "alone")) &&
         draft_append(draft, "cut", "{ss}", "type", "bytes");
}

static bool decode_on(Draft *draft, const char *on, const char *kind, const char *pattern,
                      const char *with) {
  return draft_append(draft, "decode", "{ss ss ss ss}", "type", "replace", kind, pattern, "with",
                      with, "on", on);
}

bool steps_decode_metaspace(Draft *draft, const char *mark, const char *scheme) {
  return (strcmp(scheme, "never") == 0 || decode_on(draft, "first", "text", mark, "")) &&
         replace_text(draft, "decode", mark, " ");
}

static bool close_up(Draft *draft, bool with_do_not) {
  return steps_replace(draft, "decode", " (?=[.?!,])", "") &&
         replace_text(draft, "decode", " ' ", "'") &&
         (!with_do_not || replace_text(draft, "decode", " do not", " don't")) &&
         steps_replace(draft, "decode", " (?=n't|'m|'s|'ve|'re)", "");
}

// Every token but the first gets a space, which goes again with a continuation mark behind it.
bool steps_decode_wordpiece(Draft *draft, const char *continuation, bool clean_up) {
  Text joint = {0};
  bool ok = text_add_string(&joint, "\\A \\Q", draft->error) &&
            text_add_string(&joint, continuation, draft->error) &&
            decode_on(draft, "rest", "regex", "\\A", " ") &&
            decode_on(draft, "rest", "regex", joint.bytes, "") &&
            (!clean_up || close_up(draft, true));
  free(joint.bytes);
  return ok;
}

// As Python's str.strip does.
bool steps_decode_strip(Draft *draft) {
  return steps_replace(draft, "decode",
                       "\\A[\\x1C-\\x1F" SPACE_CLASS "]+|[\\x1C-\\x1F" SPACE_CLASS "]++(*SKIP)\\z",
                       "");
}

// While more tokens may come, a space stays back with all that could yet make it go.
bool steps_decode_clean_up(Draft *draft) {
  return draft_append(draft, "decode", "{ss}", "type", "fuse") &&
         decode_on(draft, "partial", "regex", " [ 'nvr]*+(*SKIP)\\z", "") && close_up(draft, false);
}
