/* Input: the file of --config, and then the words of a command line. */
#include <string.h>

#include "cli/console.h"
#include "cli/flags.h"
#include "harness.h"

enum { MAX_WORDS = 64 };

/* The real table would bring in the whole engine, and the real notes would flood the log. */
const command commands[] = {{.name = "generate", .bit = GENERATE},
                            {.name = "serve", .bit = SERVE},
                            {.name = "bench", .bit = BENCH},
                            {.name = "perplexity", .bit = PERPLEXITY},
                            {0}};

const command *command_find(const char *name) {
    const command *each = commands;
    while (each->name && strcmp(each->name, name) != 0)
        each++;
    return each->name ? each : NULL;
}

void note(const char *format, ...) {
    (void)format;
}

void prepare(void) {}

void fuzz(span input) {
    arena memory = {0};
    infer_error error = {0};
    /* With this --config, any among the input's words is refused before its file is read. */
    const char *path = write_part("flags.yaml", take_part(&input));
    char *words[MAX_WORDS + 2] = {0};
    int count = 0;
    while (input.length > 0 && count < MAX_WORDS) {
        span word = take_part(&input);
        words[count++] = arena_copy(&memory, word.data, word.length, &error);
    }
    int place = count > 0 && command_find(words[0]);
    memmove(&words[place + 1], &words[place], (size_t)(count - place) * sizeof *words);
    words[place] = arena_format(&memory, &error, "--config=%s", path);
    const command *chosen;
    settings args;
    if (accepted(parse_command_line(words, &chosen, &args, &error), &error) && args.overrides)
        require(json_is(json_parse(&memory, "", args.overrides, strlen(args.overrides), &error),
                        JSON_OBJECT),
                "the overrides are a JSON object");
    arena_free(&args.memory);
    arena_free(&memory);
}
