/* `infer --prompts`: a request on each line, run together, and printed in the file's order. */
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/console.h"
#include "cli/format.h"
#include "cli/generate/answer.h"
#include "cli/generate/generate.h"
#include "cli/input.h"
#include "cli/request_json.h"
#include "cli/sampling.h"
#include "cli/values.h"

#define MAX_FILE_BYTES (1024 * MEBIBYTE)

enum {
    DEFAULT_SEQUENCES = 32,
    /* Requests in flight for each sequence, so that the batch stays full behind a long reply. */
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
    bool has_logprobs, is_chat;
    infer_error failure;
} job;

typedef struct {
    pipeline *run;
    const char *name; /* of the file */
    infer_request_options defaults;
    line_reader lines;
    job *queue; /* a ring */
    size_t capacity, total, started, printed, failures, new_tokens;
} job_list;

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

static bool encode_prompt(pipeline *run, const json *request, arena *memory, token_list *prompt,
                          infer_error *error) {
    const json *text = json_get(request, "prompt"), *tokens = json_get(request, "tokens");
    bool has_messages = json_is_set(json_get(request, "messages"));
    if (json_is_set(text) + json_is_set(tokens) + has_messages != 1)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "a request is an object with one of \"prompt\", \"messages\" and \"tokens\"");
    if (json_is_set(tokens)) {
        infer_request_options given;
        if (!request_read_tokens(tokens, memory, &given, error))
            return false;
        *prompt = (token_list){.ids = given.tokens, .count = given.token_count};
        return true;
    }
    if (has_messages)
        return prompt_encode_chat(run, "the request", request, memory, prompt, error);
    if (!json_is(text, JSON_STRING))
        return FAIL(error, INFER_ERROR_ARGUMENT, "\"prompt\" must be a string");
    return prompt_encode_turn(run, text->text, text->count, request, memory, prompt, error);
}

static bool submit_line(job_list *jobs, job *self, arena *memory, infer_error *error) {
    static const char *const own_fields[] = {"id",
                                             "prompt",
                                             "tokens",
                                             "messages",
                                             "tools",
                                             "documents",
                                             "chat_template_kwargs",
                                             "add_generation_prompt",
                                             NULL};
    const line_reader *line = &jobs->lines;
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
    infer_request_options options = jobs->defaults;
    if (!buffer_check(&self->id, error) || !request_refuse_unknown(request, own_fields, error) ||
        !request_read_options(request, memory, &options, error) ||
        !encode_prompt(jobs->run, request, memory, &prompt, error))
        return false;
    options = sampling_for_prompt(&options, prompt);
    self->has_logprobs = options.logprobs >= 0;
    self->is_chat = prompt.is_chat;
    return infer_request_submit(jobs->run->engine, &options, &self->request, error) == INFER_OK;
}

static void fill_queue(job_list *jobs) {
    while (jobs->started - jobs->printed < jobs->capacity && next_line(&jobs->lines)) {
        job *self = &jobs->queue[jobs->started++ % jobs->capacity];
        *self = (job){.line = jobs->lines.number};
        arena memory = {0};
        submit_line(jobs, self, &memory, &self->failure);
        arena_free(&memory);
    }
}

static void close_job(job *self) {
    infer_request_close(self->request);
    buffer_free(&self->id);
    self->request = NULL;
}

/* `reply` is NULL if the job failed. */
static bool print_result(job_list *jobs, const job *self, const answer *reply, infer_error *error) {
    buffer out = {0};
    buffer_format(&out, "{\"line\": %zu, ", self->line);
    if (self->id.length > 0)
        buffer_format(&out, "\"id\": %s, ", self->id.data);
    if (reply) {
        answer_format_json(reply, &out);
        jobs->new_tokens += reply->count;
    } else {
        note("%s:%zu: %s", jobs->name, self->line, self->failure.message);
        buffer_append_text(&out, "\"error\": ");
        format_json_text(&out, self->failure.message);
        jobs->failures++;
    }
    buffer_append_text(&out, "}\n");
    return console_print(&out, error);
}

static bool print_oldest(job_list *jobs, infer_error *error) {
    job *self = &jobs->queue[jobs->printed++ % jobs->capacity];
    answer reply = {.has_logprobs = self->has_logprobs, .is_chat = self->is_chat};
    bool answered =
        self->request && answer_collect(&reply, jobs->run, self->request, false, &self->failure);
    /* Once the engine has failed, so would every line. */
    bool ok = (answered || infer_engine_check(jobs->run->engine, error) == INFER_OK) &&
              print_result(jobs, self, answered ? &reply : NULL, error);
    answer_free(&reply);
    close_job(self);
    return ok;
}

static bool run_jobs(job_list *jobs, infer_error *error) {
    double start = clock_seconds();
    bool ok = true;
    while (ok && jobs->printed < jobs->total) {
        progress_count("requests", jobs->printed, jobs->total);
        fill_queue(jobs);
        ok = print_oldest(jobs, error);
    }
    progress_end();
    for (size_t i = 0; i < jobs->capacity; i++)
        close_job(&jobs->queue[i]);
    if (!ok)
        return false;
    double seconds = clock_seconds() - start;
    note("%zu request%s in %.1f s, %zu new token%s at %.1f/s", jobs->total, plural(jobs->total),
         seconds, jobs->new_tokens, plural(jobs->new_tokens), (double)jobs->new_tokens / seconds);
    return jobs->failures == 0 ||
           FAIL(error, INFER_ERROR_FILE, "%s: %zu of %zu request%s failed", jobs->name,
                jobs->failures, jobs->total, plural(jobs->total));
}

static bool run_lines(pipeline *run, const buffer *file, infer_error *error) {
    job_list jobs = {.run = run,
                     .name = input_name(run->asked->prompts_path),
                     .defaults = sampling_defaults(run),
                     .lines = {.next = file->data, .end = file->data + file->length}};
    for (line_reader counter = jobs.lines; next_line(&counter);)
        jobs.total++;
    if (jobs.total == 0)
        return FAIL(error, INFER_ERROR_FILE, "%s has no requests", jobs.name);
    if (file->data[strspn(file->data, " \t\r\n")] == '[')
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is a JSON array; put one request on each line, as `jq -c '.[]'` does",
                    jobs.name);
    if (!pipeline_open_tokenizer(run, false, error) ||
        (pipeline_has_chat_flags(run) && !pipeline_open_chat(run, true, error)))
        return false;
    infer_engine_options options = pipeline_engine_options(run);
    options.max_sequences =
        given_or(run->asked->max_sequences, (int)MIN(jobs.total, DEFAULT_SEQUENCES));
    jobs.capacity = MIN(jobs.total, (size_t)options.max_sequences * QUEUE_DEPTH);
    jobs.queue = ARENA_NEW(&run->memory, job, jobs.capacity, error);
    if (!jobs.queue || !pipeline_open_engine(run, &options, ANY_CONTEXT, error))
        return false;
    pipeline_note_load(run);
    return run_jobs(&jobs, error);
}

bool generate_from_file(pipeline *run, infer_error *error) {
    buffer file = {0};
    bool ok = input_read(run->asked->prompts_path, MAX_FILE_BYTES, &file, error) &&
              run_lines(run, &file, error);
    buffer_free(&file);
    return ok;
}
