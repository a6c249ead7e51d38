/* Models on the Hugging Face hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "hub/reporter.h"

typedef struct hub_model hub_model;

typedef enum {
    HUB_CONFIG,
    HUB_GENERATION_CONFIG,
    HUB_TOKENIZER,
    HUB_TOKENIZER_IF_ANY,
    HUB_WEIGHTS,
} hub_part;

/* Whether the text has the form OWNER/NAME. */
bool hub_is_name(const char *text);

/* Reads the environment, and makes no network call. `revision` may be NULL. */
hub_model *hub_open(const char *name, const char *revision, hub_reporter reporter,
                    infer_error *error);
void hub_close(hub_model *hub);

/* Before any fetch: asks the hub which commit the revision names now, and fetches from that one.
 * Other runs keep to the commit that was cached until hub_finish_update, so an update that fails
 * leaves them a whole model. Offline, it keeps to the cache. */
bool hub_start_update(hub_model *hub, infer_error *error);
bool hub_finish_update(hub_model *hub, infer_error *error);

/* Downloads what the cache lacks of one part, and returns the folder that holds it, or NULL.
 * Every part comes from the same commit. HUB_CONFIG must come before the generation config and
 * the weights. */
const char *hub_fetch(hub_model *hub, hub_part part, infer_error *error);

/* After the tokenizer's fetch: whether it went on without knowing if there is a template's file. */
bool hub_may_have_template(const hub_model *hub);
