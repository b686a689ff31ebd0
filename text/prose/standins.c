#include "text/prose/standins.h"

#include "base/list.h"
#include "text/prose/characters.h"

#include <stdio.h>
#include <strings.h>

// Best first, as t5-small copied them and kept its grammar around them. Bare numbers made it drop
// the verb at a sentence's end, and it took "[1]" for a footnote.
static const char *const STEMS[] = {"ZX", "#", "QY", "zx"};

static Slice group_text(const Passage *passage, const Standin *group) {
  const Protected *spans = passage->spans.items;
  return slice_part(text_slice(&passage->text), spans[group->first].start, spans[group->last].end);
}

static size_t find_stem(const char *stem, Slice text, size_t at) {
  size_t size = strlen(stem);
  while (at + size <= text.length && strncasecmp(text.bytes + at, stem, size) != 0) at++;
  return at + size <= text.length ? at : text.length;
}

static const char *choose_stem(Slice sentence, const Alphabet *alphabet, int style) {
  for (size_t i = 0; i < sizeof STEMS / sizeof *STEMS; i++) {
    char sample[16];
    snprintf(sample, sizeof sample, "%s1234567890", STEMS[i]);
    if (find_stem(STEMS[i], sentence, 0) == sentence.length &&
        alphabet_reads_text(alphabet, slice_of(sample)) &&
        alphabet_writes(alphabet, slice_of(sample)) && style-- == 0)
      return STEMS[i];
  }
  return NULL;
}

// Markup hugs what is inside it. Any other span does so only if it was part of a word.
static bool is_tight(int32_t neighbour, ProtectKind kind, ProtectKind hugging) {
  if (neighbour < 0 || utf8_is_space(neighbour)) return false;
  return kind == hugging || character_is_in_word(neighbour);
}

bool standins_choose(Standins *standins, const Passage *passage, Sentence sentence,
                     const Alphabet *alphabet, int style, Error *error) {
  const Protected *spans = passage->spans.items;
  Slice text = slice_part(text_slice(&passage->text), sentence.start, sentence_end(sentence));
  int count = passage->spans.count;
  for (int i = protect_first_after(&passage->spans, sentence.start);
       i < count && spans[i].start < sentence_end(sentence); i++) {
    Standin group = {.first = i};
    for (; i + 1 < count && spans[i + 1].start < sentence_end(sentence); i++) {
      Slice gap = slice_part(text_slice(&passage->text), spans[i].end, spans[i + 1].start);
      if (utf8_trim_end(gap).length) break;
    }
    group.last = i;
    const Protected *first = &spans[group.first];
    group.tight_before =
        is_tight(character_before(text, first->start - sentence.start), first->kind, PROTECT_CLOSE);
    group.tight_after =
        is_tight(character_at(text, spans[i].end - sentence.start), spans[i].kind, PROTECT_OPEN);
    if (!LIST_APPEND(standins->items, standins->count, &group, error)) return false;
  }
  if (standins->count && standins->count <= MAX_STANDINS)
    standins->stem = choose_stem(text, alphabet, style);
  return true;
}

static bool add_readable(Text *masked, Slice text, const Alphabet *alphabet, Error *error) {
  size_t done = 0;
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at])) {
    uint8_t lead = (uint8_t)text.bytes[at];
    if (lead == ' ' || (lead >= 'a' && lead <= 'z')) continue;
    int32_t character = character_at(text, at);
    bool row_end = lead == '\n' || lead == '\r' || lead == '\t';
    if (!row_end && alphabet_reads(alphabet, character)) continue;
    const char *substitute = alphabet_substitute(alphabet, character);
    if (!substitute) continue;
    if (!text_add(masked, text.bytes + done, at - done, error) ||
        !text_add_string(masked, substitute, error))
      return false;
    done = at + utf8_size(text.bytes[at]);
  }
  return text_add(masked, text.bytes + done, text.length - done, error);
}

static bool add_standin(Text *masked, const Standins *standins, int index, Error *error) {
  const Standin *group = &standins->items[index];
  char name[32] = " ";
  if (standins->stem)
    snprintf(name, sizeof name, "%s%s%d%s", group->tight_before ? " " : "", standins->stem,
             index + 1, group->tight_after ? " " : "");
  return text_add_string(masked, name, error);
}

bool standins_mask(const Standins *standins, const Passage *passage, Sentence sentence,
                   const Alphabet *alphabet, Text *masked, Error *error) {
  const char *done = passage->text.bytes + sentence.start, *end = done + sentence.length;
  for (int i = 0; i < standins->count; i++) {
    Slice group = group_text(passage, &standins->items[i]);
    if (!add_readable(masked, (Slice){done, (size_t)(group.bytes - done)}, alphabet, error) ||
        !add_standin(masked, standins, i, error))
      return false;
    done = group.bytes + group.length;
  }
  return add_readable(masked, (Slice){done, (size_t)(end - done)}, alphabet, error);
}

bool standins_mask_prefix(Standins *standins, const Passage *passage, Slice prefix, Text *masked,
                          Error *error) {
  for (size_t at = 0; at < prefix.length;) {
    Slice rest = slice_part(prefix, at, prefix.length);
    int i = 0;
    while (i < standins->count &&
           (standins->items[i].spent ||
            !slice_starts_with(rest, group_text(passage, &standins->items[i]))))
      i++;
    bool found = i < standins->count;
    if (!(found ? add_standin(masked, standins, i, error) : text_add(masked, rest.bytes, 1, error)))
      return false;
    if (found) standins->items[i].spent = true;
    at += found ? group_text(passage, &standins->items[i]).length : 1;
  }
  return true;
}

// Where a translation has the stem. `index` is -1 if no stand-in's number follows.
typedef struct {
  size_t start, end;
  int index;
} Sighting;

static bool next_sighting(const Standins *standins, Slice text, Sighting *sighting) {
  size_t at = standins->stem ? find_stem(standins->stem, text, sighting->end) : text.length;
  if (at == text.length) return false;
  *sighting = (Sighting){at, at + strlen(standins->stem), 0};
  for (; character_is_digit(character_at(text, sighting->end)); sighting->end++)
    if (sighting->index <= MAX_STANDINS)
      sighting->index = 10 * sighting->index + text.bytes[sighting->end] - '0';
  sighting->index = sighting->index <= standins->count ? sighting->index - 1 : -1;
  return true;
}

// What the spans met so far demand of the next.
typedef struct {
  const Protected *spans;
  int first, last;  // the spans that the translation has to have
  int open[MAX_STANDINS], depth;
  int last_ordered;
} Order;

static bool may_follow(Order *order, int index) {
  Protected span = order->spans[index];
  if (span.kind == PROTECT_WORD || span.kind == PROTECT_MARK) return true;
  bool paired = span.partner >= order->first && span.partner <= order->last;
  if (paired && span.kind == PROTECT_CLOSE)
    return order->depth && order->open[--order->depth] == span.partner;
  if (paired) {
    if (order->depth == MAX_STANDINS) return false;
    order->open[order->depth++] = index;
    return true;
  }
  // Markup whose other half is in another sentence must not move into a pair, nor past its like.
  if (span.kind != PROTECT_ORDERED && order->depth) return false;
  if (index < order->last_ordered) return false;
  order->last_ordered = index;
  return true;
}

bool standins_check(const Standins *standins, const Passage *passage, Slice translation) {
  if (!standins->count) return true;
  if (!standins->stem) return false;
  bool seen[MAX_STANDINS];
  int missing = 0;
  Order order = {.spans = passage->spans.items, .first = passage->spans.count};
  for (int i = standins->count - 1; i >= 0; i--) {
    seen[i] = standins->items[i].spent;
    if (seen[i]) continue;
    if (!missing++) order.last = standins->items[i].last;
    order.first = standins->items[i].first;
  }
  for (Sighting sighting = {0}; next_sighting(standins, translation, &sighting); missing--) {
    if (sighting.index < 0 || seen[sighting.index]) return false;
    seen[sighting.index] = true;
    const Standin *group = &standins->items[sighting.index];
    for (int i = group->first; i <= group->last; i++)
      if (!may_follow(&order, i)) return false;
  }
  return !missing;
}

static bool add_at_end(const Standins *standins, const Passage *passage, Text *text, Error *error) {
  for (const Standin *group = standins->items; group < standins->items + standins->count; group++) {
    Slice span = group_text(passage, group);
    if (!group->spent &&
        !(text_add(text, " ", 1, error) && text_add(text, span.bytes, span.length, error)))
      return false;
  }
  return true;
}

bool standins_restore(const Standins *standins, const Passage *passage, Slice translation,
                      Text *text, Error *error) {
  bool sound = standins_check(standins, passage, translation);
  size_t done = 0;
  for (Sighting sighting = {0}; next_sighting(standins, translation, &sighting);) {
    const Standin *group = sound ? &standins->items[sighting.index] : NULL;
    Slice before = slice_part(translation, done, sighting.start);
    Slice span = group ? group_text(passage, group) : slice_of("");
    if (!group || group->tight_before) before = utf8_trim_end(before);
    if (!text_add(text, before.bytes, before.length, error) ||
        !text_add(text, span.bytes, span.length, error))
      return false;
    done = sighting.end;
    done += group && group->tight_after && character_at(translation, done) == ' ';
  }
  return text_add(text, translation.bytes + done, translation.length - done, error) &&
         (sound || add_at_end(standins, passage, text, error));
}
