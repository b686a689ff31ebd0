// Chooses a template, gives it its variables and encodes what it writes.
#include "text/chat/chat.h"

#include "base/names.h"
#include "text/chat/jinja/jinja.h"
#include "text/chat/messages.h"
#include "text/tokenizer/guard.h"
#include "text/tokenizer/import/files.h"

#include <stdlib.h>

typedef struct {
  Jinja *jinja;
  Forms forms;
  Text source;
} ChatTemplate;

struct Chat {
  const Tokenizer *tokenizer;
  json_t *asset;
  ChatTemplate plain, for_tools;  // the second is empty unless the model has one for the purpose
  Guard guard;
};

// NULL if the model has none, or a damaged one.
static json_t *read_asset(const Model *model) {
  const Asset *asset = model_asset(model, ASSET_CHAT);
  return asset ? json_loadb(asset->data, asset->size, JSON_ALLOW_NUL, NULL) : NULL;
}

bool chat_has_template(const Model *model) {
  json_t *asset = read_asset(model);
  bool has = json_object_size(json_object_get(asset, "templates")) > 0;
  json_decref(asset);
  return has;
}

// All but the messages. NULL if memory ran out.
static json_t *variables_for(const Chat *chat, const Conversation *conversation) {
  json_t *variables = json_pack("{sn sn sb}", "tools", "documents", "add_generation_prompt", true);
  json_t *arguments = (json_t *)conversation->arguments, *tools = (json_t *)conversation->tools;
  if (json_object_update(variables, json_object_get(chat->asset, "tokens")) == 0 &&
      (!arguments || json_object_update(variables, arguments) == 0) &&
      (!tools || json_object_set(variables, "tools", tools) == 0))
    return variables;
  json_decref(variables);
  return NULL;
}

static bool compile(Chat *chat, ChatTemplate *template, Slice source, Error *error) {
  // Some editors begin a file with a byte order mark, which is no part of a prompt.
  source = utf8_skip_mark(source);
  if (!(template->jinja = jinja_parse(source, error))) return FAIL_IN(error, "the chat template");
  if (!text_add(&template->source, source.bytes, source.length, error)) return false;
  json_t *variables = variables_for(chat, &(Conversation){0});
  if (!variables) return FAIL_MEMORY(error);
  template->forms = forms_probe(template->jinja, text_slice(&template->source).bytes, variables);
  json_decref(variables);
  return guard_learn(&chat->guard, chat->tokenizer, source, error);
}

// NULL bytes if there is none.
static Slice source_named(const Chat *chat, const char *name) {
  const json_t *source = json_object_get(json_object_get(chat->asset, "templates"), name);
  return (Slice){json_string_value(source), json_string_length(source)};
}

static bool lacks_template(const Chat *chat, const char *name, Error *error) {
  char names[256] = "";
  const char *other;
  json_t *source;
  json_object_foreach(json_object_get(chat->asset, "templates"), other, source) {
    names_add(names, sizeof names, other);
  }
  if (*names)
    return FAIL_USAGE(error, "the model has no chat template '%.200s'; `template` may name: %s",
                      name, names);
  return FAIL_USAGE(error,
                    "the model has no chat template, so it was probably not trained to chat: "
                    "use generate, or give a file as `template`");
}

static bool choose_templates(Chat *chat, const char *choice, Error *error) {
  if (choice && strchr(choice, '{')) return compile(chat, &chat->plain, slice_of(choice), error);
  const char *damage = json_string_value(json_object_get(chat->asset, "damage"));
  if (damage) return FAIL(error, "%s", damage);
  const char *name = choice ? choice : "default";
  Slice plain = source_named(chat, name), for_tools = source_named(chat, "tool_use");
  if (!plain.bytes) return lacks_template(chat, name, error);
  return compile(chat, &chat->plain, plain, error) &&
         (choice || !for_tools.bytes || compile(chat, &chat->for_tools, for_tools, error));
}

static bool load(Chat *chat, const Model *model, const char *choice, Error *error) {
  if (!model->spec.decoder.vocabulary)
    return FAIL_USAGE(error, "this model writes no text, so it cannot chat");
  if (!model_asset(model, ASSET_CHAT))
    return FAIL_USAGE(error,
                      "this weight file holds no chat template: convert its checkpoint again, or "
                      "name the checkpoint's folder as `tokenizer`");
  chat->asset = read_asset(model);
  if (!json_is_object(json_object_get(chat->asset, "tokens")))
    return FAIL(error, "%s is damaged", ASSET_CHAT);
  return choose_templates(chat, choice, error);
}

Chat *chat_open(const Model *model, const Tokenizer *tokenizer, const char *choice, Error *error) {
  Chat *chat = calloc(1, sizeof *chat);
  if (chat) chat->tokenizer = tokenizer;
  if (chat ? load(chat, model, choice, error) : FAIL_MEMORY(error)) return chat;
  chat_close(chat);
  return NULL;
}

void chat_close(Chat *chat) {
  if (!chat) return;
  jinja_free(chat->plain.jinja);
  jinja_free(chat->for_tools.jinja);
  free(chat->plain.source.bytes);
  free(chat->for_tools.source.bytes);
  json_decref(chat->asset);
  free(chat->guard.barred_from);
  free(chat);
}

static const ChatTemplate *template_for(const Chat *chat, bool tools) {
  return tools && chat->for_tools.jinja ? &chat->for_tools : &chat->plain;
}

bool chat_reads_tools(const Chat *chat) {
  return strstr(text_slice(&template_for(chat, true)->source).bytes, "tools");
}

// Qwen3-Coder and GLM use Hermes' tag, but put no JSON in it.
const char *chat_tool_style(const Chat *chat) {
  const char *source = text_slice(&template_for(chat, true)->source).bytes;
  if (strstr(source, "<function=") || strstr(source, "<arg_key>")) return "";
  if (strstr(source, "<tool_call>")) return "hermes";
  return strstr(source, "ipython") && strstr(source, "parameters") ? "llama3" : "";
}

bool chat_mentions(const Chat *chat, const char *text) {
  return strstr(text_slice(&chat->plain.source).bytes, text);
}

static bool render(const Chat *chat, const Conversation *conversation, Text *text, Text *authors,
                   Error *error) {
  const ChatTemplate *template = template_for(chat, json_is_array(conversation->tools));
  json_t *messages = messages_prepare(conversation, &template->forms, error);
  if (!messages) return false;
  json_t *variables = variables_for(chat, conversation);
  JinjaMarker *marker = conversation->raw ? NULL : messages_author;
  bool ok = (json_object_set_new(variables, "messages", messages) == 0 || FAIL_MEMORY(error)) &&
            (jinja_render(template->jinja, variables, marker, text, authors, error) ||
             FAIL_IN(error, "the chat template"));
  json_decref(variables);
  return ok;
}

bool chat_encode(const Chat *chat, const Conversation *conversation, Tokens *tokens, Error *error) {
  Conversation own = *conversation;
  // Some templates announce tools even if the list is empty.
  if (!own.raw && json_is_array(own.tools) && !json_array_size(own.tools)) own.tools = NULL;
  Text text = {0}, authors = {0};
  bool ok = render(chat, &own, &text, &authors, error) &&
            guard_encode(&chat->guard, chat->tokenizer, text_slice(&text),
                         (const uint8_t *)authors.bytes, tokens, error) &&
            (tokens->count || FAIL(error, "the chat template wrote nothing"));
  free(text.bytes);
  free(authors.bytes);
  return ok;
}

int32_t chat_end_of_turn(const Chat *chat) {
  const char *token =
      json_string_value(json_object_get(json_object_get(chat->asset, "tokens"), "eos_token"));
  Tokens tokens = {0};
  bool ok = token && tokenizer_encode(chat->tokenizer, token, strlen(token),
                                      (EncodeOptions){.role = TEXT_BARE}, &tokens, &(Error){0});
  int32_t id = ok && tokens.count == 1 ? tokens.ids[0] : -1;
  tokens_free(&tokens);
  return id;
}
