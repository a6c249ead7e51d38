/* `infer perplexity`: how well the model predicts a text. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/prompt.h"
#include "cli/values.h"

/* Attention's cost grows with the window, and a model's own may be a hundred times this. */
enum { DEFAULT_WINDOW = 4096, MIN_WINDOW = 4 };

typedef struct {
    token_list text;
    size_t start;  /* of the window, in the text */
    size_t scored; /* tokens so far, which leaves out the first */
    int vocab_size;
    double nll; /* the sum of their negative log-probabilities */
} loss_sum;

static double negative_logprob(const float *logits, int count, int32_t token) {
    float best = logits[0];
    for (int i = 1; i < count; i++)
        best = MAX(best, logits[i]);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += expf(logits[i] - best);
    return log(sum) + best - logits[token];
}

static void score_row(void *user, size_t position, const float *logits) {
    loss_sum *score = user;
    size_t next = score->start + position + 1;
    if (next <= score->scored)
        return;
    score->nll += negative_logprob(logits, score->vocab_size, score->text.ids[next]);
    score->scored++;
}

/* Windows overlap by half, so each token is scored once, and past the first window it sees at
 * least half of one. A model that expects BOS gets it in place of each window's first token. */
static bool score_windows(loader *llm, loss_sum *score, size_t window, infer_error *error) {
    int32_t *ids = ARENA_NEW(&llm->memory, int32_t, window, error);
    bool ok = ids != NULL, has_bos = prompt_starts_with_bos(llm->tokenizer, score->text);
    for (size_t total = score->text.count - 1; ok && score->scored < total;) {
        progress_count("tokens", score->scored, total);
        size_t count = MIN(window, total - score->start);
        memcpy(ids, score->text.ids + score->start, count * sizeof *ids);
        if (has_bos)
            ids[0] = score->text.ids[0];
        ok = prompt_score(llm, (token_list){.ids = ids, .count = count}, score_row, score, error);
        score->start += window / 2;
    }
    progress_end();
    return ok;
}

static bool read_tokens(loader *llm, token_list *tokens, infer_error *error) {
    const char *path = llm->args->text_path, *name = input_name(path);
    buffer text = {0};
    bool ok = input_read(path, MAX_INPUT_BYTES, &text, error) &&
              loader_open_tokenizer(llm, true, error) &&
              (encode_text(&llm->encoder, text.data, text.length, &llm->memory, tokens, error) ||
               FAIL(error, INFER_ERROR_FILE, "%s: %s", name, error->message));
    buffer_free(&text);
    return ok && prompt_check_ids(llm, *tokens, error) &&
           (tokens->count > 1 ||
            FAIL(error, INFER_ERROR_FILE, "%s is too short: scoring needs two tokens", name));
}

static bool print_score(const loss_sum *score, size_t window, bool as_json, infer_error *error) {
    double mean = score->nll / (double)score->scored;
    if (!isfinite(exp(mean)))
        return FAIL(error, INFER_ERROR_NUMERIC, "the perplexity is too large for a number");
    buffer out = {0};
    if (as_json)
        buffer_format(&out,
                      "{\"perplexity\": %.9g, \"loss\": %.9g, \"tokens\": %zu, \"window\": %zu}\n",
                      exp(mean), mean, score->scored, window);
    else
        buffer_format(&out, "perplexity %.4f over %zu token%s, in windows of %zu\n", exp(mean),
                      score->scored, plural(score->scored), window);
    return console_print(&out, error);
}

bool run_perplexity(loader *llm, infer_error *error) {
    if (!llm->args->text_path)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "name the text to score: infer perplexity FILE, or - for standard input");
    loss_sum score = {0};
    if (!loader_open_plan(llm, error) || !read_tokens(llm, &score.text, error))
        return false;
    score.vocab_size = infer_model_describe(llm->model)->vocab_size;
    int limit = given_or(llm->args->max_context, MIN(loader_context_limit(llm), DEFAULT_WINDOW));
    if (limit < MIN_WINDOW)
        return FAIL(error, INFER_ERROR_ARGUMENT, "scoring needs a --max-context of at least %d",
                    MIN_WINDOW);
    size_t window = MIN((size_t)limit, score.text.count - 1);
    infer_engine_options options = loader_engine_options(llm);
    options.max_context = (int)window;
    return loader_open_engine(llm, &options, window, error) &&
           score_windows(llm, &score, window, error) &&
           print_score(&score, window, llm->args->json, error);
}
