/* Any model, in any format, under any plan, on any device and with any schedule, gives the answer
 * of one plain rank that runs each request alone.
 *
 *     property_test [COUNT [FIRST_SEED [STRIDE]]] */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "judge.h"

enum { USUAL_COUNT = 140, HANG_SECONDS = 300, MOST_FEATURES = 40 };

/* ---- What was drawn, and whether it happened ---- */

static struct {
    const char *name;
    int drawn, happened;
} features[MOST_FEATURES];

static void tally(const char *name, bool drawn, bool happened) {
    int i = 0;
    while (features[i].name && strcmp(features[i].name, name) != 0)
        i++;
    features[i].name = name;
    features[i].drawn += drawn;
    features[i].happened += drawn && happened;
}

static bool completes_a_constraint(const example *e, const outcome *got, bool *has_one) {
    bool completes = false;
    for (int i = 0; i < e->job_count; i++) {
        *has_one |= e->jobs[i].constraint.size > 0;
        completes |= got->of[i].finish == INFER_FINISH_COMPLETE;
    }
    return completes;
}

static void tally_example(const example *e, const outcome *got) {
    const infer_engine_options *o = &e->engine;
    bool accepted = got->accepted_tokens > 0, constrained = false;
    bool completed = completes_a_constraint(e, got, &constrained);
    bool batched = o->max_sequences > 1 && o->step_tokens != 1, crowded = batched && e->small_pool;
    bool drafts = o->speculate != INFER_SPECULATE_OFF && o->step_tokens != 1;
    tally(o->cpu_kernels ? o->cpu_kernels : "simulator", true, true);
    tally("float32", o->float32, true);
    tally("--deterministic", e->plan.deterministic, true);
    tally("a packed checkpoint", e->model.kind == PACKED, true);
    tally("--quantize", e->plan.quantize != INFER_QUANTIZE_NONE, true);
    tally("--tp with --pp", e->plan.tp > 1 && e->plan.pp > 1, true);
    tally("prompts beside replies", batched, got->mixed_steps);
    tally("cached tokens", !o->no_prefix_cache, got->cached_tokens > 0);
    tally("preemption", crowded, got->preempted);
    tally("a whole constrained reply", constrained, completed);
    tally("right drafts, ngram", drafts && o->speculate == INFER_SPECULATE_NGRAM, accepted);
    tally("right drafts, a model's", drafts && e->draft_tp && o->draft_tokens, accepted);
    tally("wrong drafts", drafts && o->draft_tokens, got->draft_tokens > got->accepted_tokens);
    tally("stages, drafts, preemption", crowded && drafts && e->plan.pp > 1,
          accepted && got->preempted);
    /* The clock decides, so no share is asked of these. */
    if (o->speculate == INFER_SPECULATE_AUTO && !o->draft_tokens && accepted)
        tally("right drafts, auto", true, true);
}

/* Of enough examples, each must happen in a fifth of those that allow it. */
static bool report_features(void) {
    bool enough = true;
    printf("%-28s %6s %9s\n", "", "drawn", "happened");
    for (int i = 0; features[i].name; i++) {
        bool rare = features[i].happened == 0 || features[i].happened * 5 < features[i].drawn;
        printf("%-28s %6d %9d%s\n", features[i].name, features[i].drawn, features[i].happened,
               rare ? "  too rare" : "");
        enough &= !rare;
    }
    return enough;
}

/* ---- Seeds ---- */

static char repeat[PATH_MAX + 64];

static void name_seed_and_die(int number) {
    (void)!write(STDERR_FILENO, repeat, strlen(repeat));
    raise(number);
}

static void catch_crashes_and_hangs(void) {
    static const int numbers[] = {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGSEGV};
    struct sigaction action = {.sa_handler = name_seed_and_die, .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &action, NULL);
    setenv("CMOCKA_TEST_ABORT", "1", true);
}

static bool holds_for(int seed, bool show, verdict *all) {
    verdict v = {0};
    static example e;
    static outcome got;
    infer_error error;
    example_draw(&e, seed);
    if (show)
        example_print(&e, stderr);
    bool holds = run_together(&e, &got, &error) && judge(&e, &got, &v, &error);
    if (!holds)
        fprintf(stderr, "seed %d: %s\n%s", seed, error.message, repeat);
    tally_example(&e, &got);
    all->rows += v.rows;
    all->explained += v.explained;
    all->misses += v.misses;
    all->parted_replies += v.parted_replies;
    example_free(&e);
    return holds;
}

static int argument(char **words, int count, int index, int otherwise) {
    return index < count ? (int)strtol(words[index], NULL, 10) : otherwise;
}

int main(int argc, char **argv) {
    int count = argument(argv, argc, 1, USUAL_COUNT), first = argument(argv, argc, 2, 0);
    int stride = argument(argv, argc, 3, 1), failures = 0;
    verdict all = {0};
    setvbuf(stdout, NULL, _IOLBF, 0);
    catch_crashes_and_hangs();
    for (int seed = first; seed < first + count * stride; seed += stride) {
        snprintf(repeat, sizeof repeat, "To repeat it: %s 1 %d\n", argv[0], seed);
        alarm(HANG_SECONDS);
        failures += !holds_for(seed, count == 1, &all);
    }
    bool enough = count < USUAL_COUNT || report_features();
    printf("In %d rows, %d results were out of bounds as they are with noise, and %d others.\n"
           "%d float32 replies parted from the plain rank's at a near-tie.\n"
           "%d of %d examples failed.\n",
           all.rows, all.explained, all.misses, all.parted_replies, failures, count);
    return failures > 0 || !enough || all.rows == 0;
}
