/* The files that may hold a model's vocabulary. The first of them that a folder has is read. */
#pragma once

#define TOKENIZER_FILE "tokenizer.json"
#define TIKTOKEN_FILE "tiktoken.model"
#define TEKKEN_FILE "tekken.json"

/* The tokenizer_class of the models whose tiktoken.model we know how to use. */
#define TIKTOKEN_CLASS "TikTokenTokenizer"

enum { VOCABULARY_TOKENIZER, VOCABULARY_TIKTOKEN, VOCABULARY_TEKKEN, VOCABULARY_NONE };

/* For VOCABULARY_NONE, the file that users should look for. */
const char *vocabulary_file_name(int kind);

/* Which of them the folder has. */
int vocabulary_file_in(const char *folder);
