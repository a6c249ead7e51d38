#include "frontend/request_json.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

#include "base/edit_distance.h"
#include "base/numbers.h"

#define REFUSE(error, field, format, ...)                                                          \
    FAIL(error, INFER_ERROR_ARGUMENT, "\"%s\" must be " format, (field)->key, ##__VA_ARGS__)
#define SETS(kind, member) FIELD_##kind, offsetof(infer_request_options, member)

enum { MAX_FIELD_TYPOS = 3, MAX_PENALTY = 2, MAX_BIAS = 100, MAX_ID_DIGITS = 9 };
enum { DEFAULT_COMPLETION_TOKENS = 256, DEFAULT_CHAT_TOKENS = 4096 };

typedef enum {
    FIELD_INT,
    FIELD_REAL,
    FIELD_POSITIVE,
    FIELD_SWITCH,
    FIELD_INVERSE, /* a switch that turns its option off */
    FIELD_SEED,
    FIELD_STOP,
    FIELD_LOGPROBS,
    FIELD_BIASES,
    FIELD_STOP_TOKENS,
    FIELD_SALT,
} field_kind;

typedef struct {
    const char *name;
    field_kind kind;
    size_t offset;
    double least, most;
} field_rule;

/* Of two that set one option, the later wins. */
static const field_rule rules[] = {
    {"max_tokens", SETS(INT, max_tokens), 0, INT_MAX},
    {"max_completion_tokens", SETS(INT, max_tokens), 0, INT_MAX},
    {"min_tokens", SETS(INT, min_tokens), 0, INT_MAX},
    {"temperature", SETS(REAL, temperature), 0, FLT_MAX},
    {"top_k", SETS(INT, top_k), -1, INT_MAX},
    {"top_p", SETS(REAL, top_p), 0, 1},
    {"min_p", SETS(REAL, min_p), 0, 1},
    {"repetition_penalty", SETS(POSITIVE, repetition_penalty), 0, FLT_MAX},
    {"presence_penalty", SETS(REAL, presence_penalty), -MAX_PENALTY, MAX_PENALTY},
    {"frequency_penalty", SETS(REAL, frequency_penalty), -MAX_PENALTY, MAX_PENALTY},
    {"logit_bias", SETS(BIASES, logit_bias), -MAX_BIAS, MAX_BIAS},
    {"seed", SETS(SEED, seed), -0x1p63, 0x1p64},
    {"stop", SETS(STOP, stop), 0, 0},
    {"stop_token_ids", SETS(STOP_TOKENS, stop_tokens), 0, 0},
    {"skip_special_tokens", SETS(INVERSE, keep_special_tokens), 0, 0},
    {"cache_salt", SETS(SALT, cache_salt), 0, 0},
    {"ignore_eos", SETS(SWITCH, ignore_eos), 0, 0},
    {"logprobs", SETS(LOGPROBS, logprobs), 0, INFER_MAX_LOGPROBS},
    {"top_logprobs", SETS(INT, logprobs), 0, INFER_MAX_LOGPROBS},
};

static bool read_int(const field_rule *rule, const json *field, int *option, infer_error *error) {
    int64_t number;
    if (!json_integer(field, (int64_t)rule->least, (int64_t)rule->most, &number))
        return REFUSE(error, field, "a whole number from %.0f to %.0f", rule->least, rule->most);
    *option = (int)number;
    return true;
}

static bool in_range(const field_rule *rule, const json *field) {
    return json_is(field, JSON_NUMBER) && field->number >= rule->least &&
           field->number <= rule->most;
}

static bool read_real(const field_rule *rule, const json *field, float *option,
                      infer_error *error) {
    bool positive = rule->kind == FIELD_POSITIVE;
    if (in_range(rule, field) && (!positive || (float)field->number > 0)) {
        *option = (float)field->number;
        return true;
    }
    const char *relation = positive ? "above" : "of at least";
    if (rule->most == FLT_MAX)
        return REFUSE(error, field, "a number %s %g", relation, rule->least);
    return REFUSE(error, field, "a number %s %g and at most %g", relation, rule->least, rule->most);
}

/* Clients send any 64-bit seed, signed or not. As in vLLM, -1 asks for a fresh one. */
static bool read_seed(const field_rule *rule, const json *field, int64_t *option,
                      infer_error *error) {
    if (!in_range(rule, field) || field->number != floor(field->number))
        return REFUSE(error, field, "a whole number of at most 64 bits");
    int64_t seed = (int64_t)fmodl((long double)field->number + field->rounded_off, 0x1p63L);
    *option = seed == -1 ? seed : seed & INT64_MAX;
    return true;
}

static bool read_stop(const json *field, arena *memory, infer_request_options *options,
                      infer_error *error) {
    bool is_list = json_is(field, JSON_ARRAY);
    const json *items = is_list ? field->items : field;
    size_t count = is_list ? field->count : 1;
    const char **texts = ARENA_NEW(memory, const char *, count, error);
    if (!texts)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!json_is_c_string(&items[i]))
            return REFUSE(error, field, "a string or a list of strings, none empty or with a NUL");
        texts[i] = arena_copy(memory, items[i].text, items[i].count, error);
        if (!texts[i])
            return false;
    }
    options->stop = texts;
    options->stop_count = count;
    return true;
}

/* Some clients write an empty map as [] or "". */
static bool read_biases(const field_rule *rule, const json *field, arena *memory,
                        infer_request_options *options, infer_error *error) {
    bool empty = (json_is(field, JSON_ARRAY) || json_is(field, JSON_STRING)) && field->count == 0;
    if (!empty && !json_is(field, JSON_OBJECT))
        return REFUSE(error, field, "an object from token ids to numbers, such as {\"15\": -100}");
    if (field->count > INFER_MAX_LOGIT_BIASES)
        return REFUSE(error, field, "within the limit of %d tokens", INFER_MAX_LOGIT_BIASES);
    infer_logit_bias *biases = ARENA_NEW(memory, infer_logit_bias, field->count, error);
    if (!biases)
        return false;
    options->logit_bias = biases;
    options->logit_bias_count = field->count;
    JSON_EACH (item, field) {
        size_t digits = strspn(item->key, "0123456789");
        if (digits == 0 || digits != item->key_length || digits > MAX_ID_DIGITS)
            return REFUSE(error, field, "keyed by token ids, and \"%.40s\" is not one", item->key);
        if (!in_range(rule, item))
            return REFUSE(error, field, "a number from %g to %g for token %s", rule->least,
                          rule->most, item->key);
        *biases++ = (infer_logit_bias){(int32_t)strtol(item->key, NULL, 10), (float)item->number};
    }
    return true;
}

static bool read_stop_tokens(const json *field, arena *memory, infer_request_options *options,
                             infer_error *error) {
    token_list tokens;
    if (!request_read_tokens(field, memory, &tokens, error))
        return false;
    options->stop_tokens = tokens.ids;
    options->stop_token_count = tokens.count;
    return true;
}

/* A cryptographic hash, so that no client can find a text that gives another's salt. */
static bool read_salt(const json *field, uint8_t *salt, infer_error *error) {
    if (!json_is(field, JSON_STRING) || field->count == 0)
        return REFUSE(error, field, "a string that is not empty");
    unsigned char hash[SHA256_DIGEST_LENGTH];
    if (!SHA256((const unsigned char *)field->text, field->count, hash))
        return FAIL_MEMORY(error);
    memcpy(salt, hash, INFER_SALT_BYTES);
    return true;
}

static bool read_field(const field_rule *rule, const json *field, arena *memory,
                       infer_request_options *options, infer_error *error) {
    void *option = (char *)options + rule->offset;
    switch (rule->kind) {
    case FIELD_INT:
        return read_int(rule, field, option, error);
    case FIELD_SWITCH:
    case FIELD_INVERSE:
        if (!json_is(field, JSON_BOOL))
            return REFUSE(error, field, "true or false");
        *(bool *)option = field->boolean == (rule->kind == FIELD_SWITCH);
        return true;
    case FIELD_SEED:
        return read_seed(rule, field, option, error);
    case FIELD_STOP:
        return read_stop(field, memory, options, error);
    case FIELD_STOP_TOKENS:
        return read_stop_tokens(field, memory, options, error);
    case FIELD_SALT:
        return read_salt(field, option, error);
    case FIELD_BIASES:
        return read_biases(rule, field, memory, options, error);
    case FIELD_LOGPROBS:
        if (!json_is(field, JSON_BOOL))
            return read_int(rule, field, option, error);
        options->logprobs = field->boolean ? 0 : -1;
        return true;
    default:
        return read_real(rule, field, option, error);
    }
}

bool request_read_options(const json *request, arena *memory, infer_request_options *options,
                          infer_error *error) {
    for (const field_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        const json *field = json_get(request, rule->name);
        if (json_is_set(field) && !read_field(rule, field, memory, options, error))
            return false;
    }
    options->top_k = MAX(options->top_k, 0); /* vLLM's clients say -1 for all */
    const json *wanted = json_get(request, "logprobs");
    if (json_is(wanted, JSON_BOOL) && !wanted->boolean) {
        if (options->logprobs > 0)
            return FAIL(error, INFER_ERROR_ARGUMENT, "\"top_logprobs\" needs \"logprobs\": true");
        options->logprobs = -1;
    }
    return true;
}

bool request_read_prompt_logprobs(const json *request, int *likeliest, infer_error *error) {
    static const field_rule rule = {"prompt_logprobs", .most = INFER_MAX_LOGPROBS};
    const json *field = json_get(request, rule.name);
    *likeliest = -1;
    return !json_is_set(field) || read_int(&rule, field, likeliest, error);
}

bool request_read_choice_count(const json *request, int *count, infer_error *error) {
    static const field_rule rule = {"n", .least = 1, .most = MAX_COMPLETIONS};
    const json *field = json_get(request, rule.name);
    *count = 1;
    return !json_is_set(field) || read_int(&rule, field, count, error);
}

int64_t request_choice_seed(int64_t seed, int index) {
    return seed == -1 ? seed : (int64_t)(((uint64_t)seed + (uint64_t)index) & INT64_MAX);
}

/* Ours, then the others, then NULL. */
static const char *known_name(const char *const *others, size_t index) {
    return index < COUNT_OF(rules) ? rules[index].name : others[index - COUNT_OF(rules)];
}

static bool check_known(const json *field, const char *const *others, infer_error *error) {
    const char *name;
    for (size_t i = 0; (name = known_name(others, i)); i++)
        if (strcmp(field->key, name) == 0 && field->key_length == strlen(name))
            return true;
    suggestion nearest = {.typed = field->key};
    for (size_t i = 0; (name = known_name(others, i)); i++)
        suggestion_consider(&nearest, name);
    error_set(error, INFER_ERROR_ARGUMENT, "\"%.80s\" is not a known field", field->key);
    if (nearest.distance <= MIN(MAX_FIELD_TYPOS, (int)field->key_length / 2))
        error_set(error, error->status, "%s; did you mean \"%s\"?", error->message, nearest.word);
    return false;
}

bool request_refuse_unknown(const json *request, const char *const *others, infer_error *error) {
    JSON_EACH (field, request)
        if (json_is_set(field) && !check_known(field, others, error))
            return false;
    return true;
}

bool request_read_tokens(const json *field, arena *memory, token_list *prompt, infer_error *error) {
    if (!json_is(field, JSON_ARRAY))
        return REFUSE(error, field, "a list of token ids");
    int32_t *ids = ARENA_NEW(memory, int32_t, field->count, error);
    if (!ids)
        return false;
    for (size_t i = 0; i < field->count; i++) {
        int64_t id;
        if (!json_integer(&field->items[i], 0, INT32_MAX, &id))
            return REFUSE(error, field, "a list of token ids, and item %zu is not one", i + 1);
        ids[i] = (int32_t)id;
    }
    *prompt = (token_list){.ids = ids, .count = field->count};
    return true;
}

infer_request_options request_for_prompt(const infer_request_options *defaults, token_list prompt) {
    infer_request_options options = *defaults;
    options.tokens = prompt.ids;
    options.token_count = prompt.count;
    options.new_text = prompt.is_chat && !prompt.continues;
    if (options.max_tokens == -1)
        options.max_tokens = prompt.is_chat ? DEFAULT_CHAT_TOKENS : DEFAULT_COMPLETION_TOKENS;
    return options;
}

bool request_shows_only_content(const infer_request_options *options, token_list prompt) {
    const json *tools = json_get(prompt.fields, "tools");
    return options->constraint && json_begin(tools) == json_end(tools);
}
