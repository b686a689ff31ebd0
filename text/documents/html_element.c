#include "text/documents/html_element.h"

#include "text/documents/characters.h"

static const char INLINE[] =
    "a abbr acronym b bdi bdo big cite data del dfn em font i ins mark nobr q s small span strike "
    "strong time tspan u";
static const char WORDS[] = "code kbd math ruby samp sub sup tt var";
static const char PICTURES[] = "img picture svg";
static const char TEXTS_IN_PICTURES[] = "desc foreignObject text title";
static const char VOID[] = "area base br col embed hr img input link meta param source track wbr";
static const char RAW[] = "iframe noembed noframes script style textarea xmp";
static const char END_IS_OPTIONAL[] = "dd dt li option p td th tr";

bool html_is_inline(Slice name) { return is_listed(name, INLINE); }

ItemKind html_kind_as_whole(Slice name) {
  if (is_listed(name, PICTURES)) return ITEM_PICTURE;
  return is_listed(name, INLINE) || is_listed(name, WORDS) ? ITEM_WORD : ITEM_BREAK;
}

bool html_is_empty(const Tag *tag) { return tag->closes_itself || is_listed(tag->name, VOID); }

bool html_is_raw(Slice name) { return is_listed(name, RAW); }

static bool forbids_translation(const Document *document, const Tag *tag, Slice language) {
  Slice own = html_value_of(document, tag, "lang");
  bool is_foreign = own.length && language.length && !is_listed(tag->name, "html body") &&
                    !is_same_language(own, language);
  Slice classes = html_value_of(document, tag, "class");
  // Its text is the name of an icon, which the font draws.
  bool is_icon = find_string(classes, "material-icons") != SIZE_MAX ||
                 find_string(classes, "material-symbols") != SIZE_MAX;
  return is_foreign || is_icon || is_named(html_value_of(document, tag, "translate"), "no") ||
         find_string(classes, "notranslate") != SIZE_MAX;
}

static bool asks_for_translation(const Document *document, const Tag *tag) {
  Attribute wish;
  return html_find_attribute(document, tag, "translate", &wish) &&
         (wish.value.start == wish.value.end ||
          is_named(skeleton_slice(document, wish.value), "yes"));
}

unsigned html_veils(const Document *document, const Tag *tag, unsigned around, Slice language) {
  Slice name = tag->name;
  unsigned veils = around;
  if (around && asks_for_translation(document, tag)) veils &= ~(unsigned)VEIL_FORBIDDEN;
  if (around && is_listed(name, TEXTS_IN_PICTURES)) veils &= ~(unsigned)VEIL_DRAWING;
  if (forbids_translation(document, tag, language)) veils |= VEIL_FORBIDDEN;
  if (is_listed(name, WORDS) || is_listed(name, RAW) || is_named(name, "pre"))
    veils |= VEIL_VERBATIM;
  return is_listed(name, PICTURES) ? veils | VEIL_DRAWING : veils;
}

void element_begin(Element *element, const Tag *tag, unsigned veils) {
  element->tag = *tag;
  element->kind = html_kind_as_whole(tag->name);
  element->open[0] = role_of_name(tag->name);
  element->veils[0] = (uint8_t)veils;
  element->depth = 1;
}

static ElementStep end_irregularly(Element *element, ElementStep step) {
  element->kind = ITEM_BREAK;
  element->depth = 0;
  return step;
}

static ElementStep follow_start(Element *element, Document *document, const Tag *tag,
                                unsigned veils) {
  Slice own = element->tag.name;
  uint32_t role = role_of_name(tag->name);
  if (element->depth == 1 && is_listed(own, END_IS_OPTIONAL) &&
      (role == element->open[0] ||
       (is_named(own, "p") && html_kind_as_whole(tag->name) == ITEM_BREAK) ||
       (is_listed(own, "dd dt td th") && is_listed(tag->name, "dd dt td th tr"))))
    return end_irregularly(element, ELEMENT_ENDED_BEFORE_TAG);
  if (element->depth == MAX_ELEMENT_DEPTH) {
    skeleton_refuse(document, tag->bytes.start,
                    "elements that are not translated nest more than %d deep", MAX_ELEMENT_DEPTH);
  } else {
    element->veils[element->depth] = (uint8_t)veils;
    element->open[element->depth++] = role;
  }
  return ELEMENT_GOES_ON;
}

static ElementStep follow_end(Element *element, const Tag *tag) {
  uint32_t role = role_of_name(tag->name);
  int depth = element->depth - 1;
  while (depth >= 0 && element->open[depth] != role) depth--;
  if (depth >= 0) {
    element->depth = depth;
    return depth ? ELEMENT_GOES_ON : ELEMENT_ENDS_WITH_TAG;
  }
  if (html_kind_as_whole(tag->name) == ITEM_BREAK && !is_listed(tag->name, "br p"))
    return end_irregularly(element, ELEMENT_ENDED_BEFORE_TAG);
  if (is_named(tag->name, "p") && element->kind != ITEM_BREAK)
    return end_irregularly(element, ELEMENT_ENDS_WITH_TAG);
  return ELEMENT_GOES_ON;
}

ElementStep element_follow(Element *element, Document *document, const Tag *tag, unsigned veils) {
  if (tag->kind == TAG_END) return follow_end(element, tag);
  return tag->kind == TAG_START && !html_is_empty(tag) ? follow_start(element, document, tag, veils)
                                                       : ELEMENT_GOES_ON;
}
