/* A draft model's part in setting up an engine: its options, its tokenizer and its memory. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/vocabulary_files.h"
#include "engine/setup.h"
#include "runtime/capacity.h"
#include "text/tokenizer.h"

/* For a prompt's end, and for one more place. */
enum { STATES_FOR_EACH_SEQUENCE = 2 };
#define AMPLE_BYTES (UINT64_MAX / INFER_MAX_RANKS / 4)

bool draft_failed(infer_error *error) {
    return FAIL(error, error->status, "the draft model: %s", error->message);
}

static bool check_options(const infer_engine_options *o, infer_error *error) {
    if ((unsigned)o->speculate > INFER_SPECULATE_NGRAM)
        return FAIL(error, INFER_ERROR_ARGUMENT, "speculate cannot be %d", (int)o->speculate);
    if (o->draft_tokens < 0 || o->draft_tokens > INFER_MAX_DRAFT_TOKENS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "draft_tokens must be from 0 to %d, not %d",
                    INFER_MAX_DRAFT_TOKENS, o->draft_tokens);
    return !o->draft_model || o->draft_model->plan.pp == 1 ||
           FAIL(error, INFER_ERROR_UNSUPPORTED, "a draft model cannot be split into stages");
}

bool draft_setup_begin(setup *self, infer_error *error) {
    const infer_engine_options *o = &self->options;
    if (!check_options(o, error))
        return false;
    if (!o->draft_model || o->speculate == INFER_SPECULATE_OFF ||
        o->speculate == INFER_SPECULATE_NGRAM)
        return true;
    infer_engine_options own;
    infer_engine_options_init(&own, sizeof own);
    own.gpus = o->draft_gpu_count > 0 ? o->draft_gpus : o->gpus;
    own.gpu_count = o->draft_gpu_count > 0 ? o->draft_gpu_count : o->gpu_count;
    own.threads = o->threads;
    own.cpu_kernels = o->cpu_kernels;
    own.float32 = o->float32;
    own.random_weights = o->random_weights;
    own.callbacks = o->callbacks;
    own.allreduce = o->allreduce;
    own.gpu_plain = o->gpu_plain;
    own.gpu_tiles = o->gpu_tiles;
    own.gpu_memory_share = o->gpu_memory_share;
    own.no_prefix_cache = o->no_prefix_cache;
    self->draft = ARENA_NEW(&self->scratch, setup, 1, error);
    return self->draft && setup_begin(self->draft, o->draft_model, &own, error);
}

/* ---- The tokenizer ---- */

static bool open_tokenizer_if_any(const infer_model *model, tokenizer **found, infer_error *error) {
    const char *folder = model->model.folder;
    return vocabulary_file_in(folder) == VOCABULARY_NONE ||
           (*found = tokenizer_open(folder, error)) != NULL;
}

static bool check_same_tokens(const tokenizer *models, const tokenizer *drafts, const char *folder,
                              infer_error *error) {
    for (int32_t id = 0; id < MAX(tokenizer_id_limit(models), tokenizer_id_limit(drafts)); id++) {
        span wanted = tokenizer_token(models, id), found = tokenizer_token(drafts, id);
        if (wanted.length != found.length ||
            (found.length > 0 && memcmp(wanted.data, found.data, found.length) != 0))
            return FAIL(error, INFER_ERROR_UNSUPPORTED,
                        "the draft model %s has a different tokenizer: its token %d is \"%.*s\", "
                        "and the model's is \"%.*s\"; take one with the same tokenizer",
                        folder, id, (int)MIN(found.length, 80), found.data ? found.data : "",
                        (int)MIN(wanted.length, 80), wanted.data ? wanted.data : "");
    }
    return true;
}

/* Random weights may come with nothing but config.json, and their tokens mean nothing. */
static bool check_same_size(const setup *self, const infer_model *model, infer_error *error) {
    const infer_model *draft = self->options.draft_model->model;
    return draft->info.vocab_size == model->info.vocab_size || self->options.random_weights ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "the draft model %s has a vocabulary of %d and the model one of %d, and one has no "
                "tokenizer to show that their tokens are the same",
                draft->model.folder, draft->info.vocab_size, model->info.vocab_size);
}

bool draft_check_tokenizer(const setup *self, const infer_model *model, infer_error *error) {
    const infer_model *draft = self->options.draft_model->model;
    tokenizer *models = NULL, *drafts = NULL;
    bool ok = open_tokenizer_if_any(draft, &drafts, error) &&
              (self->options.tokenizer || !drafts || open_tokenizer_if_any(model, &models, error));
    const tokenizer *wanted = models ? models : self->options.tokenizer;
    ok = ok && (wanted && drafts ? check_same_tokens(wanted, drafts, draft->model.folder, error)
                                 : check_same_size(self, model, error));
    tokenizer_close(models);
    tokenizer_close(drafts);
    return ok;
}

/* ---- Memory ---- */

bool draft_describe_devices(setup *self, infer_error *error) {
    const infer_engine_options *o = &self->options;
    uint64_t *sizes = ARENA_NEW(&self->scratch, uint64_t, INFER_MAX_RANKS, error);
    int *ids = ARENA_NEW(&self->scratch, int, INFER_MAX_RANKS, error);
    for (int rank = 0; sizes && ids && rank < self->draft->spec.plan->ranks; rank++) {
        const device_facts *beside = &self->devices[rank % self->spec.plan->ranks];
        bool named = o->draft_gpu_count > 0 && !beside->host_memory;
        sizes[rank] = beside->total_bytes;
        ids[rank] = named ? o->draft_gpus[rank % o->draft_gpu_count] : beside->memory_id;
    }
    self->draft->rank_bytes = sizes;
    self->draft->memory_ids = ids;
    return sizes && ids;
}

/* For the model's context, sequences and steps. */
static bool lay_out_with_ample_memory(const setup *self, setup *draft, infer_error *error) {
    const budget_request *models = &self->request;
    int states = STATES_FOR_EACH_SEQUENCE * models->max_sequences;
    draft->request = (budget_request){
        .max_context = MIN(models->max_context, self->options.draft_model->model->info.max_context),
        .max_sequences = models->max_sequences,
        .step_tokens = models->step_tokens,
        .saved_states = models->saved_states < 0 ? states : MIN(models->saved_states, states)};
    for (int rank = 0; rank < draft->spec.plan->ranks; rank++)
        draft->devices[rank].free_bytes = AMPLE_BYTES;
    return setup_lay_out(draft, error) || draft_failed(error);
}

/* Of the draft's pool, for each page of the model's: so both hold as many tokens. */
static double pages_for_a_page(const setup *self, const setup *draft) {
    int context = draft->request.max_context, rows = draft->spec.limits.rows;
    page_tables models = page_tables_choose(self->spec.plan, self->request.max_context);
    return (double)page_tables_needed(&draft->spec.tables, context, rows) /
           (double)page_tables_needed(&models, context, rows);
}

/* Charges each of the draft's ranks to one of the model's that shares its memory. */
bool draft_set_aside(setup *self, infer_error *error) {
    setup draft = *self->draft;
    if (!lay_out_with_ample_memory(self, &draft, error))
        return false;
    budget_request *request = &self->request;
    memset(request->extra_bytes, 0, sizeof request->extra_bytes);
    memset(request->extra_page_bytes, 0, sizeof request->extra_page_bytes);
    double pages = pages_for_a_page(self, &draft);
    for (int rank = 0; rank < draft.spec.plan->ranks; rank++) {
        const device_facts *facts = &draft.devices[rank];
        int host = 0;
        while (host < self->spec.plan->ranks && self->devices[host].memory_id != facts->memory_id)
            host++;
        if (host == self->spec.plan->ranks)
            continue;
        demand need = draft.budget.needs[rank];
        request->extra_bytes[host] += need.fixed + facts->reserved_bytes +
                                      (uint64_t)draft.spec.saved_states * need.saved_state;
        request->extra_page_bytes[host] += (uint64_t)ceil(pages * (double)need.page);
    }
    return true;
}

bool draft_size_pool(setup *self, infer_error *error) {
    setup *draft = self->draft, ample = *draft;
    if (!lay_out_with_ample_memory(self, &ample, error))
        return false;
    uint64_t pages = (uint64_t)ceil(pages_for_a_page(self, &ample) * self->spec.pages), largest = 0;
    for (int rank = 0; rank < draft->spec.plan->ranks; rank++)
        largest = MAX(largest, ample.budget.needs[rank].page);
    draft->request = ample.request;
    draft->request.kv_memory = pages * largest;
    if (!setup_lay_out(draft, error))
        return draft_failed(error);
    if (!setup_fits(draft)) {
        infer_fit fit;
        capacity_describe(&draft->budget, 1, &fit);
        return FAIL(error, INFER_ERROR_MEMORY, "the draft model does not fit: %s", fit.shortage);
    }
    double idle_share = fmin((double)self->budget.idle_pages / self->spec.pages, 1);
    draft->budget.idle_pages = (int)(idle_share * draft->spec.pages);
    return true;
}
