/* `infer --prompts`: a request on each line, run together, and printed in the file's order. */
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/console.h"
#include "cli/generate/generate.h"
#include "cli/generate/result.h"
#include "cli/input.h"
#include "cli/sampling.h"
#include "cli/values.h"
#include "frontend/format.h"
#include "frontend/prompt_scores.h"
#include "frontend/request_json.h"

#define MAX_FILE_BYTES (1024 * MEBIBYTE)

enum {
    DEFAULT_SEQUENCES = 32,
    /* Requests submitted for each sequence, so that the batch stays full behind a long reply. */
    QUEUE_DEPTH = 16,
};

typedef struct {
    const char *next, *end; /* what is still to read */
    const char *text;       /* the current line */
    size_t length, number;
} line_reader;

typedef struct {
    size_t line;
    buffer id;              /* as JSON */
    infer_request *request; /* NULL if the line was refused */
    request_result result;
    arena memory;         /* of `scores` */
    prompt_scores scores; /* `rows` is NULL unless they are wanted */
    infer_error failure;
} batch_request;

typedef struct {
    loader *llm;
    const char *name; /* of the file */
    infer_request_options defaults;
    line_reader lines;
    batch_request *queue; /* a ring buffer */
    size_t capacity, total, started, printed, failures, new_tokens;
} batch;

/* Moves to the next line that is not blank. */
static bool next_line(line_reader *lines) {
    while (lines->next < lines->end) {
        const char *newline = memchr(lines->next, '\n', (size_t)(lines->end - lines->next));
        lines->text = lines->next;
        lines->next = newline ? newline + 1 : lines->end;
        lines->length = (size_t)((newline ? newline : lines->end) - lines->text);
        lines->number++;
        if (strspn(lines->text, " \t\r") < lines->length)
            return true;
    }
    return false;
}

static bool encode_prompt(loader *llm, const json *request, arena *memory, token_list *prompt,
                          infer_error *error) {
    const json *text = json_get(request, "prompt"), *tokens = json_get(request, "tokens");
    bool has_messages = json_is_set(json_get(request, "messages"));
    if (json_is_set(text) + json_is_set(tokens) + has_messages != 1)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "a request is an object with one of \"prompt\", \"messages\" and \"tokens\"");
    if (json_is_set(tokens))
        return request_read_tokens(tokens, memory, prompt, error);
    if (has_messages)
        return prompt_encode_chat(llm, "the request", request, memory, prompt, error);
    if (!json_is(text, JSON_STRING))
        return FAIL(error, INFER_ERROR_ARGUMENT, "\"prompt\" must be a string");
    return prompt_encode_turn(llm, text->text, text->count, request, memory, prompt, error);
}

static bool prepare_scores(const loader *llm, batch_request *self, const json *request,
                           infer_request_options *options, infer_error *error) {
    int likeliest;
    if (!request_read_prompt_logprobs(request, &likeliest, error))
        return false;
    if (likeliest < 0)
        return true;
    options->read_logits = prompt_scores_read;
    options->read_logits_user = &self->scores;
    size_t count = options->token_count, total = 0;
    const int32_t *ids =
        (void *)arena_copy(&self->memory, options->tokens, count * sizeof *ids, error);
    return ids && prompt_scores_init(&self->scores, (token_list){.ids = ids, .count = count},
                                     infer_model_describe(llm->model)->vocab_size, likeliest,
                                     "prompt_logprobs", &total, &self->memory, error);
}

/* A line's own constraint takes the place of the flags'. */
static bool submit(const loader *llm, batch_request *self, const json *request, arena *memory,
                   token_list prompt, infer_request_options *options, infer_error *error) {
    infer_constraint_options format;
    infer_constraint *own = NULL;
    if (!request_read_constraint(request, memory, &format, error) ||
        (format.name && infer_constraint_create(&format, &own, error) != INFER_OK))
        return false;
    options->constraint = own ? own : options->constraint;
    bool ok = result_prepare(&self->result, llm, prompt, options, error) &&
              infer_request_submit(llm->engine, options, &self->request, error) == INFER_OK;
    infer_constraint_close(own);
    return ok;
}

static bool submit_line(batch *file, batch_request *self, arena *memory, infer_error *error) {
    static const char *const own_fields[] = {"id",
                                             "prompt",
                                             "tokens",
                                             "messages",
                                             "tools",
                                             "tool_choice",
                                             "parallel_tool_calls",
                                             "documents",
                                             "chat_template_kwargs",
                                             "add_generation_prompt",
                                             "continue_final_message",
                                             "reasoning_effort",
                                             "prompt_logprobs",
                                             "json_schema",
                                             "regex",
                                             "choice",
                                             "response_format",
                                             "structured_outputs",
                                             NULL};
    const line_reader *line = &file->lines;
    if (line->length > MAX_INPUT_BYTES)
        return FAIL(error, INFER_ERROR_ARGUMENT, "the line is longer than %s",
                    show_bytes(MAX_INPUT_BYTES).text);
    const json *request = json_parse(memory, "JSON", line->text, line->length, error);
    if (!request)
        return false;
    if (!json_is(request, JSON_OBJECT))
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "a request is an object, such as {\"prompt\": \"Hello\"}");
    if (json_get(request, "id"))
        format_json_tree(&self->id, json_get(request, "id"));
    token_list prompt;
    infer_request_options options = file->defaults;
    if (!buffer_check(&self->id, error) || !request_refuse_unknown(request, own_fields, error) ||
        !request_read_options(request, memory, &options, error) ||
        !encode_prompt(file->llm, request, memory, &prompt, error))
        return false;
    options = sampling_for_prompt(&options, prompt);
    return prepare_scores(file->llm, self, request, &options, error) &&
           submit(file->llm, self, request, memory, prompt, &options, error);
}

static void fill_queue(batch *file) {
    while (file->started - file->printed < file->capacity && next_line(&file->lines)) {
        batch_request *self = &file->queue[file->started++ % file->capacity];
        *self = (batch_request){.line = file->lines.number};
        arena memory = {0};
        submit_line(file, self, &memory, &self->failure);
        arena_free(&memory);
    }
}

static void close_request(batch_request *self) {
    infer_request_close(self->request);
    result_free(&self->result);
    buffer_free(&self->id);
    arena_free(&self->memory);
    self->request = NULL;
}

/* `reply` is NULL if the request failed. */
static bool print_result(batch *file, const batch_request *self, const request_result *reply,
                         infer_error *error) {
    buffer out = {0};
    buffer_format(&out, "{\"line\": %zu, ", self->line);
    if (self->id.length > 0)
        buffer_format(&out, "\"id\": %s, ", self->id.data);
    if (reply) {
        result_format_json(reply, &out);
        if (self->scores.rows) {
            buffer_append_text(&out, ", \"prompt_logprobs\": ");
            prompt_scores_format(&out, &self->scores, self->scores.likeliest, file->llm->tokenizer);
        }
        file->new_tokens += reply->count;
    } else {
        note("%s:%zu: %s", file->name, self->line, self->failure.message);
        buffer_append_text(&out, "\"error\": ");
        format_json_text(&out, self->failure.message);
        file->failures++;
    }
    buffer_append_text(&out, "}\n");
    return console_print(&out, error);
}

static bool print_oldest(batch *file, infer_error *error) {
    batch_request *self = &file->queue[file->printed++ % file->capacity];
    bool finished = self->request &&
                    result_collect(&self->result, file->llm, self->request, false, &self->failure);
    /* If the engine has failed, stop: every later line would fail too. */
    bool ok = (finished || infer_engine_check(file->llm->engine, error) == INFER_OK) &&
              print_result(file, self, finished ? &self->result : NULL, error);
    close_request(self);
    return ok;
}

static bool run_batch(batch *file, infer_error *error) {
    double start = clock_seconds();
    bool ok = true;
    while (ok && file->printed < file->total) {
        progress_count("requests", file->printed, file->total);
        fill_queue(file);
        ok = print_oldest(file, error);
    }
    progress_end();
    for (size_t i = 0; i < file->capacity; i++)
        close_request(&file->queue[i]);
    if (!ok)
        return false;
    double seconds = clock_seconds() - start;
    note("%zu request%s in %.1f s, %zu new token%s at %.1f/s", file->total, plural(file->total),
         seconds, file->new_tokens, plural(file->new_tokens), (double)file->new_tokens / seconds);
    return file->failures == 0 ||
           FAIL(error, INFER_ERROR_FILE, "%s: %zu of %zu request%s failed", file->name,
                file->failures, file->total, plural(file->total));
}

static bool run_lines(loader *llm, const buffer *text, infer_error *error) {
    batch file = {.llm = llm,
                  .name = input_name(llm->args->prompts_path),
                  .defaults = sampling_defaults(llm),
                  .lines = {.next = text->data, .end = text->data + text->length}};
    for (line_reader counter = file.lines; next_line(&counter);)
        file.total++;
    if (file.total == 0)
        return FAIL(error, INFER_ERROR_FILE, "%s has no requests", file.name);
    if (text->data[strspn(text->data, " \t\r\n")] == '[')
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is a JSON array; put one request on each line, as `jq -c '.[]'` does",
                    file.name);
    if (!loader_open_tokenizer(llm, llm->constraint, error) ||
        (loader_has_chat_flags(llm) && !loader_open_chat(llm, true, error)))
        return false;
    llm->reuses_prompts = true;
    infer_engine_options options = loader_engine_options(llm);
    options.max_sequences =
        given_or(llm->args->max_sequences, (int)MIN(file.total, DEFAULT_SEQUENCES));
    file.capacity = MIN(file.total, (size_t)options.max_sequences * QUEUE_DEPTH);
    file.queue = ARENA_NEW(&llm->memory, batch_request, file.capacity, error);
    if (!file.queue || !loader_open_engine(llm, &options, ANY_CONTEXT, error))
        return false;
    loader_note_load(llm);
    return run_batch(&file, error);
}

bool generate_from_file(loader *llm, infer_error *error) {
    buffer text = {0};
    bool ok = input_read(llm->args->prompts_path, MAX_FILE_BYTES, &text, error) &&
              run_lines(llm, &text, error);
    buffer_free(&text);
    return ok;
}
