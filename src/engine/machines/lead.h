/* The first machine's side of an engine on several: it tells the followers what it does with its
 * own runtime. With one machine there are no followers, and these calls then do nothing more. */
#pragma once

#include "engine/machines/protocol.h"
#include "engine/setup.h"

typedef struct followers followers;

/* ---- Opening, in this order ---- */

/* Has them open the same engine. `*opened` stays NULL if the options name no machines. */
bool followers_open(followers **opened, setup *s, const infer_plan *plan, infer_error *error);
/* Compares each with this machine, and fills in the setup's facts of their devices. */
bool followers_compare(followers *self, setup *s, const infer_plan *plan, const checkpoint *files,
                       infer_error *error);
/* Gives them the budget, after which they allocate, connect and load. */
bool followers_load(followers *self, const setup *s, infer_error *error);
bool followers_wait_until_loaded(followers *self, const infer_callbacks *callbacks,
                                 infer_error *error);

/* ---- In place of the runtime's own calls ---- */

int followers_exact_rows(const followers *self, const runtime *own);
bool followers_start(followers *self, runtime *own, const flat_batch *step, bool is_prefill,
                     infer_error *error);
bool followers_finish(followers *self, runtime *own, bool is_prefill, step_results *results,
                      infer_error *error);
void followers_discard_pages(followers *self, runtime *own, infer_range pages);
/* They count the work of the steps that follow, if those are `in_trial`. */
void followers_set_timing(followers *self, runtime *own, timing what, bool in_trial);

/* From any thread: adds what they have counted to this machine's counts. */
void followers_add_work(followers *self, infer_trial *trial);

/* ---- The end ---- */

/* As machines_fail. */
bool followers_fail(followers *self, infer_error *error);
bool followers_check(followers *self, infer_error *error);
/* Before the runtime and the group close. It waits until they have closed theirs. */
void followers_close(followers *self);
