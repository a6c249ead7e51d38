/* The public constraint functions, and a request's use of one. */
#include "engine/engine.h"
#include "grammar/grammar.h"

void infer_constraint_options_init(infer_constraint_options *options, size_t size) {
    sized_init(options, size, NULL);
}

infer_status infer_constraint_create(const infer_constraint_options *options,
                                     infer_constraint **constraint, infer_error *error) {
    infer_constraint_options known = {.size = sizeof known};
    grammar *g = sized_read(&known, options, error) ? grammar_open(error) : NULL;
    *constraint = g ? grammar_finish(g, grammar_from_options(g, &known)) : NULL;
    return status_of(*constraint, error);
}

/* The first constrained request builds it, on its caller's thread. */
static const token_vocabulary *vocabulary_of(infer_engine *engine, infer_error *error) {
    pthread_mutex_lock(&engine->vocabulary_lock);
    if (!engine->vocabulary)
        engine->vocabulary =
            vocabulary_create(engine->tokenizer, engine->model->info.vocab_size, error);
    const token_vocabulary *vocabulary = engine->vocabulary;
    pthread_mutex_unlock(&engine->vocabulary_lock);
    return vocabulary;
}

bool request_constrain(infer_request *self, const infer_constraint *constraint,
                       infer_error *error) {
    if (!constraint)
        return true;
    if (!self->engine->tokenizer)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "a constraint needs a tokenizer, and this engine has none");
    const token_vocabulary *vocabulary = vocabulary_of(self->engine, error);
    if (vocabulary)
        self->matcher = matcher_open(constraint, vocabulary, !self->reply.decoder.started, error);
    return self->matcher;
}
