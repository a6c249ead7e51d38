/* Brings one of a model's files into the cache, or finds that the model lacks it. */
#pragma once

#include "base/buffer.h"
#include "hub/cache.h"
#include "hub/http.h"
#include "hub/hub.h"

struct hub_model {
    arena memory;
    const char *name;
    bool offline;
    bool unreachable;      /* a look-up has failed in a way that the next would repeat, slowly */
    bool template_unknown; /* the hub has not said whether the model has a chat_template.jinja */
    const char *earlier_commit; /* that the revision named before an update; may be NULL */
    hub_cache cache;
    http_client client;     /* configured on first use */
    buffer skipped;         /* names of the files that we go on without, for one warning */
    infer_error skip_cause; /* for the last of them */
};

/* What counts as a failure. Each level allows what the one before it does. */
typedef enum {
    FILE_REQUIRED,
    FILE_EXPECTED,  /* The model may lack it. Offline, we go on without knowing whether it does */
    FILE_OPTIONAL,  /* We also go on if the hub cannot tell us */
    FILE_REDUNDANT, /* We also go on if it cannot be downloaded: a cached file stands in for it */
} file_need;

/* Asks the hub only if the cache neither has the file nor knows that it is absent. */
bool fetch_file(hub_model *hub, const char *file, file_need need, infer_error *error);

/* Makes sure that the commit is known, by asking about two files, of which the model must
 * have one. */
bool fetch_commit(hub_model *hub, const char *file, const char *other, infer_error *error);

/* Logs one warning for the files that were skipped since the last call. */
bool fetch_warn_of_skipped(hub_model *hub, infer_error *error);
