/* What an engine decides before it loads: the devices, and how their memory is spent. */
#pragma once

#include "engine/api.h"
#include "runtime/budget.h"
#include "runtime/runtime.h"

typedef struct setup {
    infer_engine_options options;
    /* As in infer_fit_options, for devices that are only described. */
    const uint64_t *rank_bytes;
    const int *memory_ids;
    bool holds_all; /* to fit is to hold all the sequences at once; an engine needs room for one */
    peers *peers;   /* only for an engine that is to run on several machines */
    arena scratch;
    device_facts devices[INFER_MAX_RANKS];
    runtime_spec spec;
    budget_request request;
    budget budget;
    struct setup *draft; /* of the draft model, which the functions below set up too; or NULL */
} setup;

/* Fills in the defaults of a caller's options, which may be NULL, and checks them. */
bool setup_read_options(infer_engine_options *to, const infer_engine_options *options,
                        infer_error *error);
const backend *setup_choose_backend(const infer_engine_options *options, bool is_described,
                                    infer_error *error);

/* Checks the options, which may be NULL. The weights are taken to be as config.json says. */
bool setup_begin(setup *self, const infer_plan *plan, const infer_engine_options *options,
                 infer_error *error);
/* Takes the weights' formats from the checkpoint, unless they are random. Close `files` in any
 * case. */
bool setup_find_weights(setup *self, const infer_plan *plan, checkpoint *files, infer_error *error);
/* Chooses the back end, opens the spec's group, and describes this machine's devices. */
bool setup_choose_devices(setup *self, const infer_plan *plan, infer_error *error);
/* Makes the budget. A copy of a setup may do so too, with another request. */
bool setup_lay_out(setup *self, infer_error *error);
/* The same; but rather than not fit, the group gives up the workspace that is only for speed. */
bool setup_budget(setup *self, infer_error *error);
/* For this machine's ranks. They borrow from the setup until the weights are loaded. */
runtime_options setup_runtime_options(const setup *self);
/* Also closes the group, unless the caller has taken it and left NULL. */
void setup_end(setup *self);

static inline int setup_held_sequences(const setup *self) {
    return self->holds_all ? self->request.max_sequences : 1;
}

static inline bool setup_fits(const setup *self) {
    return budget_holds(&self->budget, setup_held_sequences(self));
}

/* ---- draft_setup.c. All but the first two need a `draft`. ---- */

/* Says that the error is the draft model's, and returns false. */
bool draft_failed(infer_error *error);
/* Checks the options of speculation, and begins `draft` if they call for one. */
bool draft_setup_begin(setup *self, infer_error *error);
bool draft_check_tokenizer(const setup *self, const infer_model *model, infer_error *error);
/* Where the model's devices are only described, so are the draft's. */
bool draft_describe_devices(setup *self, infer_error *error);
/* Before the model's budget, and after it. The first leaves `draft` as it is. */
bool draft_set_aside(setup *self, infer_error *error);
bool draft_size_pool(setup *self, infer_error *error);
