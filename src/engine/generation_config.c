/* The model author's defaults for generating. */
#include <limits.h>

#include "base/file.h"
#include "base/numbers.h"
#include "engine/api.h"
#include "engine/reply.h"

const infer_request_options PLAIN_REQUEST = {
    .size = sizeof(infer_request_options),
    .max_tokens = -1,
    .top_p = 1,
    .repetition_penalty = 1,
    .seed = -1,
    .logprobs = -1,
};

static void read_end_tokens(const config *c, end_tokens *ends) {
    static const char key[] = "eos_token_id";
    const json *node = config_node(c, key);
    bool is_list = json_is(node, JSON_ARRAY);
    for (uint32_t i = 0; node && i < (is_list ? node->count : 1); i++) {
        int64_t id;
        if (!json_integer(is_list ? &node->items[i] : node, -1, INT32_MAX, &id))
            config_refuse(c, INFER_ERROR_FILE, key, "%s must be a token id or a list of them", key);
        else if (ends->count == MAX_END_TOKENS)
            config_refuse(c, INFER_ERROR_FILE, key, "%s is past the limit of %d end tokens", key,
                          MAX_END_TOKENS);
        else
            ends->ids[ends->count++] = (int32_t)id;
    }
}

static float read_share(const config *c, const char *key, float fallback) {
    double share = config_number_or(c, key, fallback);
    if (share > 1)
        config_refuse(c, INFER_ERROR_FILE, key, "%s must be from 0 to 1", key);
    return (float)share;
}

/* As in transformers, a model is greedy unless do_sample says otherwise. */
static float read_temperature(const config *c) {
    if (config_flag(c, "do_sample"))
        return (float)config_number_or(c, "temperature", 1);
    const json *idle = config_node(c, "temperature");
    if (json_is(idle, JSON_NUMBER) && idle->number != 0 && idle->number != 1)
        log_line(c->callbacks, INFER_LOG_NOTE,
                 "%s:%d: its temperature of %g is unused, as do_sample is not true", c->path,
                 idle->line, idle->number);
    return 0;
}

/* ---- Keys that we do not obey ---- */

/* Those that we read, and those that cannot change a token. The settings of beam search are among
 * them, as num_beams gets the warning. */
static const char HARMLESS_KEYS[] =
    " do_sample temperature top_k top_p min_p repetition_penalty eos_token_id stop_strings"
    " suppress_tokens begin_suppress_tokens bad_words_ids min_new_tokens max_length max_new_tokens"
    " bos_token_id pad_token_id decoder_start_token_id transformers_version _from_model_config"
    " _commit_hash use_cache cache_config max_cache_len prefill_chunk_size compile_config"
    " disable_compile continuous_batching_config output_attentions output_hidden_states"
    " output_scores output_logits return_dict_in_generate renormalize_logits remove_invalid_values"
    " early_stopping length_penalty num_beam_groups diversity_penalty low_memory use_mtp"
    " prompt_lookup_num_tokens max_matching_ngram_size num_assistant_tokens assistant_early_exit"
    " num_assistant_tokens_schedule assistant_confidence_threshold assistant_lookbehind"
    " target_lookbehind ";

/* transformers' other settings, each with the values at which it does nothing. */
static const char NEUTRAL_VALUES[] =
    "{\"num_beams\": [1], \"num_return_sequences\": [1], \"min_length\": [0, 1], \"max_time\": [],"
    "\"typical_p\": [1], \"top_h\": [0], \"epsilon_cutoff\": [0], \"eta_cutoff\": [0],"
    "\"guidance_scale\": [1], \"penalty_alpha\": [0], \"dola_layers\": [], \"sequence_bias\": [[]],"
    "\"no_repeat_ngram_size\": [0], \"encoder_no_repeat_ngram_size\": [0],"
    "\"encoder_repetition_penalty\": [1], \"exponential_decay_length_penalty\": [],"
    "\"forced_bos_token_id\": [], \"forced_eos_token_id\": [], \"force_words_ids\": [],"
    "\"force_bos_token_to_be_generated\": [false], \"constraints\": [], \"token_healing\": [false],"
    "\"watermarking_config\": [], \"is_assistant\": [false], \"assistant_ensemble_weight\": [],"
    "\"speculation_type\": [], \"cache_implementation\": [\"dynamic\", \"static\", \"hybrid\","
    "\"hybrid_chunked\", \"sliding_window\", \"offloaded\", \"offloaded_static\"]}";

enum { MAX_WARNINGS = 64 };

static bool is_harmless(const json *member) {
    for (const char *word = HARMLESS_KEYS + 1; *word; word = strchr(word, ' ') + 1)
        if (strcspn(word, " ") == member->key_length &&
            memcmp(word, member->key, member->key_length) == 0)
            return true;
    return false;
}

static bool is_among(const json *node, const json *list) {
    JSON_EACH (item, list) {
        if (json_same(node, item))
            return true;
    }
    return false;
}

/* A key that we have never heard of gets a warning too, unless the file also describes the model.
 */
static void warn_of_unsupported(const config *c, bool own_file) {
    arena scratch = {0};
    const json *neutral =
        json_parse(&scratch, "neutral values", NEUTRAL_VALUES, strlen(NEUTRAL_VALUES), c->error);
    int warnings = 0;
    JSON_EACH (member, neutral ? c->root : NULL) {
        const json *values = json_get(neutral, member->key);
        if (!json_is_set(member) || is_among(member, values) || is_harmless(member) ||
            (!values && !own_file))
            continue;
        if (++warnings > MAX_WARNINGS) {
            log_line(c->callbacks, INFER_LOG_WARNING, "%s: yet more keys are ignored", c->path);
            break;
        }
        log_line(c->callbacks, INFER_LOG_WARNING, "%s:%d: %s is not supported, and is ignored",
                 c->path, member->line, member->key);
    }
    arena_free(&scratch);
    if (config_node(c, "max_length") || config_node(c, "max_new_tokens"))
        log_line(c->callbacks, INFER_LOG_DETAIL,
                 "%s: max_length and max_new_tokens are not read; each request has its own limit",
                 c->path);
}

/* ---- The file ---- */

static void read_stop_strings(const config *c, infer_request_options *to, arena *memory) {
    static const char key[] = "stop_strings";
    const json *node = config_node(c, key);
    if (!node)
        return;
    bool is_list = json_is(node, JSON_ARRAY);
    size_t count = is_list ? node->count : 1;
    const char **stops = ARENA_NEW(memory, const char *, count, c->error);
    for (size_t i = 0; stops && i < count; i++) {
        const json *item = is_list ? &node->items[i] : node;
        stops[i] = json_text(item);
        if (!stops[i] || strlen(stops[i]) != item->count) {
            config_refuse(c, INFER_ERROR_FILE, key, "%s must be a string or a list of them", key);
            return;
        }
    }
    infer_error fault;
    if (stops && !reply_check_stops(stops, count, &fault))
        config_refuse(c, INFER_ERROR_FILE, key, "%s: %s", key, fault.message);
    to->stop = stops;
    to->stop_count = count;
}

static void read_sampling(const config *c, infer_request_options *to) {
    *to = PLAIN_REQUEST;
    to->temperature = read_temperature(c);
    int top_k = config_node(c, "top_k") ? config_integer(c, "top_k", -1, INT_MAX) : 0;
    to->top_k = top_k > 0 ? top_k : 0;
    to->top_p = read_share(c, "top_p", 1);
    to->min_p = read_share(c, "min_p", 0);
    if (config_node(c, "repetition_penalty"))
        to->repetition_penalty = (float)config_positive(c, "repetition_penalty");
    log_line(c->callbacks, INFER_LOG_DETAIL, "the model's sampling defaults are those of %s",
             c->path);
}

bool generation_config_read(infer_model *self, const infer_callbacks *callbacks,
                            infer_error *error) {
    static const char name[] = "generation_config.json";
    config main = self->model.config;
    main.callbacks = callbacks;
    main.error = error;
    config own = {.callbacks = callbacks, .error = error};
    const char *path = arena_format(&self->memory, error, "%s/%s", self->model.folder, name);
    if (!path || (file_exists(path) && !config_open(&own, &self->memory, self->model.folder, name)))
        return false;
    /* Older folders keep these in config.json, where transformers still looks for them. */
    config bare = config_within(&main, main.root);
    const config *c = own.root ? &own : &bare;
    read_sampling(c, &self->request_defaults);
    read_stop_strings(c, &self->request_defaults, &self->memory);
    read_end_tokens(c, &self->end_tokens);
    token_run ends = {self->end_tokens.ids, self->end_tokens.count};
    self->bans = token_bans_read(c, self->info.vocab_size, ends, &self->memory);
    warn_of_unsupported(c, c == &own);
    if (main.outer) {
        config outer = config_within(&main, main.outer);
        read_end_tokens(&outer, &self->end_tokens);
    }
    /* The family's usual end token is only for a folder that names none. */
    if (self->end_tokens.count > 0)
        main.defaults = NULL;
    if (c == &own || self->end_tokens.count == 0)
        read_end_tokens(&main, &self->end_tokens);
    return error->status == INFER_OK;
}
