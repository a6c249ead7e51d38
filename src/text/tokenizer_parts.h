/* A tokenizer's components, in the order that they run. Private to this layer. */
#pragma once

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"

struct infer_tokenizer {
    arena memory;
    token_table tokens;
    added_tokens added;
    normalizer normalizing;
    pre_tokenizer splitting;
    bpe model;
    post_processor post_processing;
    decoder decoding;
    infer_tokenizer_info info;
    int32_t end_token;
    int32_t fill_token; /* asks for infilling, which is refused; or NO_TOKEN */
};
