/* The command line as a list, before any value is read:
 *
 *     words, and the file of --config -> arguments -> vllm_translate -> settings */
#pragma once

#include "cli/flags.h"

#define USAGE(error, ...) FAIL(error, INFER_ERROR_ARGUMENT, __VA_ARGS__)

/* A switch's values. */
#define SWITCH_ON "true"
#define SWITCH_OFF "false"

typedef enum { TAKES_NOTHING, TAKES_VALUE, TAKES_VALUES } arity;

typedef struct {
    const char *label; /* what messages call it: the flag as it was typed */
    const char *name;  /* as one of the two tables has it; NULL for an operand */
    const char *key;   /* what follows the first dot in --flag.key; or NULL */
    const char *value;
    const flag *own; /* NULL if only vLLM has it */
    arity takes;
    bool negated;   /* it was typed as the opposite of that switch */
    bool continues; /* it is one more value of the argument before it */
} argument;

/* Start from {.memory = ...}. */
typedef struct {
    arena *memory;
    argument *items;
    size_t count;
} argument_list;

bool arguments_add(argument_list *list, argument next, infer_error *error);

/* Fills in all but the value, from a word such as "--max_tokens" or "--hf-overrides.rope_theta=1".
 * The error for an unknown flag suggests any that is near. */
bool argument_identify(arena *memory, const char *word, argument *found, infer_error *error);

static inline const char *argument_switch(const argument *of, bool on) {
    return on != of->negated ? SWITCH_ON : SWITCH_OFF;
}

/* Adds the flags and operands among `words`, which end with NULL. */
bool arguments_split(argument_list *list, char **words, infer_error *error);

/* Adds the flags of a YAML file, whose keys are their names without the first two dashes. */
bool arguments_read_file(argument_list *list, const char *path, infer_error *error);
