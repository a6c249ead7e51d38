#include "example.h"

#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#include "configs.h"
#include "cpu/kernel_set.h"
#include "testing.h"
#include "text/tokenizer.h"

enum { PAGE = 16, TEXT_VOCABULARY = 280, MOST_STAGES = 4, SIMULATED_GPUS = 8 };

/* ---- The model ---- */

static void pick_folder(dice *d, const char *pattern, char *folder) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    snprintf(folder, PATH_MAX, "%s", found.gl_pathv[roll(d, 0, (int)found.gl_pathc - 1)]);
    globfree(&found);
}

static void invent_model(dice *d, drawn_model *m, const char *name, bool rounded) {
    m->stored_quantized = one_in(d, 5);
    draw_config(d, (config_needs){m->vocabulary, rounded, m->stored_quantized}, &m->config);
    snprintf(m->folder, sizeof m->folder, "%s/%s", scratch_folder(), name);
    mkdir(m->folder, S_IRWXU);
    char file[NAME_MAX];
    snprintf(file, sizeof file, "%s/config.json", name);
    remove(scratch_write(file, "", 0)); /* overwriting a file can wait for the disk */
    scratch_write(file, m->config.data, m->config.length);
}

static void draw_folder(dice *d, drawn_model *m, const char *name, bool rounded) {
    m->stored_quantized = m->kind == PACKED;
    if (m->kind == INVENTED)
        invent_model(d, m, name, rounded);
    else if (m->kind == PACKED)
        pick_folder(d, CHECKPOINTS "/*", m->folder);
    else if (one_in(d, 4))
        pick_folder(d, SOURCE_ROOT "/tests/fixtures/variants/*", m->folder);
    else
        pick_folder(d, SOURCE_ROOT "/tests/fixtures/models/*", m->folder);
}

static void draw_model(dice *d, example *e) {
    static const model_kind kinds[] = {INVENTED, INVENTED, FIXTURE, PACKED};
    drawn_model *m = &e->model;
    m->kind = PICK(d, kinds);
    m->vocabulary = TEXT_VOCABULARY;
    e->has_text = m->kind != INVENTED || !one_in(d, 4);
    if (m->kind == INVENTED)
        m->vocabulary = e->has_text ? roll(d, TEXT_VOCABULARY, MOST_VOCABULARY) : roll(d, 8, 200);
    draw_folder(d, m, "model", !e->engine.float32);
    e->engine.random_weights = m->kind == INVENTED;
    if (!m->stored_quantized && one_in(d, 4))
        e->plan.quantize = one_in(d, 2) ? INFER_QUANTIZE_INT8 : INFER_QUANTIZE_INT4;
}

/* ---- The plan ---- */

static void draw_rules(dice *d, buffer *rules) {
    static const char *const keys[] = {
        "layers.1",        "q_proj",       "k_proj",    "v_proj",         "qkv_proj",
        "o_proj",          "gate",         "up_proj",   "down_proj",      "mlp.gate",
        "in_proj_qkv",     "in_proj_z",    "in_proj_b", "in_proj_ba",     "mlp.shared_expert_gate",
        "shared_expert",   "mixer.gate",   "in_proj",   "out_proj",       "fc1_latent_proj",
        "fc2_latent_proj", "experts.*.w2", "experts",   "shared_experts", "q_a_proj",
        "q_b_proj",        "kv_a_proj",    "kv_b_proj", "wq_b",           "wk",
        "embed*",          "lm_head",      "layers.0",  "router",         "per_layer_*",
        "self_attn",       "mixer",        "*"};
    static const char *const actions[] = {"colwise", "rowwise", "gather", "replicate", "colwise",
                                          "rowwise", "expert",  "mamba",  "delta"};
    static const char *const sources[] = {"manual", "[manual, factory]", "[manual, heuristic]"};
    static const char *const dims[] = {"[]", "tp", "ep", "[ssm, bmm]", "[tp, ssm]"};
    int rarity = roll(d, 1, 6);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (one_in(d, rarity))
            buffer_format(rules, "  \"%s\": %s\n", keys[i], PICK(d, actions));
    if (one_in(d, 3))
        buffer_format(rules, "sharding_source: %s\n", PICK(d, sources));
    if (one_in(d, 3))
        buffer_format(rules, "sharding_dims: %s\n", PICK(d, dims));
    if (one_in(d, 8))
        buffer_append_text(rules, "simple_shard_only: true\n");
}

/* Each rank is a thread, so many are rare. */
static void draw_plan(dice *d, example *e) {
    infer_plan_options *plan = &e->plan;
    int most_ranks = e->engine.device == INFER_DEVICE_CUDA ? SIMULATED_GPUS : INFER_MAX_RANKS;
    int most_tp = one_in(d, 40) ? most_ranks : one_in(d, 5) ? 8 : 3;
    plan->tp = roll(d, 1, most_tp);
    plan->pp = one_in(d, 2) ? roll(d, 2, MOST_STAGES) : 1;
    plan->pp = MIN(plan->pp, MAX(SIMULATED_GPUS / plan->tp, 1));
    plan->deterministic = one_in(d, 3);
    plan->moe_ep = one_in(d, 2) ? roll(d, 1, plan->tp) : 0;
    while (plan->moe_ep && plan->tp % plan->moe_ep != 0)
        plan->moe_ep--;
    plan->tensor_split = one_in(d, 3) ? e->shares : NULL;
    for (int rank = 0; rank < plan->tp * plan->pp; rank++)
        e->shares[rank] = one_in(d, 5) ? 0.01 : roll(d, 1, 8);
    buffer_append_text(&e->rules, "tp_plan:\n");
    if (!one_in(d, 3))
        draw_rules(d, &e->rules);
    if (e->small_pool)
        e->pool_tokens = e->engine.max_context + PAGE * one_in(d, 3);
    plan->text = e->rules.data;
}

/* ---- The engine ---- */

/* A machine that lacks a set takes another, and draws the rest alike. */
static const char *draw_kernels(dice *d) {
    kernel_set set;
    int count = 0;
    while (supported_kernel_set(count, &set))
        count++;
    supported_kernel_set(roll(d, 0, count - 1), &set);
    return set.name;
}

static void draw_device(dice *d, example *e) {
    static const int first_gpu = 0;
    infer_engine_options *o = &e->engine;
    if (HAS_SIMULATOR && e->seed % SIMULATED_EVERY == 0) {
        o->device = INFER_DEVICE_CUDA;
        o->gpu_count = one_in(d, 5);
        o->gpus = o->gpu_count ? &first_gpu : NULL;
        o->allreduce = one_in(d, 3) ? INFER_ALLREDUCE_NCCL : INFER_ALLREDUCE_AUTO;
        o->gpu_plain = one_in(d, 8);
    } else {
        o->device = INFER_DEVICE_CPU;
        o->float32 = !one_in(d, 3);
        o->cpu_kernels = draw_kernels(d);
    }
}

static void draw_schedule(dice *d, example *e) {
    static const int steps[] = {1, 3, 7, 16, 17, 24, 40, 64, 0, 0}, states[] = {-1, -1, 0, 1, 3};
    infer_engine_options *o = &e->engine;
    o->max_context = roll(d, 3 * PAGE, LONGEST_CONTEXT);
    o->max_sequences = one_in(d, 8) ? 1 : roll(d, 2, 6);
    o->step_tokens = PICK(d, steps);
    o->saved_states = PICK(d, states);
    o->no_prefix_cache = one_in(d, 5);
    e->small_pool = one_in(d, 2);
    e->poisoned = one_in(d, 2);
}

/* Some families add tokens to the fixtures' tokenizer. */
static bool adds_tokens(const drawn_model *m) {
    infer_error error;
    tokenizer *own = tokenizer_open(m->folder, &error);
    bool adds = own && tokenizer_id_limit(own) > TEXT_VOCABULARY;
    tokenizer_close(own);
    return adds;
}

/* The draft model is the model itself, or another of its kind. */
static void draw_speculation(dice *d, example *e) {
    static const infer_speculate modes[] = {INFER_SPECULATE_OFF, INFER_SPECULATE_NGRAM,
                                            INFER_SPECULATE_AUTO, INFER_SPECULATE_AUTO};
    infer_engine_options *o = &e->engine;
    o->speculate = PICK(d, modes);
    if (o->speculate != INFER_SPECULATE_OFF && one_in(d, 2))
        o->draft_tokens = roll(d, 1, one_in(d, 4) ? INFER_MAX_DRAFT_TOKENS : 4);
    if (o->speculate != INFER_SPECULATE_AUTO || one_in(d, 3))
        return;
    e->draft_tp = roll(d, 1, 2);
    e->draft = e->model;
    e->draft.config = (buffer){0};
    if (one_in(d, 2))
        draw_folder(d, &e->draft, "draft", !o->float32);
    if (adds_tokens(&e->draft))
        e->draft =
            (drawn_model){FIXTURE, .folder = SOURCE_ROOT "/tests/fixtures/models/llama-biases"};
}

/* ---- The requests ---- */

static void draw_sampling(dice *d, infer_request_options *o) {
    static const float temperatures[] = {0, 0, 0.3F, 0.8F, 1.4F}, top_ps[] = {1, 1, 0.9F, 0.3F};
    static const int top_ks[] = {0, 0, 3, 40, 100};
    static const int logprobs[] = {-1, 0, INFER_MAX_LOGPROBS, INFER_MAX_LOGPROBS,
                                   INFER_MAX_LOGPROBS};
    o->seed = roll(d, 0, 1 << 20);
    o->temperature = PICK(d, temperatures);
    o->top_k = PICK(d, top_ks);
    o->top_p = PICK(d, top_ps);
    o->min_p = one_in(d, 5) ? 0.1F : 0;
    o->repetition_penalty = one_in(d, 5) ? 1.05F : 1;
    o->presence_penalty = one_in(d, 5) ? 0.6F : 0;
    o->frequency_penalty = one_in(d, 5) ? 0.3F : 0;
    o->logprobs = PICK(d, logprobs);
}

/* Replies of so few tokens repeat themselves, so that drafts are right. They spell $ and %. */
static void draw_biases(dice *d, infer_request_options *o) {
    static const infer_logit_bias few_tokens[] = {{6, 20}, {7, 20}};
    static const char *const stops[] = {"%$$%"};
    if (one_in(d, 2))
        return;
    o->logit_bias = few_tokens;
    o->logit_bias_count = COUNT_OF(few_tokens);
    o->stop = stops;
    o->stop_count = one_in(d, 3);
}

static infer_constraint_options draw_constraint(dice *d) {
    static const char *const choices[] = {"yes", "yes and no", "neither of them"};
    static const infer_constraint_options kinds[] = {
        {.json_schema =
             "{\"properties\": {\"name\": {\"enum\": [\"ab\", \"cd\"]}, \"ok\": {\"type\": "
             "\"boolean\"}}, \"required\": [\"name\", \"ok\"], \"type\": \"object\", "
             "\"additionalProperties\": false}"},
        {.json_schema =
             "{\"type\": \"array\", \"items\": {\"type\": \"integer\", \"maximum\": 99}, "
             "\"minItems\": 3}"},
        {.json_object = true},
        {.regex = "(on[$%]{1,3}the end|[0-9]+;)+"},
        {.choices = choices, .choice_count = COUNT_OF(choices)}};
    infer_constraint_options kind = PICK(d, kinds);
    kind.size = sizeof kind;
    kind.json_schema_length = kind.json_schema ? strlen(kind.json_schema) : 0;
    return kind;
}

/* First turns may start as the first of them does. A few run into the end of the context. */
static void draw_job(dice *d, example *e, int index) {
    job *j = &e->jobs[index];
    infer_request_options *o = &j->options;
    bool later = index >= e->first_turns;
    int context = e->engine.max_context;
    int length = later || one_in(d, 4) ? roll(d, PAGE + 1, context - 1) : roll(d, 1, 2 * PAGE);
    for (int i = 0; i < length; i++)
        j->prompt[i] = roll(d, 0, e->model.vocabulary - 1);
    j->follows = later ? roll(d, 0, e->first_turns - 1) : -1;
    j->shared = one_in(d, 4) ? roll(d, 0, length) : length;
    if (!later && index > 0 && one_in(d, 3))
        memcpy(j->prompt, e->jobs[0].prompt, (size_t)j->shared * sizeof *j->prompt);
    infer_request_options_init(o, sizeof *o, NULL);
    o->token_count = (size_t)length;
    o->max_tokens = roll(d, 1, later ? LONGEST_REPLY / 3 : LONGEST_REPLY);
    draw_sampling(d, o);
    draw_biases(d, o);
    o->stop_count *= e->has_text;
    if (e->has_text && one_in(d, 4))
        j->constraint = draw_constraint(d);
    o->ignore_eos = !j->constraint.size && one_in(d, 2);
    j->reads_logits = index == 0 || one_in(d, 8);
    j->cancelled = index > 0 && one_in(d, 12);
}

void example_draw(example *e, int seed) {
    dice d = dice_of(seed);
    *e = (example){.seed = seed};
    infer_plan_options_init(&e->plan, sizeof e->plan);
    infer_engine_options_init(&e->engine, sizeof e->engine);
    draw_device(&d, e);
    draw_model(&d, e);
    draw_schedule(&d, e);
    draw_plan(&d, e);
    e->engine.threads = e->plan.tp * e->plan.pp + (one_in(&d, 4) ? roll(&d, 1, 4) : 0);
    draw_speculation(&d, e);
    e->first_turns = roll(&d, 3, 6);
    e->job_count = e->first_turns + roll(&d, 1, 3);
    for (int i = 0; i < e->job_count; i++)
        draw_job(&d, e, i);
}

void example_free(example *e) {
    buffer_free(&e->model.config);
    buffer_free(&e->draft.config);
    buffer_free(&e->rules);
}

/* ---- For a reader ---- */

static const char *name_of(const drawn_model *m) {
    return m->config.data ? m->config.data : m->folder;
}

void example_print(const example *e, FILE *to) {
    static const char *const modes[] = {"default", "auto", "off", "ngram"};
    static const char *const quantizers[] = {"", " --quantize int8", " --quantize int4"};
    const infer_plan_options *p = &e->plan;
    const infer_engine_options *o = &e->engine;
    fprintf(to, "model: %s\n", name_of(&e->model));
    if (e->draft_tp)
        fprintf(to, "draft model, at --draft-tp %d: %s\n", e->draft_tp, name_of(&e->draft));
    if (o->device == INFER_DEVICE_CPU)
        fprintf(to, "--cpu-kernels %s --threads %d%s", o->cpu_kernels, o->threads,
                o->float32 ? " --dtype float32" : "");
    else
        fprintf(to, "--device cuda%s%s%s", o->gpu_count ? " --gpus 0" : "",
                o->allreduce == INFER_ALLREDUCE_NCCL ? " --allreduce nccl" : "",
                o->gpu_plain ? " --gpu-plain" : "");
    fprintf(to, " --tp %d --pp %d --moe-ep %d%s%s", p->tp, p->pp, p->moe_ep,
            p->deterministic ? " --deterministic" : "", quantizers[p->quantize]);
    for (int rank = 0; p->tensor_split && rank < p->tp * p->pp; rank++)
        fprintf(to, rank ? ",%g" : " --tensor-split %g", e->shares[rank]);
    fprintf(to,
            " --max-context %d --max-sequences %d --step-tokens %d --saved-states %d%s "
            "--speculate %s --draft-tokens %d\n%s",
            o->max_context, o->max_sequences, o->step_tokens, (int)o->saved_states,
            o->no_prefix_cache ? " --no-prefix-cache" : "", modes[o->speculate], o->draft_tokens,
            e->rules.data);
}
