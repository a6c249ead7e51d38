#include "checkpoint/config.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

#define MAX_FILE_BYTES (16 * MEBIBYTE)
enum { NUMBER_BYTES = 32 };

bool config_open(config *self, arena *memory, const char *folder, const char *name) {
    self->path = arena_format(memory, self->error, "%s/%s", folder, name);
    self->root = self->path ? json_read(memory, self->path, MAX_FILE_BYTES, self->error) : NULL;
    if (self->root && !json_is(self->root, JSON_OBJECT))
        return FAIL(self->error, INFER_ERROR_FILE, "%s is not a JSON object", self->path);
    return self->root;
}

bool config_set_defaults(config *self, arena *memory, const char *text) {
    self->defaults = json_parse(memory, "defaults", text, strlen(text), self->error);
    if (!self->defaults)
        return false;
    self->logged = ARENA_NEW(memory, bool, self->defaults->count, self->error);
    return self->logged;
}

config config_within(const config *self, const json *object) {
    config inner = *self;
    inner.root = object;
    inner.outer = inner.defaults = NULL;
    return inner;
}

config config_with(const config *self, const char *key) {
    return json_is_set(json_get(self->outer, key)) ? config_within(self, self->outer) : *self;
}

void config_refuse(const config *self, infer_status status, const char *key, const char *format,
                   ...) {
    if (self->error->status != INFER_OK)
        return;
    char cause[sizeof self->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const json *node = json_get(self->root, key);
    if (node && node->line == 0)
        error_set(self->error, status, "%s, as overridden: %s", self->path, cause);
    else if (node)
        error_set(self->error, status, "%s:%d: %s", self->path, node->line, cause);
    else
        error_set(self->error, status, "%s: %s", self->path, cause);
}

static const json *take_default(const config *self, const char *key) {
    const json *node = json_get(self->defaults, key);
    if (!node || self->logged[node - self->defaults->items])
        return node;
    self->logged[node - self->defaults->items] = true;
    char number[NUMBER_BYTES];
    const char *shown = number;
    if (node->kind == JSON_NUMBER)
        snprintf(number, sizeof number, "%.10g", node->number);
    else if (node->kind == JSON_BOOL)
        shown = node->boolean ? "true" : "false";
    else
        shown = json_text(node) ? node->text : "used";
    log_line(self->callbacks, INFER_LOG_DETAIL, "%s has no %s; the family's default is %s",
             self->path, key, shown);
    return node;
}

const json *config_node(const config *self, const char *key) {
    const json *node = json_get(self->root, key);
    if (!node)
        node = take_default(self, key);
    return json_is_set(node) ? node : NULL;
}

void config_refuse_conflict(const config *self, const json *a, const json *b) {
    if (json_is_set(a) && json_is_set(b) && !json_same(a, b))
        config_refuse(self, INFER_ERROR_FILE, "",
                      "%s (line %d) and %s (line %d) conflict; keep one of them", a->key, a->line,
                      b->key, b->line);
}

const char *config_either(const config *self, const char *key, const char *other_key) {
    const json *other = json_get(self->root, other_key);
    config_refuse_conflict(self, json_get(self->root, key), other);
    return json_is_set(other) ? other_key : key;
}

static const char *quotes_hint(const json *node) {
    return json_text(node) ? ", without quotes" : "";
}

int config_integer(const config *self, const char *key, int least, int most) {
    int64_t number = least;
    const json *node = config_node(self, key);
    if (!json_integer(node, least, most, &number))
        config_refuse(self, INFER_ERROR_FILE, key, "%s must be a whole number from %d to %d%s", key,
                      least, most, quotes_hint(node));
    return (int)number;
}

int config_size(const config *self, const char *key) {
    return config_integer(self, key, 1, CONFIG_MAX_SIZE);
}

double config_number(const config *self, const char *key) {
    const json *node = config_node(self, key);
    if (json_is(node, JSON_NUMBER) && node->number >= 0 && isfinite((float)node->number))
        return node->number;
    config_refuse(self, INFER_ERROR_FILE, key, "%s must be a finite number, and not negative%s",
                  key, quotes_hint(node));
    return 1;
}

double config_positive(const config *self, const char *key) {
    double number = config_number(self, key);
    if ((float)number > 0)
        return number;
    config_refuse(self, INFER_ERROR_FILE, key, "%s must be above 0", key);
    return 1;
}

const char *config_text(const config *self, const char *key) {
    const char *text = json_text(config_node(self, key));
    if (!text)
        config_refuse(self, INFER_ERROR_FILE, key, "%s must be given, as a string", key);
    return text ? text : "";
}

int config_size_or(const config *self, const char *key, int fallback) {
    return config_node(self, key) ? config_size(self, key) : fallback;
}

double config_number_or(const config *self, const char *key, double fallback) {
    return config_node(self, key) ? config_number(self, key) : fallback;
}

bool config_flag(const config *self, const char *key) {
    const json *node = config_node(self, key);
    if (node && !json_is(node, JSON_BOOL))
        config_refuse(self, INFER_ERROR_FILE, key, "%s must be true or false", key);
    return json_is(node, JSON_BOOL) && node->boolean;
}

void config_require_text(const config *self, const char *key, const char *supported) {
    if (config_node(self, key) && strcmp(config_text(self, key), supported) != 0)
        config_refuse(self, INFER_ERROR_UNSUPPORTED, key, "%s \"%s\" is not supported, only \"%s\"",
                      key, config_text(self, key), supported);
}

void config_require_flag(const config *self, const char *key, bool supported) {
    if (config_node(self, key) && config_flag(self, key) != supported)
        config_refuse(self, INFER_ERROR_UNSUPPORTED, key, "%s is %s, which is not supported", key,
                      supported ? "false" : "true");
}

void config_require_null(const config *self, const char *key) {
    if (config_node(self, key))
        config_refuse(self, INFER_ERROR_UNSUPPORTED, key, "%s is not supported in this family",
                      key);
}
