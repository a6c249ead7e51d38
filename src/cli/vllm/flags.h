/* What each of vLLM's flags comes to here. docs/vllm.md describes the table. */
#pragma once

#include "base/edit_distance.h"
#include "cli/arguments.h"

/* A row with none of `means`, `note` and `lacks` asks for what we do anyway. The first row that
 * matches counts; if none does, a flag that is also ours is left as it is. */
typedef struct {
    /* Both have spaces between shell patterns. "--flag.key" is one key of a JSON object. */
    const char *names;
    arity takes;
    const char *values; /* NULL for any, or for a switch that is on */
    int above;          /* unless 0, the row is only for counts above this */
    const char *means;  /* our flags, as --name=value; or one with no value, to pass it on */
    const char *note;
    const char *lacks;    /* why it is refused, and what to do instead */
    bool by_member;       /* the value is JSON, whose members are looked up one by one */
    bool is_default;      /* what it means gives way to any other flag */
    const char *silences; /* the names whose other rows it makes moot */
} vllm_flag;

/* With a NULL value, the first row of that name. */
const vllm_flag *vllm_flag_find(const char *name, const char *value);

bool vllm_matches(const char *patterns, const char *word);

/* Considers the table's names. If one is the nearest, it is kept in `word`. */
void vllm_flag_suggest(suggestion *nearest, char word[MAX_WORD_BYTES]);

/* Adds to `own` what the flags among `given` mean, and prints the notes. Of several refusals, it
 * prints all but the last, which is the error. */
bool vllm_translate(const argument_list *given, argument_list *own, infer_error *error);
