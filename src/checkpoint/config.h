/* Typed, checked reading of config.json and its like.
 *
 * A bad value goes to the error, if it is the first, and the getter returns a harmless one. So a
 * family reads all its keys in a row, and its caller checks once. */
#pragma once

#include "base/json.h"

enum { CONFIG_MAX_SIZE = 1 << 24 };

typedef struct {
    const char *path;
    const json *root;
    const json *outer;    /* the whole file, if `root` is the text model inside it; else NULL */
    const json *defaults; /* for keys that are absent; a null in the file stays null */
    bool *logged;         /* for each of the defaults, whether its use has been logged */
    const infer_callbacks *callbacks;
    infer_error *error; /* its status must start as INFER_OK */
} config;

/* Reads FOLDER/NAME into `self`, whose callbacks and error are set. */
bool config_open(config *self, arena *memory, const char *folder, const char *name);

/* `text` is a JSON object. The first use of each default is logged, as a detail. */
bool config_set_defaults(config *self, arena *memory, const char *text);

/* A view of an object inside the config. */
config config_within(const config *self, const json *object);

/* For a key that may be at either level: a view of the whole file if it is set there, else `self`.
 */
config config_with(const config *self, const char *key);

/* Records "PATH:LINE: ...", with the line of `key` if the file has it. An override has line 0. */
void config_refuse(const config *self, infer_status status, const char *key, const char *format,
                   ...) PRINTF_LIKE(4);

/* The node, or NULL when it is absent or null. */
const json *config_node(const config *self, const char *key);

/* Of two names for one setting, the one that the file has; else `key`. They must not conflict. */
const char *config_either(const config *self, const char *key, const char *other_key);

/* Refuses two values that are both set, and differ. */
void config_refuse_conflict(const config *self, const json *a, const json *b);

/* These refuse a key that is absent or null. */
int config_integer(const config *self, const char *key, int least, int most);
int config_size(const config *self, const char *key);        /* from 1 to CONFIG_MAX_SIZE */
double config_number(const config *self, const char *key);   /* finite, and not negative */
double config_positive(const config *self, const char *key); /* finite, and above 0 */
const char *config_text(const config *self, const char *key);

/* These allow an absent or null key. */
int config_size_or(const config *self, const char *key, int fallback);
double config_number_or(const config *self, const char *key, double fallback);
bool config_flag(const config *self, const char *key);

/* These refuse, by name, any value but the one that we implement. They allow an absent key. */
void config_require_text(const config *self, const char *key, const char *supported);
void config_require_flag(const config *self, const char *key, bool supported);
void config_require_null(const config *self, const char *key);
