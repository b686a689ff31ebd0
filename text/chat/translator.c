#include "text/chat/translator.h"

#include "text/language_codes.h"

static bool takes_codes(const Chat *chat) { return chat_mentions(chat, "source_lang_code"); }

static bool is_hunyuan(const Chat *chat) {
  return chat_mentions(chat, "<|extra_0|>") || chat_mentions(chat, "hy_User");
}

bool translator_check(const Chat *chat, const char *from, const char *to, Error *error) {
  if (takes_codes(chat))
    return (from && to) || FAIL_USAGE(error, "this model needs both `from` and `to`");
  const char *unknown = from && !language_code_names(from) ? from
                        : to && !language_code_names(to)   ? to
                                                           : NULL;
  return !unknown ||
         FAIL_USAGE(error,
                    "'%.40s' is no code of a language that xfrun can name to a chat model; "
                    "use chat with a request of your own",
                    unknown);
}

static bool is_chinese(const char *code) {
  return code && !strcmp(language_code_parse(code).base, "zh");
}

static json_t *write_request(const Chat *chat, const char *from, const char *to, Slice text) {
  const LanguageNames *target = language_code_names(to);
  int length = (int)text.length;
  if (!is_hunyuan(chat))
    return json_sprintf(
        "Translate this %s%stext into %s. Reply with the translation alone.\n\n%.*s",
        from ? language_code_names(from)->english : "", from ? " " : "", target->english, length,
        text.bytes);
  if (is_chinese(from) || is_chinese(to))
    return json_sprintf("把下面的文本翻译成%s，不要额外解释。\n\n%.*s", target->chinese, length,
                        text.bytes);
  return json_sprintf(
      "Translate the following segment into %s, without additional explanation.\n\n%.*s",
      target->english, length, text.bytes);
}

json_t *translator_ask(const Chat *chat, const char *from, const char *to, Slice text) {
  json_t *content = takes_codes(chat)
                        ? json_pack("[{ss ss ss ss%}]", "type", "text", "source_lang_code", from,
                                    "target_lang_code", to, "text", text.bytes, text.length)
                        : write_request(chat, from, to, text);
  return json_pack("[{ss so}]", "role", "user", "content", content);
}
