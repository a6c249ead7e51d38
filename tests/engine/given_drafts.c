#include "given_drafts.h"

#include "engine/engine.h"

static struct {
    infer_engine *engine;
    draft_source *source;
    void *user;
    infer_speculate own_mode;
    int own_tokens;
} given;

void give_drafts(infer_engine *engine, draft_source *source, void *user) {
    speculation *spec = &engine->speculation;
    if (given.engine == engine) {
        spec->mode = given.own_mode;
        spec->fixed_tokens = given.own_tokens;
        given.engine = NULL;
    }
    if (!source)
        return;
    given = (__typeof__(given)){engine, source, user, spec->mode, spec->fixed_tokens};
    spec->mode = INFER_SPECULATE_NGRAM;
    spec->fixed_tokens = MAX_DRAFTS;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
__typeof__(text_drafts_guess) __real_text_drafts_guess, __wrap_text_drafts_guess;
__typeof__(speculation_awaits_tokens) __real_speculation_awaits_tokens,
    __wrap_speculation_awaits_tokens;

guesses __wrap_text_drafts_guess(infer_request *request, int most) {
    if (request->engine != given.engine)
        return __real_text_drafts_guess(request, most);
    const sequence *s = &request->sequence;
    history past = {sequence_tokens(s), s->length, request->prompt_length};
    int32_t tokens[MAX_DRAFTS];
    guesses made = {0};
    for (int count = most > 0 ? given.source(given.user, past, tokens, most) : 0;
         made.count < count;)
        guesses_add(&made, tokens[made.count], 1);
    return made;
}

bool __wrap_speculation_awaits_tokens(infer_engine *self) {
    return self == given.engine || __real_speculation_awaits_tokens(self);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
