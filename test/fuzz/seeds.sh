# shellcheck shell=bash disable=SC2154
# Fills $corpus with each fuzz target's first inputs. Part of scripts/fuzz.sh.

copy_seeds() {
  find "$@" -type f | while read -r file; do cp "$file" "$corpus/${file//\//-}"; done
}

# These inputs begin with the name of the file that they stand in for.
folder_seeds() {
  find "$1" -mindepth 2 "${@:2}" -type f ! -name expected.json -printf '%P\n' |
    while read -r file; do { echo "$file" && cat "$1/$file"; } >"$corpus/${file//\//-}"; done
}

# Makes a seed of its first argument as a line, followed by standard input.
line_seed() { { echo "$1" && cat; } >"$corpus/seed-$(cksum <<<"$1" | tr ' ' -)"; }

seed_state_dict() { copy_seeds test/fuzz/state_dicts; }

seed_weight_file() { copy_seeds test/fixtures/lightseq test/fixtures/version-* -name '*.pb*'; }

seed_hdf5() { copy_seeds test/fixtures/lightseq test/fixtures/version-* -name '*.h*5'; }

seed_gguf() {
  copy_seeds test/fixtures/gguf -name '*.gguf'
  PYTHONPATH="test" python3 -c 'import gguf_by_hand, sys; gguf_by_hand.write_seeds(sys.argv[1])' "$corpus"
}

seed_quantized() {
  for folder in test/fixtures/quantized/*/; do
    local kind
    kind=$(basename "$folder")
    { echo "${kind::1}" && cat "$folder/model.safetensors"; } >"$corpus/$kind"
  done
}

seed_checkpoint() {
  folder_seeds test/fixtures -name '*.json' ! -name 'token*' ! -name 'vocab*' \
    ! -path '*/lightseq/*' ! -path '*/version-*/*' ! -name inputs.json
  folder_seeds test/fixtures \( -name train.yaml -o -name units.txt -o -name global_cmvn -o \
    -path '*/wav2vec2/vocab.json' \)
}

seed_tokenizer_files() { folder_seeds test/tokenizers; }

seed_tokenizer_assets() { :; }

seed_description() {
  for model in t5 bert-token llama marian; do
    "$build/xfrun" inspect -m "test/fixtures/$model" | sed '1,/^$/d' >"$corpus/$model"
  done
}

seed_command() {
  local text=$'>>fra<< The house, Dr. Ame\xcc\x81lie said, is 3.5 m high. Yes!\r\n\n' words
  while read -r words; do printf %s "$text" | line_seed "$words"; done <<'END'
translate -m t5 --from en --to de --max-input-tokens 24 --beam=4 --length-penalty 0.6 --ban is
translate -m marian --split-sentences --target-prefix Das --shard 1/2 --device cpu,cuda:1
generate -m gpt2 --sample --top-p 0.9 --seed 7 --stop . --max-memory 1.5GiB --raw --resume
score -m t5 --target t --prefix a: -- x
embed -m bert --pooling cls --long-lines truncate --max-input-tokens 8 -o v.npy
classify -m bert-token --format jsonl
END
  printf %s "$text" | gzip | line_seed 'tokenize -m gpt2 -o out.gz --resume'
  printf %s "$text" | iconv -f UTF-8 -t UTF-16 | line_seed 'tokenize -m bert'
  echo '5 9 3 7' | line_seed 'generate -m llama --ids --ban 4 --n-best 2 --beam 2 --format jsonl'
  printf '%s\n' '{"id":1,"text":"Hello.","from":"en","to":"de","max_tokens":9,"seed":3}' \
    '{"ids":[5,9],"target_prefix":"a"}' | line_seed 'translate -m t5 --input-format jsonl'
  echo '{"rows":[{"batch":1,"seq_len":8,"out_len":8,"beam":4,"ms":1.5}]}' |
    line_seed 'bench --batch 1,8 --seq-len 8 --baseline b'
  : | line_seed 'bench decoding 32 4 8 64 2048 30000 6 32 32 512 0 0.0 1'
}

seed_hub() {
  local commit etag described moved
  commit="x-repo-commit: $(printf '%040d' 1)" etag=$(printf 'blob 2\0{}' | sha1sum | cut -c-40)
  described="HTTP/1.1 200\n$commit\netag: W/\"$etag\"\ncontent-length: 2\n\n\f"
  local config="${described}HTTP/1.1 200\n\n{}\f"
  moved="HTTP/2 302\n$commit\nx-linked-etag: \"$(printf abcd | sha256sum | cut -c-64)\"
x-linked-size: 4\nlocation: https://storage.invalid/x\n\n\f"
  printf %b "$config$moved${moved}HTTP/2 200\n\nab\fHTTP/2 206\ncontent-range: bytes 2-3/4\n\ncd" \
    "\f$described" | line_seed model.safetensors
  printf %b "HTTP/2 429\nratelimit: \"api\";r=0;t=1\n\n\fHTTP/2 503\nretry-after: 1\n\n\f$config" \
    'HTTP/2 404\nx-error-code: EntryNotFound\n\n\f' "$described" | line_seed a/b@c
  printf %b 'HTTP/2 401\nx-error-code: GatedRepo\n\n\fHTTP/2 416\n\n' | line_seed ../x
}

# shellcheck disable=SC2016
seed_request() {
  printf %s 'So: <tool_call>{"name": "f", "arguments": {"a": [1.5]}}</tool_call>' >"$corpus/tagged"
  printf %s '{"name": "f", "parameters": {}}; {"name": "f"}' >"$corpus/bare"
  printf %s '{"messages": [{"role": "user", "content": [{"type": "text"}]}], "n": 2,
    "tool_choice": "required", "logprobs": true, "top_logprobs": 2,
    "tools": [{"function": {"name": "f", "parameters": {"$ref": "#/a"}}}]}' >"$corpus/chat"
}

seed_template() {
  local template number=0
  while read -r template; do
    number=$((number + 1))
    printf %s "$template" >"$corpus/seed-$number"
  done <<'END'
{%- for m in messages if m.content is not none -%}{{ loop.index0 ~ m['role'] | upper }}{% else %}{% endfor %}
{% set ns = namespace(n=0) %}{% for k, v in tools[0] | dictsort %}{% set ns.n = ns.n + 1 %}{% break %}{% endfor %}
{% macro f(a, b=[1, 2.5, {'c': none}]) %}{{ b | tojson(indent=2) }}{{ a[::-1] }}{% endmacro %}{{ f('abc') }}
{{ messages[0].content.strip().split(' ')[-1].replace('e', '%s') % 3 if true and 1 in [1] else 7 // 2 ** 3 }}
{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | list | length }}{# a #}
{% set a %}{{ strftime_now('%Y') }}{% endset %}{% filter trim %}{{ '{} {}'.format(a, eos_token) }}{% endfilter %}
END
}

seed_regex() {
  local regex number=0
  while read -r regex; do
    number=$((number + 1))
    printf %s "$regex" >"$corpus/seed-$number"
  done <<'END'
^(?:[A-Z]\w{2,8}|\d+?)(, (?P<name>[^\s\]a-f-]*))?$
\A(é|\x41\u00e9\ud83d\ude00|.{3}|)+\p{Lu}\P{N}[\W\D]{1,}\S\n\Z
END
}

seed_schema() {
  local schema
  while read -r schema; do line_seed "$(cksum <<<"$schema")" <<<"$schema"; done <<'END'
{"type": "object", "properties": {"a": {"$ref": "#/$defs/n"}, "é": {"enum": [1, "x", null, [0.1]]}}, "required": ["a", "b"], "additionalProperties": {"type": "boolean"}, "$defs": {"n": {"anyOf": [{"$ref": "#"}, {"const": "k", "maxLength": 3}]}}}
{"type": "array", "prefixItems": [{"type": "integer", "minimum": -12, "exclusiveMaximum": 340}], "items": {"type": ["number", "null"], "exclusiveMinimum": 0, "maximum": 2.5}, "minItems": 2, "maxItems": 4}
{"allOf": [{"type": "string", "pattern": "^(ab|[^a-y]\\d)+$", "minLength": 3}, {"maxLength": 7}], "title": "t", "$id": "a"}
{"items": [{"type": "string", "format": "date-time"}, true], "additionalItems": {"minimum": 1, "exclusiveMinimum": true}}
{"oneOf": [{"properties": {"k": {"const": "a"}, "next": {"$ref": "#"}}}, {"properties": {"k": {"enum": [1, true]}, "n": {"not": {}}}, "propertyNames": {"type": "string"}}]}
END
}

seed_document() {
  for file in test/fixtures/documents/*; do
    { echo "${file##*.}" && cat "$file"; } >"$corpus/${file##*/}"
  done
  line_seed paragraphs <test/fixtures/documents/sample.md
  printf 'red house\tRothaus\nhouse\tHaus\n' | line_seed glossary
}

seed_image() { cp test/fixtures/images/* "$corpus"; }

# The numbers are libsndfile's: float WAV, FLAC, Vorbis, Opus and MP3.
seed_audio() {
  PYTHONPATH="test" python3 - "$corpus" <<'END'
import pathlib, sys, recordings
folder, samples = pathlib.Path(sys.argv[1]), recordings.syllables(0.3, 1)
recordings.write_wav(folder / "plain", samples)
for kind in 0x10006, 0x170002, 0x200060, 0x200064, 0x230082:
    recordings.write_sound(folder / hex(kind), samples, kind)
END
}
