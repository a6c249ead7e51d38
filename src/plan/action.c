#include "plan/action.h"

#include <string.h>
#include <strings.h>

#include "base/edit_distance.h"
#include "base/numbers.h"

/* An action's first word is its name. The others are from transformers and TensorRT-LLM. */
static const struct {
    const char *word;
    action meaning;
} WORDS[] = {
    {"colwise", ACTION_COLWISE},
    {"rowwise", ACTION_ROWWISE},
    {"gather", ACTION_GATHER},
    {"replicate", ACTION_REPLICATE},
    {"mamba", ACTION_MAMBA},
    {"delta", ACTION_DELTA},
    {"expert", ACTION_EXPERT},
    {"local_colwise", ACTION_COLWISE},
    {"packed_colwise", ACTION_COLWISE},
    {"local_rowwise", ACTION_ROWWISE},
    {"packed_rowwise", ACTION_ROWWISE},
    {"local_packed_rowwise", ACTION_ROWWISE},
    {"rowwise_rep", ACTION_ROWWISE},
    {"rowwise_split_input", ACTION_ROWWISE},
    {"embedding_rowwise", ACTION_ROWWISE},
    {"colwise_rep", ACTION_GATHER},
    {"colwise_gather_output", ACTION_GATHER},
    {"replicated_with_grad_allreduce", ACTION_REPLICATE},
    {"mla_kv_a_proj", ACTION_REPLICATE},
    {"ep_router", ACTION_REPLICATE_ROUTER},
    {"grouped_gemm", ACTION_EXPERT},
    {"local", ACTION_IMPLIED},
    {"moe_tp_experts", ACTION_IMPLIED},
    {"all_reduce", ACTION_IMPLIED},
    {"sequence_parallel", ACTION_IMPLIED},
    {"mla", ACTION_MLA},
};

bool word_is(const char *typed, const char *word) {
    typed += strspn(typed, " ");
    size_t length = strlen(word);
    return strncasecmp(typed, word, length) == 0 && !typed[length + strspn(typed + length, " ")];
}

bool action_parse(const char *word, action *meaning) {
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (word_is(word, WORDS[i].word)) {
            *meaning = WORDS[i].meaning;
            return true;
        }
    }
    return false;
}

const char *action_name(action meaning) {
    size_t i = 0;
    while (WORDS[i].meaning != meaning)
        i++;
    return WORDS[i].word;
}

const char *action_nearest(const char *word) {
    suggestion best = {.typed = word};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        suggestion_consider(&best, WORDS[i].word);
    return best.word;
}
