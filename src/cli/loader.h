/* The steps from settings to a running engine, which the commands share:
 *
 *     name -> folder -> model -> plan -> engine
 *                    -> tokenizer -> chat
 *
 * Each step fetches the files that it needs, so a command takes only its own steps, cheapest first.
 * Start from {.args = ...}, and close the loader whether or not a step failed. */
#pragma once

#include "cli/settings.h"
#include "frontend/prompt_encoder.h"
#include "hub/hub.h"
#include "server/server.h"

#define ANY_CONTEXT SIZE_MAX

typedef struct loader {
    const settings *args;
    bool samples;        /* set by a command that needs generation_config.json */
    bool reuses_prompts; /* set by one whose prompts may start alike */
    bool speculates;     /* set by one that takes the flags of speculation */
    bool only_plans;     /* set by `plan`, whose hardware may be anywhere */
    bool describes_work; /* set by one that takes --batch and the lengths */
    bool chat_opened;
    bool quiet; /* set when the notes on this model and plan have been shown already */
    arena memory;
    const char *name; /* of the model, as the user gave it */
    const char *folder;
    hub_model *hub; /* NULL for a local folder */
    infer_tokenizer *tokenizer;
    infer_chat *chat;
    prompt_encoder encoder; /* borrows the two above */
    /* What the flags ask of every reply, and the same compiled; NULL if they ask nothing. */
    infer_constraint_options format;
    infer_constraint *constraint;
    infer_model *model;
    const infer_hardware *hardware; /* NULL unless the flags need it; a command may lend its own */
    infer_hardware *own_hardware;
    infer_search *search; /* that chose the plan; or NULL */
    infer_plan *plan;
    infer_engine *engine;
    struct loader *draft; /* of the draft model, up to its plan; or NULL */
    double tokenizer_seconds, plan_seconds, load_seconds; /* downloads are in none of these */
} loader;

/* Finds the model, and makes sure that `folder` holds this part of it. */
bool loader_fetch(loader *llm, hub_part part, infer_error *error);

/* Unless it is `required`, a model with no tokenizer.json leaves `tokenizer` NULL. */
bool loader_open_tokenizer(loader *llm, bool required, infer_error *error);

/* Whether --system, --chat-template or --chat-template-kwargs was given. */
bool loader_has_chat_flags(const loader *llm);

/* Opens the tokenizer and the chat template. Unless it is `required`, or one of those flags needs
 * it, a model with no template leaves `chat` NULL. Both calls may be repeated. */
bool loader_open_chat(loader *llm, bool required, infer_error *error);

/* For text that is a user's turn if the model has a template, unless --raw is given. It fails if a
 * template may exist that the cache lacks: a chat model would continue the text, and not answer. */
bool loader_open_for_turns(loader *llm, infer_error *error);

/* Opens the model and any draft model, and plans them. With hardware, `args` then has the sizes
 * that were chosen. */
bool loader_open_plan(loader *llm, infer_error *error);

/* A step of that: sets `draft`, if the flags use one. */
bool loader_open_draft(loader *llm, const infer_plan_options *target, infer_error *error);

/* Fetches all that any command reads, from the commit that the hub's revision names now. */
bool loader_pull(loader *llm, infer_error *error);

/* Fetches the config and the weights, ahead of the steps that need them. */
bool loader_fetch_weights(loader *llm, infer_error *error);

infer_plan_options loader_plan_options(const loader *llm);
infer_engine_options loader_engine_options(const loader *llm);

/* Loads the weights. `context` is the command's longest sequence, which --max-context overrides. */
bool loader_open_engine(loader *llm, infer_engine_options *options, size_t context,
                        infer_error *error);

/* Says where the model runs, and how long each phase of the start took. */
void loader_note_load(const loader *llm);

/* What requests may call the model. They last as long as the loader. */
name_list loader_served_names(const loader *llm);

/* The longest sequence that the settings, or else the model, allows. */
int loader_context_limit(const loader *llm);

void loader_close(loader *llm);
