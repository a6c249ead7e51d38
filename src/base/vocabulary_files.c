#include "base/vocabulary_files.h"

#include <limits.h>
#include <stdio.h>

#include "base/file.h"

const char *vocabulary_file_name(int kind) {
    static const char *const names[] = {TOKENIZER_FILE, TIKTOKEN_FILE, TEKKEN_FILE, TOKENIZER_FILE};
    return names[kind];
}

int vocabulary_file_in(const char *folder) {
    for (int kind = 0; kind < VOCABULARY_NONE; kind++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, vocabulary_file_name(kind));
        if (file_exists(path))
            return kind;
    }
    return VOCABULARY_NONE;
}
