#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/quantity.h"
#include "engine/api.h"
#include "plan/summary.h"
#include "plan/yaml_tree.h"

static const infer_plan_options DEFAULT_OPTIONS = {
    .size = sizeof(infer_plan_options), .tp = 1, .pp = 1};

void infer_plan_options_init(infer_plan_options *options, size_t size) {
    sized_init(options, size, &DEFAULT_OPTIONS);
}

/* A program that fills the struct by hand, and knows nothing of stages, leaves `pp` at 0. */
static bool read_options(infer_plan_options *to, const infer_plan_options *from,
                         infer_error *error) {
    bool ok = sized_read(to, from, error);
    to->pp += to->pp == 0;
    return ok;
}

static bool check_options(const infer_plan_options *options, infer_error *error) {
    /* So that no sum of shares overflows, and no ratio vanishes. */
    const double least_share = 1e-30, most_share = 1e30;
    if (options->tp < 1 || options->tp > INFER_MAX_RANKS)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--tp must be from 1 to %d, not %d",
                    INFER_MAX_RANKS, options->tp);
    if (options->pp < 1 || options->pp > INFER_MAX_RANKS / options->tp)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--pp must be from 1 to %d at --tp %d, not %d, as there are at most %d ranks",
                    INFER_MAX_RANKS / options->tp, options->tp, options->pp, INFER_MAX_RANKS);
    if (options->moe_ep < 0)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--moe-ep cannot be %d", options->moe_ep);
    for (int rank = 0; options->tensor_split && rank < options->tp * options->pp; rank++) {
        double share = options->tensor_split[rank];
        if (!(share >= least_share && share <= most_share))
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "--tensor-split needs a positive share for each rank, not %g", share);
    }
    return true;
}

static bool check_quantize(const model_spec *m, infer_quantize wanted, infer_error *error) {
    if ((unsigned)wanted > INFER_QUANTIZE_INT4)
        return FAIL(error, INFER_ERROR_ARGUMENT, "--quantize cannot be %d", (int)wanted);
    return wanted == INFER_QUANTIZE_NONE || !m->quantization.label ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "%s: the model is quantized already (%s); leave out --quantize, or give it a "
                "BF16, F16 or F32 checkpoint",
                m->quantization.path, m->quantization.label);
}

/* config.json's base_model_tp_plan, or else the family's own. */
static bool read_factory(infer_plan *self, const infer_callbacks *callbacks, rule_list *factory,
                         infer_error *error) {
    const model_spec *m = &self->model->model;
    const json *rules = config_node(&m->config, "base_model_tp_plan");
    const char *own = m->family->plan;
    if (!json_is(rules, JSON_OBJECT) || rules->count == 0)
        rules = yaml_tree_parse(&self->memory, m->family->model_type, own, strlen(own), error);
    return rules &&
           rule_list_read_factory(factory, &self->memory, m->config.path, rules, callbacks, error);
}

static bool build(infer_plan *self, const plan_request *request, infer_error *error) {
    const model_spec *m = &self->model->model;
    return plan_build(&self->plan, &self->memory, &m->program, request, error) &&
           plan_summarize(&self->plan, &self->memory, &self->info, error);
}

static uint64_t kv_bytes(const infer_plan_info *info) {
    uint64_t bytes = 0;
    for (int rank = 0; rank < info->tp * info->pp; rank++)
        bytes += info->ranks[rank].kv_bytes_per_token;
    return bytes;
}

static uint64_t module_bytes(const program *p, module_id id) {
    uint64_t bytes = 0;
    for (const weight *w = p->weights; w < p->weights + p->weight_count; w++)
        if (w->module == id)
            bytes += format_bytes(w->format, (size_t)p->axes[w->rows].channels,
                                  (size_t)weight_columns(p, w)) *
                     (uint64_t)weight_blocks(p, w);
    return bytes;
}

/* Both plans list the model's modules in the same order. */
static void note_left_whole(const infer_plan *self, const infer_plan_info *usual,
                            const infer_callbacks *callbacks) {
    const infer_module_info *largest = NULL;
    size_t count = 0;
    uint64_t bytes = 0, most_bytes = 0;
    for (size_t i = 0; usual->tp > 1 && i < usual->module_count; i++) {
        const infer_module_info *own = &self->info.modules[i];
        if (strcmp(own->source, "default") != 0 ||
            strcmp(usual->modules[i].action, "replicate") == 0)
            continue;
        count++;
        uint64_t own_bytes = module_bytes(&self->plan.program, (module_id)i);
        bytes += own_bytes;
        if (own_bytes > most_bytes)
            largest = own;
        most_bytes = MAX(most_bytes, own_bytes);
    }
    if (largest)
        log_line(callbacks, INFER_LOG_NOTE,
                 "no rule reaches %zu of the modules that the default splits, so every rank holds "
                 "their %s whole; the largest is %s, and `infer plan` lists them as default",
                 count, show_bytes(bytes).text, largest->name);
}

static bool note_extra_cost(const infer_plan *self, plan_request request, infer_error *error) {
    const infer_callbacks *callbacks = request.callbacks;
    infer_plan usual = {.model = self->model};
    request.file = &(plan_file){.hints = request.file->hints};
    request.callbacks = NULL;
    bool ok = build(&usual, &request, error);
    if (ok && (self->info.collective_count > usual.info.collective_count ||
               kv_bytes(&self->info) > kv_bytes(&usual.info)))
        log_line(callbacks, INFER_LOG_NOTE,
                 "this plan needs %zu collectives a step and %" PRIu64
                 " bytes of KV cache a token; the default needs %zu and %" PRIu64,
                 self->info.collective_count, kv_bytes(&self->info), usual.info.collective_count,
                 kv_bytes(&usual.info));
    if (ok)
        note_left_whole(self, &usual.info, callbacks);
    arena_free(&usual.memory);
    return ok;
}

bool plan_vary(infer_plan *to, const infer_plan *from, const plan_request *request,
               infer_error *error) {
    *to = (infer_plan){
        .model = from->model, .deterministic = request->deterministic, .request = *request};
    return plan_build(&to->plan, &to->memory, &from->model->model.program, request, error);
}

static void take_limits(infer_plan *self, const infer_callbacks *callbacks) {
    const run_hints *hints = &self->request.file->hints;
    int longest = self->model->model.max_context;
    if (hints->max_context > longest)
        log_line(callbacks, INFER_LOG_WARNING,
                 "the plan's max_seq_len is cut from %d to the model's %d", hints->max_context,
                 longest);
    self->info.max_sequences = hints->max_sequences;
    self->info.max_context = MIN(hints->max_context, longest);
}

static bool read_request(infer_plan *self, const infer_plan_options *options, infer_error *error) {
    plan_file *file = ARENA_NEW(&self->memory, plan_file, 1, error);
    rule_list *factory = ARENA_NEW(&self->memory, rule_list, 1, error);
    double *shares = ARENA_NEW(&self->memory, double, INFER_MAX_RANKS, error);
    const infer_callbacks *callbacks = &options->callbacks;
    if (!file || !factory || !shares || !check_options(options, error) ||
        !check_quantize(&self->model->model, options->quantize, error) ||
        !plan_file_read(file, &self->memory, options->path, options->text, callbacks, error))
        return false;
    if (options->text &&
        !(self->text = arena_copy(&self->memory, options->text, strlen(options->text), error)))
        return false;
    note_other_ranks(&file->hints, options->tp, options->pp, callbacks);
    if (options->tensor_split)
        memcpy(shares, options->tensor_split, (size_t)(options->tp * options->pp) * sizeof *shares);
    self->request = (plan_request){.tp = options->tp,
                                   .pp = options->pp,
                                   .shares = options->tensor_split ? shares : NULL,
                                   .moe_ep = options->moe_ep,
                                   .deterministic = options->deterministic,
                                   .quantize = options->quantize,
                                   .file = file,
                                   .factory = factory};
    return read_factory(self, callbacks, factory, error);
}

static bool create(infer_plan *self, const infer_plan_options *options, infer_error *error) {
    self->deterministic = options->deterministic;
    if (!read_request(self, options, error))
        return false;
    plan_request request = self->request;
    request.callbacks = &options->callbacks;
    if (!build(self, &request, error))
        return false;
    take_limits(self, request.callbacks);
    return !(options->path || options->text) || !options->callbacks.log ||
           note_extra_cost(self, request, error);
}

infer_status infer_plan_create(const infer_model *model, const infer_plan_options *options,
                               infer_plan **plan, infer_error *error) {
    infer_plan_options chosen = DEFAULT_OPTIONS;
    infer_plan *self = calloc(1, sizeof *self);
    if (self)
        self->model = model;
    bool ok = self ? read_options(&chosen, options, error) && create(self, &chosen, error)
                   : FAIL_MEMORY(error);
    if (!ok)
        infer_plan_close(self);
    *plan = ok ? self : NULL;
    return status_of(ok, error);
}

void infer_plan_close(infer_plan *plan) {
    if (plan)
        arena_free(&plan->memory);
    free(plan);
}

const infer_plan_info *infer_plan_describe(const infer_plan *plan) {
    return &plan->info;
}

static bool read_file_alone(infer_plan_options *chosen, const infer_plan_options *options,
                            plan_file *file, arena *memory, infer_error *error) {
    *chosen = DEFAULT_OPTIONS;
    return sized_read(chosen, options, error) &&
           plan_file_read(file, memory, chosen->path, chosen->text, NULL, error);
}

infer_status infer_plan_model_name(const infer_plan_options *options, char **name,
                                   infer_error *error) {
    infer_plan_options chosen;
    arena memory = {0};
    plan_file file = {0};
    bool ok = read_file_alone(&chosen, options, &file, &memory, error);
    *name = ok && file.model ? strdup(file.model) : NULL;
    if (ok && file.model && !*name)
        ok = FAIL_MEMORY(error);
    arena_free(&memory);
    return status_of(ok, error);
}

infer_status infer_plan_file_sizes(const infer_plan_options *options, int *tp, int *pp,
                                   infer_error *error) {
    infer_plan_options chosen;
    arena memory = {0};
    plan_file file = {0};
    bool ok = read_file_alone(&chosen, options, &file, &memory, error);
    *tp = hinted_tp(&file.hints, MAX(chosen.pp, 1)).size;
    *pp = file.hints.pp.size;
    arena_free(&memory);
    return status_of(ok, error);
}
