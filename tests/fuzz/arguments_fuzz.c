/* Input: the file of --config, and then the words of a command line. The file's lines are read as a
 * chat's commands too. */
#include <stdio.h>
#include <string.h>

#include "cli/console.h"
#include "cli/flags.h"
#include "cli/generate/chat.h"
#include "cli/sampling.h"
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

infer_request_options sampling_options(const loader *llm) {
    return (infer_request_options){.stop = llm->args->stop.items,
                                   .stop_count = llm->args->stop.count};
}

static settings defaults;
static infer_chat *templates;
static FILE *nowhere;

void prepare(void) {
    const command *chosen;
    infer_error error;
    require(parse_command_line((char *[]){"--stop", "a", NULL}, &chosen, &defaults, &error) &&
                infer_chat_open(FIXTURES "byte-tokenizer",
                                SOURCE_ROOT "/tests/server/template.jinja", NULL, &templates,
                                &error) == INFER_OK,
            error.message);
    nowhere = fopen("/dev/null", "we");
}

static void run_chat_commands(span text) {
    loader llm = {.chat = templates};
    conversation chat = {&llm, &defaults, .args = defaults};
    chat.args.memory = (arena){0};
    llm.args = &chat.args;
    FILE *log = stderr;
    stderr = nowhere; /* for the help and the settings */
    char *rest = arena_copy(&llm.memory, text.data, text.length, &(infer_error){0});
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (chat_is_command(line))
            (void)chat_run_command(&chat, line);
    stderr = log;
    arena_free(&chat.args.memory);
    arena_free(&llm.memory);
}

void fuzz(span input) {
    arena memory = {0};
    infer_error error = {0};
    span file = take_part(&input);
    run_chat_commands(file);
    /* With this --config, any among the input's words is refused before its file is read. */
    const char *path = write_part("flags.yaml", file);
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
