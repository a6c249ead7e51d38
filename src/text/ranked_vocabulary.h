/* Vocabularies in tiktoken's manner: tokens in base64, with ranks in place of a list of merges.
 * Each reader gives the tokenizer.json that says the same, less the merges. */
#pragma once

#include "text/tokenizer_config.h"

/* Both take the path from `in`, and put the tree in `memory`. */
const json *tiktoken_read(const reader *in, const tokenizer_config *config, arena *memory);
const json *tekken_read(const reader *in, arena *memory);
