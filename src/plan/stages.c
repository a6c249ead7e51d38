/* Deals the layers out to the stages, in runs. The slowest stage sets the pace, and the fullest the
 * limit, so each should have its share of three loads: a prompt's row, a decoding row, which also
 * goes through the head, and the weights. */
#include "base/numbers.h"
#include "plan/plan.h"

/* The positions that a row is taken to attend to. */
enum { USUAL_CONTEXT = 256 };

enum { PROMPT_FLOPS, DECODE_FLOPS, WEIGHT_BYTES, LOADS };

/* A place where one stage may end: before a layer, or after the last. */
typedef struct {
    value op;
    double before[LOADS];
} boundary;

typedef struct {
    boundary *boundaries; /* [layers + 1] */
    double total[LOADS];
    int layers, stages;
    double shares[INFER_MAX_RANKS]; /* of the stages; they sum to 1 */
} partitioner;

static int count_layers(const program *p) {
    int layers = 0;
    for (const op *o = p->ops; o < p->ops + p->op_count; o++)
        layers = MAX(layers, o->layer + 1);
    return layers;
}

static void add_loads(double *loads, const sharding *whole, value x) {
    op_shard shard = plan_shard(whole, x, 0);
    op_cost cost = OP_TABLE[shard.op->kind].cost(&shard);
    op_state state = OP_TABLE[shard.op->kind].state(&shard);
    int positions = state.window ? MIN(state.window, USUAL_CONTEXT) : USUAL_CONTEXT;
    double flops = cost.row_flops + cost.pair_flops * positions;
    loads[PROMPT_FLOPS] += shard.op->rows == ROWS_TOKENS ? flops : 0;
    loads[DECODE_FLOPS] += flops;
    loads[WEIGHT_BYTES] += (double)plan_weight_bytes(whole, &shard);
}

/* The model's ops are not placed yet, so a rank that has them all has each one whole. */
static bool find_boundaries(partitioner *d, const sharding *plan, arena *scratch,
                            infer_error *error) {
    const program *p = &plan->program;
    sharding whole = *plan;
    whole.stages = &(pipeline_stage){.ops = {0, p->op_count}};
    whole.ranges = ARENA_NEW(scratch, infer_range, (size_t)p->axis_count * plan->ranks, error);
    d->boundaries = ARENA_NEW(scratch, boundary, (size_t)d->layers + 1, error);
    if (!whole.ranges || !d->boundaries)
        return false;
    for (value x = 0; x < p->op_count; x++) {
        add_loads(d->total, &whole, x);
        if (p->ops[x].layer == NONE)
            continue;
        boundary *next = &d->boundaries[p->ops[x].layer + 1];
        next->op = x + 1;
        memcpy(next->before, d->total, sizeof d->total);
    }
    return true;
}

static void add_up_shares(partitioner *d, const sharding *plan, const double *shares) {
    double total = 0;
    for (int rank = 0; rank < plan->ranks; rank++)
        total += shares ? shares[rank] : 1;
    for (int rank = 0; rank < plan->ranks; rank++)
        d->shares[rank / plan->tp] += (shares ? shares[rank] : 1) / total;
}

static double eighth_power(double x) {
    double square = x * x, fourth = square * square;
    return fourth * fourth;
}

/* High powers of the loads: the largest counts for nearly all, and the rest still even out.
 * Decoding counts twice, as each of its batches reads the weights. A few weights too many matter
 * little, but many may not fit, so theirs starts lower and grows faster. */
static double imbalance(const partitioner *d, int stage, int first, int end) {
    const double *after = stage == d->stages - 1 ? d->total : d->boundaries[end].before;
    double of[LOADS];
    for (int load = 0; load < LOADS; load++)
        of[load] = eighth_power((after[load] - d->boundaries[first].before[load]) / d->total[load] /
                                d->shares[stage]);
    return d->shares[stage] *
           (of[PROMPT_FLOPS] + 2 * of[DECODE_FLOPS] + of[WEIGHT_BYTES] * of[WEIGHT_BYTES] / 4);
}

/* The best way for the stages up to one to end at some boundary. */
typedef struct {
    double imbalance;
    int first; /* that stage's first layer */
} best_run;

/* Each stage gets at least one layer. */
static bool balance(const partitioner *d, int *counts, arena *scratch, infer_error *error) {
    size_t stride = (size_t)d->layers + 1;
    best_run *runs = ARENA_NEW(scratch, best_run, (size_t)d->stages * stride, error);
    if (!runs)
        return false;
    for (int end = 1; end <= d->layers; end++)
        runs[end].imbalance = imbalance(d, 0, 0, end);
    for (int stage = 1; stage < d->stages; stage++) {
        best_run *own = runs + (size_t)stage * stride, *earlier = own - stride;
        for (int end = stage + 1; end <= d->layers; end++) {
            for (int first = stage; first < end; first++) {
                double sum = earlier[first].imbalance + imbalance(d, stage, first, end);
                if (first == stage || sum < own[end].imbalance)
                    own[end] = (best_run){sum, first};
            }
        }
    }
    for (int stage = d->stages - 1, end = d->layers; stage >= 0; end -= counts[stage--])
        counts[stage] = end - runs[(size_t)stage * stride + (size_t)end].first;
    return true;
}

/* False if the file has none that suits. */
static bool take_partition(const partitioner *d, const plan_request *request, int *counts) {
    const run_hints *hints = &request->file->hints;
    if (!hints->has_partition || hints->pp.size != d->stages)
        return false;
    int layers = 0;
    for (int stage = 0; stage < d->stages; stage++)
        layers += hints->stage_layers[stage];
    if (layers == d->layers)
        memcpy(counts, hints->stage_layers, sizeof hints->stage_layers);
    else
        log_line(request->callbacks, INFER_LOG_WARNING,
                 "%s:%d: pp_partition has %d layers, and the model has %d; skipping it",
                 hints->pp.file, hints->pp.line, layers, d->layers);
    return layers == d->layers;
}

static bool count_stages_layers(const partitioner *d, const plan_request *request, int *counts,
                                arena *scratch, infer_error *error) {
    if (take_partition(d, request, counts))
        return true;
    if (d->stages <= d->layers)
        return balance(d, counts, scratch, error);
    log_line(request->callbacks, INFER_LOG_NOTE,
             "there are %d stages for %d layer%s: the answer is the same, but fewer are faster",
             d->stages, d->layers, d->layers > 1 ? "s" : "");
    for (int stage = 0; stage < d->layers; stage++)
        counts[stage] = 1;
    return true;
}

bool plan_stages(sharding *self, arena *memory, const plan_request *request, infer_error *error) {
    const program *p = &self->program;
    partitioner d = {.layers = count_layers(p), .stages = self->pp};
    add_up_shares(&d, self, request->shares);
    int counts[INFER_MAX_RANKS] = {0};
    arena scratch = {0};
    self->stages = ARENA_NEW(memory, pipeline_stage, (size_t)self->pp, error);
    bool ok = self->stages &&
              (self->pp == 1 || (find_boundaries(&d, self, &scratch, error) &&
                                 count_stages_layers(&d, request, counts, &scratch, error)));
    for (int stage = 0, layer = 0, x = 0; ok && stage < self->pp; stage++) {
        bool last = stage == self->pp - 1;
        pipeline_stage *made = &self->stages[stage];
        made->layers = (infer_range){layer, last ? d.layers : layer + counts[stage]};
        made->ops = (infer_range){x, last ? p->op_count : d.boundaries[made->layers.end].op};
        layer = made->layers.end;
        x = made->ops.end;
    }
    arena_free(&scratch);
    return ok;
}
