/* The table of flags, which drives both the parser and --help. */
#pragma once

#include "cli/commands.h"

/* Sets of commands. */
enum {
    SAMPLERS = GENERATE | SERVE,
    SPECULATORS = SAMPLERS | BENCH | PLAN,
    RUNNERS = SAMPLERS | PERPLEXITY | VERIFY | LOGITS | BENCH,
    PLANNERS = RUNNERS | PLAN,
    EVERY = PLANNERS | TOKENIZE | DETOKENIZE | PULL,
};

/* Each kind names the type of its field in `settings`. */
typedef enum {
    FLAG_HEADING, /* not a flag: its help heads the rows below it */
    FLAG_SWITCH,  /* bool */
    FLAG_TEXT,    /* const char *, which may be empty */
    FLAG_NAME,    /* const char * */
    FLAG_CHOICE,  /* const char *: one of the words of the placeholder, "a|b|c" */
    FLAG_INT,     /* int */
    FLAG_LENGTH,  /* int: a count of tokens, such as 32k; auto leaves it unset */
    FLAG_INT64,   /* int64_t */
    FLAG_REAL,    /* double */
    FLAG_SIZE,    /* uint64_t */
    FLAG_IDS,     /* value_list */
    FLAG_SHARES,  /* value_list */
    FLAG_SIZES,   /* value_list */
    FLAG_TEXTS,   /* value_list, which each use adds to */
    FLAG_WORDS,   /* value_list, of all the words up to the next flag */
    FLAG_JSON,    /* const char *: an object, of which --flag.key sets one member */
} flag_kind;

enum { MAX_ALIASES = 2 };

typedef struct {
    const char *name, *placeholder; /* a name with no dash is an operand, such as FILE */
    flag_kind kind;
    size_t offset;
    unsigned commands; /* those that use it. The others ignore it, unless it is exclusive */
    const char *help;
    double least, most;
    bool above_least; /* `least` itself is not allowed */
    bool automatic;   /* an int that also takes "auto", which gives AUTOMATIC */
    bool exclusive;   /* it names an input or an output, so ignoring it would mislead */
    const char *aliases[MAX_ALIASES];
    size_t sweep; /* where `bench` and `plan` keep their list of values; 0 for no list */
} flag;

/* Ends with a row that has no help. */
extern const flag flags[];

/* The name for 0, and then the aliases. NULL past the last, and for a heading or an operand. */
static inline const char *flag_spelling(const flag *option, int index) {
    if (!option->name || *option->name != '-' || index > MAX_ALIASES)
        return NULL;
    return index == 0 ? option->name : option->aliases[index - 1];
}

const flag *flag_find(const char *name, infer_error *error);
/* Gives a flag that takes a value that value, which it may borrow. */
bool flag_set(settings *args, const flag *option, const char *text, infer_error *error);

/* Fills `args` from the words that follow the program's name. Release `args->memory`, even after
 * a failure. */
bool parse_command_line(char **words, const command **chosen, settings *args, infer_error *error);

void print_help(const command *chosen);
