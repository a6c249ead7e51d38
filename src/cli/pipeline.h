/* The steps from settings to a running engine, which the commands share:
 *
 *     name -> folder -> model -> plan -> engine
 *                    -> tokenizer -> chat
 *
 * Each step fetches the files that it needs, so a command takes only its own steps, cheapest first.
 * Start from {.asked = ...}, and close the pipeline whether or not a step failed. */
#pragma once

#include "base/json.h"
#include "cli/settings.h"
#include "hub/hub.h"

#define ANY_CONTEXT SIZE_MAX

typedef struct {
    const settings *asked;
    bool samples;        /* set by a command that needs generation_config.json */
    bool only_tokenizes; /* set if no model will answer, so an incomplete prompt is a warning */
    bool quiet;          /* set when the notes on this model and plan have been shown already */
    arena memory;
    const char *name; /* of the model, as the user gave it */
    const char *folder;
    hub_model *hub; /* NULL for a local folder */
    infer_tokenizer *tokenizer;
    infer_chat *chat;
    bool chat_sought;
    const json *template_variables; /* --chat-template-kwargs */
    infer_model *model;
    infer_plan *plan;
    infer_engine *engine;
    double tokenizer_seconds, plan_seconds, load_seconds; /* downloads are in none of these */
} pipeline;

/* Unless it is `required`, a model with no tokenizer.json leaves `tokenizer` NULL. */
bool pipeline_open_tokenizer(pipeline *run, bool required, infer_error *error);

/* Whether --system, --chat-template or --chat-template-kwargs was given. */
bool pipeline_has_chat_flags(const pipeline *run);

/* Opens the tokenizer and the chat template. Unless it is `required`, or one of those flags needs
 * it, a model with no template leaves `chat` NULL. Both calls may be repeated. */
bool pipeline_open_chat(pipeline *run, bool required, infer_error *error);

/* Opens the model, and plans it. */
bool pipeline_open_plan(pipeline *run, infer_error *error);

infer_plan_options pipeline_plan_options(const pipeline *run);
infer_engine_options pipeline_engine_options(const pipeline *run);

/* Loads the weights. `context` is the job's longest sequence, which --max-context overrides. */
bool pipeline_open_engine(pipeline *run, infer_engine_options *options, size_t context,
                          infer_error *error);

/* Says where the model runs, and how long each phase of the start took. */
void pipeline_note_load(const pipeline *run);

/* The longest sequence that the settings and the model allow. */
int pipeline_context_limit(const pipeline *run);

void pipeline_close(pipeline *run);
