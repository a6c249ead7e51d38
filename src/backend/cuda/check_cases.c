#include "check_cases.h"

#include "backend/gpu_layout/check_sizes.h"
#include "base/numbers.h"
#include "cuda/kernels.h"
#include "sample_search.h"

/* The bounds of check_result. The data are the same in every run, so a right GPU differs from
 * another only in its rounding. Float32 sums in any order, with any fused multiply-adds or tensor
 * cores' truncation, are off by about 2^-20. In the scan, expf's worst error compounds to 2^-16. */
#define FLOAT32_BOUND 0x1p-12F
/* Rounding an op's inputs to BF16 moves its results by about 2^-9 of their RMS. A case rounds up to
 * four times, and its worst value is then off by about 2^-7. */
#define BF16_BOUND 0x1p-5F

#define EPSILON 1e-5F

/* ---- Ops ---- */

static activation add(check_program *p, check_link link, activation a, activation b) {
    activation out = check_output(p, a.width);
    check_add_call(p, link, (call){OP_ADD, .add = {a, b, out}});
    return out;
}

static activation norm(check_program *p, activation in) {
    activation out = check_output(p, in.width);
    norm_args args = {in, out, check_random(p, in.width, 2), in.width, EPSILON};
    check_add_call(p, READS_PREVIOUS, (call){OP_NORM, .norm = args});
    return out;
}

static activation linear(check_program *p, check_link link, activation in, int width,
                         matrix_use use) {
    activation out = check_output(p, width);
    linear_args args = {in, out, check_matrices(p, 1, width, in.width, use).first,
                        .exact = use == USE_EXACT};
    args.bias = width > WIDTH ? check_random(p, width, 1) : NULL;
    check_add_call(p, link, (call){OP_LINEAR, .linear = args});
    return out;
}

static activation project(check_program *p, activation in, int width) {
    return linear(p, SOLE_READER, in, width, USE_DENSE);
}

static activation pointwise(check_program *p, activation in, pointwise_fn fn) {
    int width = pointwise_is_gated(fn) ? in.width / 2 : in.width;
    activation x = {in.data, width, in.stride}, y = {in.data + in.width - width, width, in.stride};
    activation out = check_output(p, width);
    check_add_call(p, SOLE_READER, (call){OP_POINTWISE, .pointwise = {x, y, out, fn}});
    return out;
}

/* ---- Dense layers ---- */

/* Each size of tile, from float32 inputs and, with more rows, from BF16 ones. */
static void build_matmuls(check_program *p) {
    for (int many = 0; many <= 1; many++) {
        check_add_step(p, many ? SMALL_MATMUL_ROWS / 2 + 1 : FEW_ROWS, 0);
        activation in = check_input(p, MATMUL_COLUMNS);
        for (int width = 2 * WIDTH >> many; width >= 2 * NARROW >> many; width /= 2)
            check_expect(p, linear(p, UNRELATED, in, width, USE_DENSE), FLOAT32_BOUND);
    }
}

static void build_dense_layers(check_program *p) {
    check_add_step(p, FEW_ROWS, 0);
    activation x = check_input(p, WIDTH);
    x = add(p, UNRELATED, x, check_input(p, WIDTH));
    activation inner = pointwise(p, project(p, norm(p, x), 2 * WIDTH), FN_SWIGLU);
    x = add(p, SOLE_READER, x, project(p, inner, WIDTH));
    check_expect(p, x, BF16_BOUND);
    inner = pointwise(p, project(p, norm(p, x), WIDTH), FN_RELU2);
    check_expect(p, project(p, inner, NARROW), BF16_BOUND);
}

/* An add with a norm after it, and one without. */
static void build_prompt_layers(check_program *p) {
    check_add_step(p, PROMPT_ROWS, 0);
    activation x = check_input(p, NARROW);
    activation up = linear(p, UNRELATED, x, 2 * WIDTH, USE_DENSE);
    x = add(p, SOLE_READER, x, project(p, pointwise(p, up, FN_SWIGLU), NARROW));
    check_expect(p, x, BF16_BOUND);
    check_expect(p, add(p, SOLE_READER, x, project(p, norm(p, x), NARROW)), BF16_BOUND);
}

/* ---- Attention ---- */

static void add_attention(check_program *p, attention_args *args) {
    args->q = check_input(p, QUERY_HEADS * args->head_size);
    args->k = check_input(p, args->head_size);
    args->v = check_input(p, args->head_size);
    args->out = check_output(p, QUERY_HEADS * args->head_size);
    check_add_call(p, UNRELATED, (call){OP_ATTENTION, .attention = *args});
}

/* A prompt of two pages, a row that decodes, and one with a draft. */
static void build_attention(check_program *p) {
    int head = p->target.limits->head_size, cache_floats = CHECK_PAGES * PAGE_TOKENS * head / 2;
    attention_args args = {.head_size = head, .group_size = QUERY_HEADS, .epsilon = EPSILON};
    args.q_norm = check_random(p, head, 2);
    args.k_norm = check_random(p, head, 2);
    args.rope = (rope_args){check_random(p, head / 2, 1), head / 2, .scale = 1};
    args.sinks = check_random(p, QUERY_HEADS, 1);
    args.cache.type = DTYPE_BF16;
    args.cache.layout.page_bytes = sizeof(uint16_t) * PAGE_TOKENS * (size_t)head;
    args.cache.keys = check_blank(p, cache_floats);
    args.cache.values = check_blank(p, cache_floats);
    for (int position = 0; position <= PROMPT_ROWS; position += PROMPT_ROWS) {
        check_add_step(p, position ? 1 : PROMPT_ROWS, position);
        add_attention(p, &args);
        check_expect(p, project(p, args.out, NARROW), BF16_BOUND);
    }
    check_add_step(p, 2, PROMPT_ROWS + 1)->span.drafts = 1;
    add_attention(p, &args);
    check_expect(p, args.out, BF16_BOUND);
}

/* ---- MLA ---- */

static row_cache blank_cache(check_program *p, int width) {
    int page_floats = PAGE_TOKENS * cache_row_elements(width) / 2;
    return (row_cache){check_blank(p, CHECK_PAGES * page_floats), DTYPE_BF16,
                       .layout.page_bytes = (size_t)page_floats * sizeof(float), .width = width};
}

static mla_args mla_layer(check_program *p, int width) {
    int latent = width - NARROW;
    mla_args args = {.heads = QUERY_HEADS, .epsilon = EPSILON, .scale = 1 / sqrtf((float)width)};
    args.keys = check_matrices(p, QUERY_HEADS, latent, NARROW, USE_DENSE);
    args.values = check_matrices(p, QUERY_HEADS, NARROW, latent, USE_DENSE);
    args.norm = check_random(p, latent, 2);
    args.rope = (rope_args){check_random(p, NARROW / 2, 1), NARROW / 2, 1, true};
    args.cache = blank_cache(p, width);
    return args;
}

static void add_mla(check_program *p, mla_args args) {
    args.q = check_input(p, QUERY_HEADS * 2 * NARROW);
    args.compressed = check_input(p, args.cache.width);
    args.out = check_output(p, QUERY_HEADS * NARROW);
    check_add_call(p, UNRELATED, (call){OP_MLA, .mla = args});
    check_expect(p, args.out, BF16_BOUND);
}

/* A prompt, and then a row that decodes. */
static void build_mla(check_program *p) {
    mla_args args = mla_layer(p, mla_width(p->target.limits));
    for (int position = 0; position <= MLA_ROWS; position += MLA_ROWS) {
        check_add_step(p, position ? 1 : MLA_ROWS, position);
        add_mla(p, args);
    }
}

/* The sizes are the same for every model, and these data have no near-tie at the last place. */
static void build_sparse_attention(check_program *p) {
    mla_args args = mla_layer(p, 2 * NARROW);
    indexer_args indexer = {.epsilon = EPSILON, .rope = args.rope};
    indexer.gain = check_random(p, INDEX_SIZE, 2);
    indexer.bias = check_random(p, INDEX_SIZE, 1);
    indexer.cache = blank_cache(p, INDEX_SIZE);
    for (int position = 0, rows = CHOSEN + 3; position <= rows; position += rows) {
        check_add_step(p, position ? 1 : rows, position);
        indexer.q = check_input(p, INDEX_HEADS * INDEX_SIZE);
        indexer.k = check_input(p, INDEX_SIZE);
        indexer.weights = check_input(p, INDEX_HEADS);
        args.choices = indexer.out = check_output(p, CHOSEN);
        check_add_call(p, UNRELATED, (call){OP_INDEXER, .indexer = indexer});
        check_expect(p, indexer.out, 0);
        add_mla(p, args);
    }
}

/* ---- Experts ---- */

static activation route(check_program *p, check_link link, activation in) {
    route_args args = {.normalize = true, .groups = 1, .top_groups = 1, .scale = 1};
    args.logits = linear(p, link, in, EXPERTS, USE_EXACT);
    args.out = check_output(p, 2 * TOP_K);
    args.sigmoid = p->target.limits->sigmoid_router;
    args.bias = args.sigmoid ? check_random(p, EXPERTS, 1) : NULL;
    check_add_call(p, SOLE_READER, (call){OP_ROUTE, .route = args});
    check_expect(p, args.out, FLOAT32_BOUND);
    return args.out;
}

/* From one layer's add to the next one's first matmul, on a rank that holds some of the experts. */
static void add_experts_step(check_program *p, int rows, int held) {
    check_add_step(p, rows, 0);
    activation x = check_input(p, WIDTH);
    x = add(p, UNRELATED, x, check_input(p, WIDTH));
    experts_args args = {.first_expert = 1, .experts = held, .fn = p->target.limits->expert_fn};
    args.in = norm(p, x);
    args.routes = route(p, READS_PREVIOUS, args.in);
    args.out = check_output(p, TOP_K * WIDTH);
    int up_rows = (pointwise_is_gated(args.fn) ? 2 : 1) * EXPERT_WIDTH;
    args.up = check_matrices(p, held, up_rows, WIDTH, USE_EXPERTS);
    args.down = check_matrices(p, held, WIDTH, EXPERT_WIDTH, USE_EXPERTS);
    check_add_call(p, READS_PREVIOUS, (call){OP_EXPERTS, .experts = args});
    activation sum = check_output(p, WIDTH);
    check_add_call(p, SOLE_READER, (call){OP_COMBINE, .combine = {args.out, args.routes, sum}});
    x = add(p, SOLE_READER, x, sum);
    check_expect(p, x, BF16_BOUND);
    check_expect(p, project(p, norm(p, x), NARROW), BF16_BOUND);
}

/* The grouped matmul's light tiles. */
static void build_batch_experts(check_program *p) {
    add_experts_step(p, BATCH_ROWS, 1);
}

static void build_few_experts(check_program *p) {
    add_experts_step(p, FEW_ROWS, EXPERTS - 1);
}

/* Its heavy tiles. */
static void build_prompt_experts(check_program *p) {
    add_experts_step(p, PROMPT_ROWS, 1);
}

static void build_prompt_router(check_program *p) {
    check_add_step(p, FEW_ROUTED_ROWS + 1, 0);
    route(p, UNRELATED, check_input(p, WIDTH));
}

/* ---- Quantized weights ---- */

/* Each kernel, by the rows that it takes. The last has its columns split between blocks. */
static void build_quantized_matmuls(check_program *p) {
    static const int rows[] = {FEW_ROWS, SMALL_MATMUL_ROWS / 2 + 1, PROMPT_ROWS};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_add_step(p, rows[i], 0);
        activation in = check_input(p, QUANTIZED_COLUMNS);
        activation out = linear(p, UNRELATED, in, 2 * NARROW, USE_DENSE);
        check_expect(p, i == 0 ? pointwise(p, out, FN_SWIGLU) : out, BF16_BOUND);
    }
}

/* The grouped matmul runs sorted among the plain kernels, and then unsorted. */
static void build_quantized_experts(check_program *p) {
    add_experts_step(p, FEW_ROWS, EXPERTS - 1);
    add_experts_step(p, BATCH_ROWS, 1);
}

/* ---- The scan ---- */

static conv_args convolution(check_program *p, int width) {
    conv_args conv = {.weight = check_random(p, width * TAPS, 2)};
    conv.bias = check_random(p, width, 1);
    conv.past = check_blank(p, width * (TAPS - 1));
    conv.logged = check_blank(p, width * MAX_STATE_DRAFTS);
    return conv;
}

/* A prompt; then one more row; or a row with two drafts, and one that keeps the first of them. */
static bool add_mixer_step(check_program *p, int prompt, bool drafts) {
    if (p->step_count == 0)
        check_add_step(p, prompt, 0);
    else if (p->step_count == 1)
        check_add_step(p, drafts ? 3 : 1, prompt)->span.drafts = drafts ? 2 : 0;
    else if (p->step_count == 2 && drafts)
        check_add_step(p, 1, prompt + 2)->span.replayed = 1;
    else
        return false;
    return true;
}

/* One head, whose short steps let its state outlast a chunk. */
static void add_scan_steps(check_program *p, int prompt, bool drafts) {
    scan_args args = {.taps = TAPS,
                      .head_size = SCAN_CHANNELS,
                      .state_size = STATE_SIZE,
                      .group_size = 1,
                      .most_step = 1.0F / QUERY_TILE_ROWS};
    args.x = convolution(p, SCAN_CHANNELS);
    args.b = convolution(p, STATE_SIZE);
    args.c = convolution(p, STATE_SIZE);
    args.a_log = args.skip = args.dt_bias = check_random(p, 1, 1);
    args.state = check_blank(p, SCAN_CHANNELS * STATE_SIZE);
    args.logged_dt = check_blank(p, MAX_STATE_DRAFTS);
    while (add_mixer_step(p, prompt, drafts)) {
        args.x.in = check_input(p, SCAN_CHANNELS);
        args.b.in = check_input(p, STATE_SIZE);
        args.c.in = check_input(p, STATE_SIZE);
        args.z = check_input(p, SCAN_CHANNELS);
        args.dt = check_input(p, 1);
        args.out = check_output(p, SCAN_CHANNELS);
        check_add_call(p, UNRELATED, (call){OP_SCAN, .scan = args});
        check_expect(p, args.out, FLOAT32_BOUND);
    }
}

static void build_scan(check_program *p) {
    add_scan_steps(p, TAPS, true);
}

static void build_long_scan(check_program *p) {
    add_scan_steps(p, SCAN_ROWS, false);
}

/* ---- Gated DeltaNet ---- */

/* Two value heads, whose slow decay lets their state outlast a chunk. */
static void add_delta_steps(check_program *p, int prompt, bool drafts, float bound) {
    enum { VALUES = DELTA_HEADS * VALUE_SIZE, SLOW_A_LOG = -4 };
    delta_args args = {.epsilon = EPSILON,
                       .taps = TAPS,
                       .key_size = KEY_SIZE,
                       .value_size = VALUE_SIZE,
                       .group_size = DELTA_HEADS};
    args.q = convolution(p, KEY_SIZE);
    args.k = convolution(p, KEY_SIZE);
    args.v = convolution(p, VALUES);
    args.a_log = check_random(p, DELTA_HEADS, 1);
    for (int head = 0; head < DELTA_HEADS; head++)
        check_start_of(p, args.a_log)[head] += SLOW_A_LOG;
    args.dt_bias = check_random(p, DELTA_HEADS, 1);
    args.gain = check_random(p, VALUE_SIZE, 2);
    args.state = check_blank(p, VALUES * delta_padded(KEY_SIZE));
    args.logged_a = check_blank(p, DELTA_HEADS * MAX_STATE_DRAFTS);
    args.logged_b = check_blank(p, DELTA_HEADS * MAX_STATE_DRAFTS);
    while (add_mixer_step(p, prompt, drafts)) {
        args.q.in = check_input(p, KEY_SIZE);
        args.k.in = check_input(p, KEY_SIZE);
        args.v.in = check_input(p, VALUES);
        args.z = check_input(p, VALUES);
        args.b = check_input(p, DELTA_HEADS);
        args.a = check_input(p, DELTA_HEADS);
        args.out = check_output(p, VALUES);
        check_add_call(p, UNRELATED, (call){OP_DELTA, .delta = args});
        check_expect(p, bound == FLOAT32_BOUND ? args.out : project(p, args.out, NARROW), bound);
    }
}

static void build_delta(check_program *p) {
    add_delta_steps(p, 1, true, FLOAT32_BOUND);
}

static void build_long_delta(check_program *p) {
    add_delta_steps(p, DELTA_PROMPT, false, BF16_BOUND);
}

/* ---- Sampling ---- */

/* A prompt, a reply, and a bias of 1. */
static const int32_t TOKEN_LISTS[] = {7, 4100, 7, 31, 31, 4199, 0x3F800000};

/* The first is sampled from a top-k list, and the second by a search of all its logits. */
static const sampling_params SAMPLING[OUTPUTS] = {
    {.top_k = SAMPLED_TOP_K, .temperature = 0.7F, .top_p = 1, .uniform = 0.6F},
    {.temperature = 1,
     .top_p = 0.9F,
     .uniform = 0.4F,
     .repetition_penalty = 1.5F,
     .presence_penalty = 0.5F,
     .frequency_penalty = 0.25F,
     .penalized = true,
     .scored = true,
     .likeliest = LIKELIEST,
     .prompt = {0, 2},
     .reply = {2, 5},
     .biases = {5, 7}},
};

static exchange own_exchange(check_program *p, int width) {
    activation rows = check_output(p, width);
    return (exchange){rows, rows};
}

static void *blank_for_outputs(check_program *p, size_t bytes) {
    return check_blank(p, OUTPUTS * (int)DIVIDE_UP(bytes, sizeof(float)));
}

static sampling_args sampling_memory(check_program *p) {
    sampling_args args = {.logits = check_input(p, VOCABULARY)};
    float *logits = check_start_of(p, args.logits.data);
    for (int i = 0; i < OUTPUTS * VOCABULARY; i++)
        logits[i] *= 4 + (float)i / VOCABULARY; /* so that few are equal */
    args.work = check_output(p, VOCABULARY);
    args.lists = own_exchange(p, TOP_K_LIST);
    args.raw_lists = own_exchange(p, TOP_K_LIST);
    args.tallies = own_exchange(p, TALLY_FLOATS);
    args.picks = own_exchange(p, PICK_FLOATS);
    args.counts = (int32_t *)check_blank(p, VOCABULARY);
    args.searches = blank_for_outputs(p, sizeof(search_row));
    args.sampled = blank_for_outputs(p, sizeof(int32_t));
    args.scored = blank_for_outputs(p, sizeof(scored_token));
    return args;
}

static void add_sampling(check_program *p, op_kind kind, sampling_args args) {
    check_add_call(p, UNRELATED, (call){kind, true, .sampling = args});
}

static void build_sampling(check_program *p) {
    check_step *step = check_add_step(p, OUTPUTS, 0);
    step->sampling = SAMPLING;
    step->lists = TOKEN_LISTS;
    step->list_words = COUNT_OF(TOKEN_LISTS);
    sampling_args args = sampling_memory(p), raw = args, first = args;
    raw.raw = first.first_round = true;
    add_sampling(p, OP_ADJUST, args);
    add_sampling(p, OP_TOP_K, args);
    add_sampling(p, OP_SAMPLE, args);
    add_sampling(p, OP_TOP_K, raw);
    for (int round = 0; round < TOP_P_ROUNDS; round++)
        add_sampling(p, OP_SEARCH, round == 0 ? first : args);
    add_sampling(p, OP_PICK, args);
    add_sampling(p, OP_SCORE, args);

    check_expect_words(p, args.lists.own.data, SAMPLED_TOP_K, 0);
    check_expect_words(p, args.work.data + VOCABULARY, VOCABULARY, FLOAT32_BOUND);
    check_expect_words(p, args.sampled, OUTPUTS, 0);
    check_expect_words(p, &args.scored[1].logprob, 1, FLOAT32_BOUND);
    for (int i = 0; i < LIKELIEST; i++) {
        check_expect_words(p, &args.scored[1].likeliest[i].token, 1, 0);
        check_expect_words(p, &args.scored[1].likeliest[i].logprob, 1, FLOAT32_BOUND);
    }
}

/* ---- The tables ---- */

static bool always(const step_limits *model) {
    (void)model;
    return true;
}

static bool has_attention(const step_limits *model) {
    return model->query_width > 0;
}

static bool has_quantized_linear(const step_limits *model) {
    return model->quantized.count > 0 && !model->quantized.uses[0].in_experts;
}

static bool has_quantized_experts(const step_limits *model) {
    return model->quantized.count > 0 && model->quantized.uses[0].in_experts;
}

const char *const FAST_PATH_NAMES[FAST_PATH_COUNT] = {
    [FAST_SMALL_MATMUL] = "the small matmul",
    [FAST_EPILOGUES] = "matmul epilogues",
    [FAST_BF16_HANDOVER] = "the BF16 hand-over",
    [FAST_BF16_PROMPTS] = "BF16 results in prompts",
    [FAST_FUSED_NORMS] = "fused norms",
    [FAST_FUSED_ROUTER] = "the fused router",
    [FAST_FUSED_COMBINE] = "the fused combine",
    [FAST_UNSORTED_EXPERTS] = "unsorted experts",
    [FAST_FEW_EXPERTS] = "few-row experts",
    [FAST_SPLIT_DECODE] = "split decode attention",
    [FAST_WIDE_ATTENTION] = "wide prompt attention",
    [FAST_CHUNKED_SCAN] = "the chunked scan",
    [FAST_QUANTIZED] = "the fast widening of quantized weights",
    [FAST_PDL] = "dependent launch",
    [FAST_GRAPHS] = "CUDA graphs",
};

#define PATH(name) PATH_BIT(FAST_##name)
#define EXPERT_FUSIONS                                                                             \
    (PATH(BF16_HANDOVER) | PATH(FUSED_NORMS) | PATH(FUSED_ROUTER) | PATH(FUSED_COMBINE))

const check_case CHECK_CASES[] = {
    {"matmuls", always, build_matmuls, PATH(SMALL_MATMUL) | SAME_BITS_PATHS},
    {"dense layers", always, build_dense_layers,
     PATH(SMALL_MATMUL) | PATH(EPILOGUES) | PATH(BF16_HANDOVER) | PATH(FUSED_NORMS) |
         SAME_BITS_PATHS},
    {"a prompt's dense layers", always, build_prompt_layers,
     PATH(BF16_HANDOVER) | PATH(BF16_PROMPTS) | PATH(FUSED_NORMS)},
    {"attention", has_attention, build_attention,
     PATH(SMALL_MATMUL) | PATH(BF16_HANDOVER) | PATH(SPLIT_DECODE) | PATH(WIDE_ATTENTION) |
         SAME_BITS_PATHS},
    {"MLA", has_mla, build_mla, PATH(SPLIT_DECODE) | SAME_BITS_PATHS},
    {"sparse attention", has_sparse_attention, build_sparse_attention,
     PATH(SPLIT_DECODE) | SAME_BITS_PATHS},
    {"a batch's experts", has_experts, build_batch_experts,
     EXPERT_FUSIONS | PATH(UNSORTED_EXPERTS) | SAME_BITS_PATHS},
    {"experts", has_experts, build_few_experts,
     EXPERT_FUSIONS | PATH(SMALL_MATMUL) | PATH(FEW_EXPERTS) | SAME_BITS_PATHS},
    {"a prompt's experts", has_experts, build_prompt_experts, PATH(BF16_PROMPTS)},
    {"a prompt's router", has_experts, build_prompt_router, 0},
    {"quantized matmuls", has_quantized_linear, build_quantized_matmuls,
     PATH(SMALL_MATMUL) | PATH(EPILOGUES) | PATH(QUANTIZED) | SAME_BITS_PATHS},
    {"quantized experts", has_quantized_experts, build_quantized_experts,
     EXPERT_FUSIONS | PATH(SMALL_MATMUL) | PATH(UNSORTED_EXPERTS) | PATH(FEW_EXPERTS) |
         PATH(QUANTIZED) | SAME_BITS_PATHS},
    {"the scan", has_scan, build_scan, SAME_BITS_PATHS},
    {"a prompt's scan", has_scan, build_long_scan, PATH(CHUNKED_SCAN)},
    {"DeltaNet", has_delta, build_delta, SAME_BITS_PATHS},
    {"a prompt's DeltaNet", has_delta, build_long_delta, PATH(BF16_HANDOVER) | PATH(CHUNKED_SCAN)},
    {"sampling", always, build_sampling, SAME_BITS_PATHS},
    {0},
};

tile_sizes check_tile_sizes(tile_sizes sizes) {
    sizes.matmul_blocks = MATMUL_BLOCKS;
    sizes.split_pages = 1;
    sizes.prompt_blocks = 0;
    sizes.light_assignments = MIN(sizes.light_assignments, BATCH_ROWS);
    return sizes;
}
