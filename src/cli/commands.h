/* The commands. Each has a file or a folder of its own, and a row in commands.c. */
#pragma once

#include "cli/loader.h"

/* Bits, so that a flag can name the commands that use it. */
enum {
    GENERATE = 1 << 0,
    PLAN = 1 << 1,
    VERIFY = 1 << 2,
    LOGITS = 1 << 3,
    TOKENIZE = 1 << 4,
    DETOKENIZE = 1 << 5,
    BENCH = 1 << 6,
    SERVE = 1 << 7,
    PERPLEXITY = 1 << 8,
    PULL = 1 << 9,
    COMPLETIONS = 1 << 10,
};

typedef struct {
    const char *name;
    unsigned bit;
    /* The caller closes the loader. INFER_ERROR_ARGUMENT means wrong usage. */
    bool (*run)(loader *llm, infer_error *error);
    const char *summary;
    const char *examples;
} command;

/* Ends with a row that has no name. The first runs when no command is named. */
extern const command commands[];

const command *command_find(const char *name);

bool run_generate(loader *llm, infer_error *error);
bool run_chat(loader *llm, infer_error *error);
bool run_batch(loader *llm, infer_error *error);
bool run_pull(loader *llm, infer_error *error);
bool run_serve(loader *llm, infer_error *error);
bool run_plan(loader *llm, infer_error *error);
bool run_verify(loader *llm, infer_error *error);
bool run_logits(loader *llm, infer_error *error);
bool run_perplexity(loader *llm, infer_error *error);
bool run_tokenize(loader *llm, infer_error *error);
bool run_detokenize(loader *llm, infer_error *error);
bool run_bench(loader *llm, infer_error *error);
bool run_completions(loader *llm, infer_error *error);
