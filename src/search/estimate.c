#include "search/estimate.h"

#include <math.h>

#include "engine/scheduler.h"
#include "engine/setup.h"
#include "search/price.h"

enum { DEFAULT_PROMPT_TOKENS = 512, DEFAULT_NEW_TOKENS = 64, REPLY_DIVISOR = 8 };
/* A GPU sums a prompt of more rows than this in BF16. */
enum { SMALL_STEP_ROWS = 16 };

enum { PREFILL, DECODE, PHASES };

bool workload_settle(infer_workload *settled, const infer_workload *given, const infer_model *model,
                     const infer_engine_options *options, infer_error *error) {
    infer_workload work = given ? *given : (infer_workload){0};
    if (work.batch < 0 || work.batch > INFER_MAX_SEQUENCES || work.depth < 0 ||
        work.prompt_tokens < 0 || work.new_tokens < 0)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "a workload has at most %d sequences, and no negative count",
                    INFER_MAX_SEQUENCES);
    int limit = options->max_context ? options->max_context : model->info.max_context;
    int room = limit - work.depth;
    bool fills = options->max_context || room < DEFAULT_PROMPT_TOKENS + DEFAULT_NEW_TOKENS;
    if (!work.new_tokens) {
        int wanted = fills && !work.prompt_tokens ? room / REPLY_DIVISOR : DEFAULT_NEW_TOKENS;
        work.new_tokens = MAX(MIN(wanted, (int64_t)room - work.prompt_tokens), 1);
    }
    if (!work.prompt_tokens) {
        int64_t rest = (int64_t)room - work.new_tokens;
        work.prompt_tokens = (int)MAX(fills ? rest : MIN(rest, DEFAULT_PROMPT_TOKENS), 1);
    }
    work.batch = work.batch ? work.batch : options->max_sequences;
    *settled = work;
    return (int64_t)work.prompt_tokens + work.new_tokens <= room ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "%d prompt tokens%s and %d new tokens do not fit in the context of %d",
                work.prompt_tokens, work.depth ? ", after their depth," : "", work.new_tokens,
                limit);
}

/* ---- The steps of each phase ---- */

static phase prefill_phase(const infer_workload *work, int step_tokens, int stages) {
    double tokens = (double)work->batch * work->prompt_tokens, steps = ceil(tokens / step_tokens);
    double output_steps = fmin(steps, work->batch);
    return (phase){
        .steps = steps,
        .rows = tokens / steps,
        .output_steps = output_steps,
        .outputs = work->batch / output_steps,
        .sequences = work->batch,
        .positions = {work->depth, work->depth + work->prompt_tokens},
        .chunk = DIVIDE_UP(work->prompt_tokens, DIVIDE_UP(work->prompt_tokens, step_tokens)),
        .in_flight = (int)fmin(steps, stages),
    };
}

/* Each stage can work on its own part of the batch. */
static phase decode_phase(const infer_workload *work, int step_tokens, int stages) {
    int tokens = MAX(work->new_tokens - 1, 1), first = work->depth + work->prompt_tokens;
    int parts = MAX(MIN(work->batch, stages), DIVIDE_UP(work->batch, step_tokens));
    double steps = (double)tokens * parts, rows = (double)work->batch / parts;
    return (phase){
        steps, rows, steps, rows, work->batch, {first, first + tokens}, 1, MIN(parts, stages)};
}

/* ---- One stage ---- */

typedef struct {
    const sharding *plan;
    const hardware_spec *hardware;
    const rank_place *places; /* of this stage's ranks, as the next two are */
    rank_speed speeds[PHASES][INFER_MAX_RANKS];
    duration since_collective[PHASES][INFER_MAX_RANKS];
    phase phases[PHASES];
    dtype cache_type;
    bool on_gpu, sums_bf16;
    duration total[PHASES];
} stage_clock;

static void run_op(stage_clock *c, const op_demand *need, int member) {
    for (int p = 0; p < PHASES; p++)
        price_op(need, &c->speeds[p][member], &c->phases[p], &c->since_collective[p][member]);
}

static void wait_for_slowest(stage_clock *c) {
    for (int p = 0; p < PHASES; p++) {
        duration *ranks = c->since_collective[p], *slowest = ranks;
        for (duration *rank = ranks; rank < ranks + c->plan->tp; rank++)
            slowest = duration_seconds(rank) > duration_seconds(slowest) ? rank : slowest;
        duration_add(&c->total[p], slowest, 1);
        memset(ranks, 0, (size_t)c->plan->tp * sizeof *ranks);
    }
}

static void run_collective(stage_clock *c, double row_bytes, bool on_outputs, bool is_sum) {
    wait_for_slowest(c);
    for (int p = 0; p < PHASES; p++) {
        const phase *in = &c->phases[p];
        double bytes = row_bytes * (on_outputs ? in->outputs : in->rows);
        if (is_sum && c->sums_bf16 && p == PREFILL && in->rows > SMALL_STEP_ROWS)
            bytes /= 2;
        double seconds = price_collective(c->hardware, c->places, c->plan->tp, bytes);
        c->total[p].parts[INFER_TIME_COLLECTIVES] +=
            (on_outputs ? in->output_steps : in->steps) * (seconds + c->speeds[p]->wake_seconds);
    }
}

static void run_on_all_ranks(stage_clock *c, value x, int first_rank) {
    const op *o = &c->plan->program.ops[x];
    const op_traits *traits = &OP_TABLE[o->kind];
    double sent_bytes = 0;
    for (int member = 0; member < c->plan->tp; member++) {
        op_shard shard = plan_shard(c->plan, x, first_rank + member);
        if (traits->runner == ON_ALL_RANKS) {
            sent_bytes += (double)traits->cost(&shard).sent_bytes / c->plan->tp;
        } else if (range_size(shard.out) > 0) {
            op_demand need = op_demand_of(&shard, c->cache_type, c->on_gpu);
            run_op(c, &need, member);
        }
    }
    if (traits->runner == ON_ALL_RANKS)
        run_collective(c, sent_bytes, o->rows == ROWS_OUTPUTS, o->kind == OP_ALL_REDUCE);
}

/* Greedy: each rank lists its best logits, and the lists are gathered. */
static void run_sampling(stage_clock *c, value logits, int first_rank) {
    for (int member = 0; member < c->plan->tp; member++) {
        op_demand need = {.row_values =
                              range_size(plan_channels(c->plan, logits, first_rank + member)),
                          .launches = OP_TABLE[OP_TOP_K].launches + OP_TABLE[OP_SAMPLE].launches,
                          .on_outputs = true};
        run_op(c, &need, member);
    }
    if (c->plan->program.ops[logits].placement == SPLIT)
        run_collective(c, (c->plan->tp - 1.0) * TOP_K_LIST * sizeof(float), true, false);
}

static void run_send(stage_clock *c, const pipeline_stage *from) {
    double row_bytes = (double)plan_sent_width(c->plan, from) * sizeof(float);
    for (int p = 0; p < PHASES; p++)
        c->total[p].parts[INFER_TIME_COLLECTIVES] +=
            c->phases[p].steps *
            price_send(c->hardware, c->places, c->plan->tp, row_bytes * c->phases[p].rows);
}

/* Leaves the stage's time for each whole phase in `total`. */
static void run_stage(stage_clock *c, int index, const rank_place *all_places) {
    const sharding *plan = c->plan;
    const pipeline_stage *own = &plan->stages[index];
    int first_rank = index * plan->tp;
    c->places = all_places + first_rank;
    for (int p = 0; p < PHASES; p++) {
        c->total[p] = (duration){0};
        for (int member = 0; member < plan->tp; member++)
            c->speeds[p][member] =
                rank_speed_of(&c->places[member], plan->tp * c->phases[p].in_flight);
    }
    value logits = logits_value(&plan->program);
    for (value x = own->ops.first; x < MIN(own->ops.end, logits + 1); x++)
        if (OP_TABLE[plan->program.ops[x].kind].slot != SLOT_NONE)
            run_on_all_ranks(c, x, first_rank);
    if (index == plan->pp - 1)
        run_sampling(c, logits, first_rank);
    else
        run_send(c, own);
    wait_for_slowest(c);
}

/* ---- The pipeline ---- */

/* The stages' times over a whole phase. */
typedef struct {
    duration sum;
    double slowest;
} pipeline;

/* What is left over the stages' work, shared among the steps in flight, is time that they wait. */
static duration with_waits(pipeline stages, const phase *in, double seconds, double share) {
    duration made = {0};
    duration_add(&made, &stages.sum, share / in->in_flight);
    made.parts[INFER_TIME_STAGES] =
        in->in_flight > 1 ? fmax(share * seconds - duration_seconds(&made), 0) : 0;
    return made;
}

/* The slowest stage sets the pace, once the first step has been through the others. */
static double filling_seconds(pipeline stages, const phase *in) {
    return (duration_seconds(&stages.sum) - stages.slowest) / in->steps;
}

/* A sequence's next step starts only when its last has been through every stage. */
static duration token_time(pipeline stages, const phase *in) {
    double tokens = range_size(in->positions);
    double round_trips = tokens * duration_seconds(&stages.sum) / in->steps;
    return with_waits(stages, in, fmax(stages.slowest, round_trips), 1 / tokens);
}

static infer_estimate sum_up(const infer_workload *work, const phase *phases,
                             const pipeline *times) {
    const phase *prompts = &phases[PREFILL];
    double paced = times[PREFILL].slowest,
           reading = paced + filling_seconds(times[PREFILL], prompts);
    duration prefill = with_waits(times[PREFILL], prompts, reading, 1);
    duration token = token_time(times[DECODE], &phases[DECODE]);
    double each = duration_seconds(&token);
    /* Prompts end in turn, so the mean one waits for about half of the others. */
    double turns = prompts->output_steps;
    infer_estimate made = {
        .size = sizeof made,
        .work = *work,
        .first_token_seconds = reading - paced * (turns - 1) / (2 * turns),
        .token_seconds = each,
        .total_seconds = reading + each * (work->new_tokens - 1),
        .prefill_tokens_per_s = (double)work->batch * work->prompt_tokens / reading,
        .decode_tokens_per_s = work->batch / each,
    };
    made.tokens_per_s = (double)work->batch * work->new_tokens / made.total_seconds;
    memcpy(made.prefill_parts, prefill.parts, sizeof prefill.parts);
    memcpy(made.token_parts, token.parts, sizeof token.parts);
    return made;
}

infer_estimate estimate_plan(const infer_plan *plan, const hardware_spec *hardware,
                             const rank_place *places, const infer_engine_options *options,
                             const infer_workload *work) {
    bool on_gpu = hardware_has_gpus(hardware);
    const backend *api = on_gpu ? described_gpu_backend() : cpu_backend();
    int asked = options->step_tokens;
    int step_tokens = asked ? asked : api->default_step_tokens, stages = plan->plan.pp;
    int prompt_rows = scheduler_prompt_rows((int64_t)work->batch * work->prompt_tokens, stages,
                                            api->mixed_step_tokens, step_tokens);
    stage_clock clock = {
        .plan = &plan->plan,
        .hardware = hardware,
        .phases = {prefill_phase(work, prompt_rows, stages),
                   decode_phase(work, step_tokens, stages)},
        .cache_type = options->float32 ? DTYPE_F32 : DTYPE_BF16,
        .on_gpu = on_gpu,
        .sums_bf16 = on_gpu && !plan->deterministic && !options->gpu_plain,
    };
    pipeline times[PHASES] = {0};
    for (int stage = 0; stage < stages; stage++) {
        run_stage(&clock, stage, places);
        for (int p = 0; p < PHASES; p++) {
            duration_add(&times[p].sum, &clock.total[p], 1);
            times[p].slowest = fmax(times[p].slowest, duration_seconds(&clock.total[p]));
        }
    }
    return sum_up(work, clock.phases, times);
}

infer_status infer_plan_estimate(const infer_plan *plan, const infer_hardware *hardware,
                                 const infer_engine_options *options, const infer_workload *work,
                                 infer_estimate *estimate, infer_error *error) {
    infer_engine_options engine;
    infer_workload settled;
    rank_place places[INFER_MAX_RANKS];
    if (!setup_read_options(&engine, options, error) ||
        !workload_settle(&settled, work, plan->model, &engine, error) ||
        !hardware_place(&hardware->spec, plan->plan.ranks, &engine, places, error))
        return error->status;
    infer_estimate made = estimate_plan(plan, &hardware->spec, places, &engine, &settled);
    sized_copy(estimate, &made);
    return INFER_OK;
}
