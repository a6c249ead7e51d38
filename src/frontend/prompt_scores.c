#include "frontend/prompt_scores.h"

#include <float.h>
#include <math.h>

#include "base/numbers.h"
#include "frontend/format.h"

bool prompt_scores_init(prompt_scores *self, token_list prompt, int vocabulary, int likeliest,
                        const char *field, size_t *total, arena *memory, infer_error *error) {
    *self = (prompt_scores){prompt.ids, prompt.count, vocabulary,
                            .likeliest = MIN(likeliest, vocabulary)};
    size_t count = prompt.count * (size_t)(1 + self->likeliest);
    *total += count;
    if (*total > MAX_PROMPT_LOGPROBS)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "\"%s\" asks for more than the limit of %d log-probabilities", field,
                    MAX_PROMPT_LOGPROBS);
    self->rows = ARENA_NEW(memory, infer_choice, count, error);
    self->ranks = ARENA_NEW(memory, int32_t, prompt.count, error);
    return self->rows && self->ranks;
}

/* Keeps the `count` largest logits, in order. */
static void find_likeliest(infer_choice *best, int count, const float *logits, int vocabulary) {
    for (int32_t token = 0; count > 0 && token < vocabulary; token++) {
        if (token >= count && logits[token] <= best[count - 1].logprob)
            continue;
        int at = token < count ? token : count - 1;
        for (; at > 0 && logits[token] > best[at - 1].logprob; at--)
            best[at] = best[at - 1];
        best[at] = (infer_choice){token, logits[token]};
    }
}

void prompt_scores_read(void *user, size_t position, const float *logits) {
    const prompt_scores *self = user;
    if (position + 1 == self->count)
        return;
    infer_choice highest = {0}, *row = prompt_scores_row(self, position + 1);
    find_likeliest(&highest, 1, logits, self->vocabulary);
    int32_t next = self->tokens[position + 1], rank = 1;
    double total = 0;
    for (int token = 0; token < self->vocabulary; token++) {
        total += expf(logits[token] - highest.logprob);
        rank += token < next ? logits[token] >= logits[next] : logits[token] > logits[next];
    }
    self->ranks[position + 1] = rank;
    row[0] = (infer_choice){next, logits[next]};
    find_likeliest(row + 1, self->likeliest, logits, self->vocabulary);
    for (int i = 0; i <= self->likeliest; i++)
        row[i].logprob = row[i].logprob - highest.logprob - (float)log(total);
}

static void format_score(buffer *out, infer_choice choice, int rank,
                         const infer_tokenizer *tokenizer) {
    buffer_format(out, "\"%d\":{\"logprob\":%.9g,\"rank\":%d,\"decoded_token\":", choice.token,
                  fmaxf(choice.logprob, -FLT_MAX), rank);
    if (tokenizer)
        format_token(out, tokenizer, choice.token);
    else
        buffer_append_text(out, "null");
    buffer_append_text(out, "}");
}

void prompt_scores_format(buffer *out, const prompt_scores *self, int likeliest,
                          const infer_tokenizer *tokenizer) {
    buffer_append_text(out, "[null");
    for (size_t position = 1; position < self->count; position++) {
        const infer_choice *row = prompt_scores_row(self, position);
        buffer_append_text(out, ",{");
        format_score(out, row[0], self->ranks[position], tokenizer);
        for (int rank = 1; rank <= MIN(likeliest, self->likeliest); rank++) {
            if (row[rank].token == row[0].token)
                continue;
            buffer_append_text(out, ",");
            format_score(out, row[rank], rank, tokenizer);
        }
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]");
}
