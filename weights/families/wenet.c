#include "weights/families/wenet.h"

#include "base/names.h"
#include "weights/checkpoint/yaml_config.h"
#include "weights/families/family.h"

#include <math.h>
#include <stdlib.h>

static const char SPACE_MARK[] = "\u2581";

static bool has_file(const Folder *folder, const char *name, char path[PATH_MAX]) {
  bool found = false;
  return folder_find(folder, name, path, &found, &(Error){0}) && found;
}

bool wenet_recognise(const Folder *folder) {
  char path[PATH_MAX];
  return !folder->hub &&
         (has_file(folder, "train.yaml", path) || has_file(folder, "final.pt", path) ||
          has_file(folder, "final.zip", path));
}

// Refuses any other value than those in `only`, a JSON object written with single quotes.
static void insist(Config *config, const char *only) {
  Config usual = {json_object(), config->file, config->error, config->failed};
  config_assume(&usual, only);
  config_leave(config, &usual);
  const char *key;
  json_t *value;
  json_object_foreach(usual.json, key, value) {
    if (config_get(config, key) && !json_equal(config_get(config, key), value))
      config_refuse(config, key);
  }
  config_close(&usual);
}

static Config enter(Config *config, const char *key) {
  return config_enter(config, config_get(config, key), key);
}

static void describe_features(CtcSpec *ctc, Config *config) {
  Config data = enter(config, "dataset_conf");
  insist(&data, "{'feats_type': 'fbank'}");
  Config rate = enter(&data, "resample_conf");
  insist(&rate, "{'resample_rate': 16000}");
  config_leave(&data, &rate);
  Config bank = enter(&data, "fbank_conf");
  insist(&bank, "{'frame_length': 25, 'frame_shift': 10, 'window_type': 'povey'}");
  ctc->bands = config_size(&bank, "num_mel_bins", 80);
  if (ctc->bands > MAX_SPEECH_BANDS) config_refuse(&bank, "num_mel_bins");
  config_leave(config, &bank);
  if (config_size(config, "input_dim", ctc->bands) != ctc->bands)
    config_fail(config, "input_dim is not num_mel_bins, %d", ctc->bands);
}

static void describe_stack(StackSpec *stack, Config *keys, int width) {
  insist(keys,
         "{'normalize_before': true, 'concat_after': false, 'layer_norm_type': 'layer_norm', "
         "'mlp_type': 'position_wise_feed_forward', 'n_kv_head': null, 'head_dim': null}");
  stack->width = width;
  stack->ff_size = config_size(keys, "linear_units", 2048);
  stack->layers = config_get(keys, "num_blocks") ? family_layers(keys, "num_blocks") : 6;
  stack->heads = stack->kv_heads = config_size(keys, "attention_heads", 4);
  stack->head_size = width / stack->heads;
  if (width % stack->heads)
    config_fail(keys, "attention_heads does not divide output_size, %d", width);
  stack->attention_scale = 1 / sqrtf((float)stack->head_size);
}

static void describe_subsampling(CtcSpec *ctc, Config *keys, int width) {
  const char *kind = config_string(keys, "input_layer", "conv2d");
  bool by_six = !strcmp(kind, "conv2d6"), by_eight = !strcmp(kind, "conv2d8");
  if (!by_six && !by_eight && strcmp(kind, "conv2d") != 0) config_refuse(keys, "input_layer");
  ctc->convolutions = 2 + by_eight;
  for (int i = 0; i < ctc->convolutions; i++) {
    ctc->taps[i] = by_six && i ? 5 : 3;
    ctc->strides[i] = by_six && i ? 3 : 2;
    ctc->channels[i] = width;
  }
  ctc->front_activation = ACTIVATION_RELU;
}

// Returns whether its filters have batch norms.
static bool describe_encoder(ModelSpec *spec, Config *config) {
  CtcSpec *ctc = &spec->ctc;
  Config keys = enter(config, "encoder_conf");
  insist(&keys,
         "{'pos_enc_layer_type': 'rel_pos', 'selfattention_layer_type': 'rel_selfattn', "
         "'macaron_style': true, 'use_cnn_module': true, 'final_norm': true}");
  int width = config_size(&keys, "output_size", 256);
  if (width > WIDEST_FILTER) config_refuse(&keys, "output_size");
  spec->encoder.input = INPUT_FRAMES;
  describe_stack(&spec->encoder, &keys, width);
  // One more column holds what a key's position adds to its score; see wenet_tensors.c.
  spec->encoder.head_size = spec->encoder.head_size / 8 * 8 + 8;
  describe_subsampling(ctc, &keys, width);
  spec->norm = NORM_LAYER;
  spec->norm_epsilon = (float)config_positive(&keys, "norm_eps", 1e-5);
  ctc->layer_activation = config_activation(&keys, "activation_type", "swish");
  ctc->filter_taps = config_size(&keys, "cnn_module_kernel", 15);
  ctc->causal = config_flag(&keys, "causal", false);
  bool dynamic = config_flag(&keys, "use_dynamic_chunk", false);
  ctc->chunk = dynamic ? 0 : config_count(&keys, "static_chunk_size", 0);
  ctc->streams = dynamic || ctc->chunk;
  const char *norm = config_string(&keys, "cnn_module_norm", "batch_norm");
  bool batch_norm = !strcmp(norm, "batch_norm");
  if (!batch_norm && strcmp(norm, "layer_norm") != 0) config_refuse(&keys, "cnn_module_norm");
  config_leave(config, &keys);
  return batch_norm;
}

static void describe_decoders(ModelSpec *spec, Config *config) {
  const char *kind = config_string(config, "decoder", "bitransformer");
  bool both = !strcmp(kind, "bitransformer");
  if (!both && strcmp(kind, "transformer") != 0) config_refuse(config, "decoder");
  Config keys = enter(config, "decoder_conf");
  insist(&keys, "{'input_layer': 'embed', 'use_output_layer': true, 'src_attention': true}");
  describe_stack(&spec->decoder, &keys, spec->encoder.width);
  if ((float)config_positive(&keys, "norm_eps", 1e-5) != spec->norm_epsilon)
    config_fail(&keys, "xfrun needs the same norm_eps in the encoder and the decoder");
  spec->decoder.vocabulary = spec->ctc.units;
  spec->decoder.embedding_scale = sqrtf((float)spec->decoder.width);
  spec->activation = config_activation(&keys, "activation_type", "relu");
  if (both && config_count(&keys, "r_num_blocks", 0))
    spec->ctc.reverse_layers = family_layers(&keys, "r_num_blocks");
  config_leave(config, &keys);
}

static void describe_search(Model *model, Config *config) {
  CtcSpec *ctc = &model->spec.ctc;
  Config weights = enter(config, "model_conf");
  bool has_decoder = config_number(&weights, "ctc_weight", 0.5) < 1;  // or it was never trained
  float reverse_weight = (float)config_number(&weights, "reverse_weight", 0);
  config_leave(config, &weights);
  if (has_decoder) describe_decoders(&model->spec, config);
  if (ctc->reverse_layers) ctc->reverse_weight = reverse_weight;
  Config head = enter(config, "ctc_conf");
  ctc->blank_id = config_id(&head, "ctc_blank_id", 0);
  Config tokenizer = config_enter(&head, config_get(config, "tokenizer_conf"), "tokenizer_conf");
  Config tokens = enter(&tokenizer, "special_tokens");
  model->search.start_id = config_id(&tokens, "<sos>", ctc->units - 1);
  int32_t end = config_id(&tokens, "<eos>", ctc->units - 1);
  config_leave(config, &tokens);
  config->failed =
      config->failed || !model_copy_ids(model, &end, 1, &model->search.end_ids, config->error);
}

// The whole file, closed by a NUL.
static char *read_text(Model *model, const Folder *folder, const char *name, Error *error) {
  char path[PATH_MAX];
  size_t size = 0;
  const char *data = folder_find(folder, name, path, NULL, error)
                         ? model_map_file(model, path, &size, error)
                         : NULL;
  char *text = data ? model_allocate(model, size + 1, error) : NULL;
  return text ? memcpy(text, data, size) : NULL;
}

static bool read_unit(char *line, char **names, int units) {
  char *rest, *name = strtok_r(line, " \t\r", &rest), *number = strtok_r(NULL, " \t\r", &rest),
              *end;
  if (!name) return true;
  long id = number ? strtol(number, &end, 10) : -1;
  if (id < 0 || id >= units || *end || strtok_r(NULL, " \t\r", &rest) ||
      !utf8_is_valid(slice_of(name)))
    return false;
  for (char *mark; (mark = strstr(name, SPACE_MARK));) {
    *mark = ' ';
    memmove(mark + 1, mark + strlen(SPACE_MARK), strlen(mark + strlen(SPACE_MARK)) + 1);
  }
  names[id] = name;
  return true;
}

// Older folders call the file words.txt.
static bool read_units(Model *model, const Folder *folder, Error *error) {
  char path[PATH_MAX];
  bool older = !has_file(folder, "units.txt", path) && has_file(folder, "words.txt", path);
  const char *file = older ? "words.txt" : "units.txt";
  int units = model->spec.ctc.units;
  char *text = read_text(model, folder, file, error);
  if (!text) return false;
  if (strlen(text) < (size_t)units)
    return FAIL(error, "%s has fewer than output_dim, %d, units", file, units);
  char **names = (char **)model_allocate(model, (size_t)units * sizeof *names, error);
  for (int line = 1; names && text; line++)
    if (!read_unit(strsep(&text, "\n"), names, units))
      return FAIL(error, "%s: line %d is not a unit in UTF-8 and an id under %d", file, line,
                  units);
  for (int id = 0; names && id < units; id++)
    if (names[id] ? !model_add_label(model, names[id], error)
                  : !FAIL(error, "%s has no unit with the id %d", file, id))
      return false;
  return names != NULL;
}

// Both forms give the sums, their count, and the sums of squares.
static bool read_kaldi_sums(const char *text, int bands, double *sums) {
  text += strspn(text, " \t\r\n");
  if (*text++ != '[') return false;
  for (int i = 0; i < 2 * bands + 2; i++) {
    char *end;
    sums[i] = strtod(text, &end);
    if (end == text) return false;
    text = end;
  }
  return text[strspn(text, " \t\r\n")] == ']';
}

static bool read_json_sums(const char *text, size_t bands, double *sums) {
  json_t *all = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
  const json_t *plain = json_object_get(all, "mean_stat"),
               *squares = json_object_get(all, "var_stat");
  bool ok = json_array_size(plain) == bands && json_array_size(squares) == bands;
  for (size_t i = 0; ok && i < bands; i++) {
    sums[i] = json_number_value(json_array_get(plain, i));
    sums[bands + 1 + i] = json_number_value(json_array_get(squares, i));
  }
  sums[bands] = json_number_value(json_object_get(all, "frame_num"));
  json_decref(all);
  return ok;
}

static bool read_statistics(Model *model, const Folder *folder, float *means, float *scales,
                            Error *error) {
  int bands = model->spec.ctc.bands;
  double sums[2 * MAX_SPEECH_BANDS + 2] = {0};
  const char *text = read_text(model, folder, "global_cmvn", error);
  if (!text) return false;
  if (!(read_kaldi_sums(text, bands, sums) || read_json_sums(text, (size_t)bands, sums)) ||
      !(sums[bands] > 0))
    return FAIL(error, "global_cmvn does not hold sums for %d bands, as JSON or Kaldi's text",
                bands);
  for (int i = 0; i < bands; i++) {
    double mean = sums[i] / sums[bands];
    means[i] = (float)mean;
    scales[i] = (float)(1 / sqrt(fmax(sums[bands + 1 + i] / sums[bands] - mean * mean, 1e-20)));
  }
  return true;
}

static void import_statistics(Import *import, const Folder *folder, const Config *config) {
  if (import_find(import, "encoder.global_cmvn.mean")) {
    import_tensor(import, "encoder.feature_mean", "encoder.global_cmvn.mean");
    import_tensor(import, "encoder.feature_scale", "encoder.global_cmvn.istd");
    return;
  }
  int bands = import->model->spec.ctc.bands;
  float *means = import_computed(import, "encoder.feature_mean", 1, bands);
  float *scales = import_computed(import, "encoder.feature_scale", 1, bands);
  for (int i = 0; scales && i < bands; i++) scales[i] = 1;
  if (means && scales && (config_get(config, "cmvn") || config_get(config, "cmvn_file")))
    import->failed = !read_statistics(import->model, folder, means, scales, import->error);
}

static bool read_tensors(Model *model, const Folder *folder, const char *weights, Config *config,
                         bool batch_norm) {
  char path[PATH_MAX];
  StateDict dict = {.model = model};
  if (!(weights || folder_find(folder, "final.pt", path, NULL, config->error)) ||
      !state_dict_read_file(&dict, weights ? weights : path, config->error))
    return false;
  Import import = {.model = model,
                   .dict = &dict,
                   .prefix = "",
                   .error = config->error,
                   .described_by = config->file};
  import_statistics(&import, folder, config);
  wenet_import(&import, batch_norm);
  return import_finish(&import);
}

bool wenet_read(Model *model, const Folder *folder, const char *weights, Error *error) {
  char path[PATH_MAX];
  if (weights ? path_ends_with(weights, ".zip")
              : !has_file(folder, "final.pt", path) && has_file(folder, "final.zip", path))
    return FAIL(error,
                "final.zip is WeNet's TorchScript export, which xfrun does not read; take the "
                "checkpoint model, with final.pt and train.yaml");
  Config config = config_open_yaml(folder, "train.yaml", error);
  insist(&config,
         "{'model': 'asr_model', 'encoder': 'conformer', 'ctc': 'ctc', 'cmvn': 'global_cmvn', "
         "'predictor': null}");
  model->family = "wenet";
  model->spec.ctc.units = config_size(&config, "output_dim", REQUIRED);
  describe_features(&model->spec.ctc, &config);
  bool batch_norm = describe_encoder(&model->spec, &config);
  describe_search(model, &config);
  bool ok = !config.failed && read_units(model, folder, error) &&
            read_tensors(model, folder, weights, &config, batch_norm);
  return config_close(&config) && ok;
}
