#include "cli/batch/batch.h"

#include <limits.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/batch/results.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/sampling.h"
#include "cli/values.h"
#include "frontend/format.h"
#include "frontend/request_json.h"

#define MAX_FILE_BYTES (1024 * MEBIBYTE)

/* Sequences submitted for each that runs, so that the batch stays full behind a long reply. */
enum { QUEUE_DEPTH = 16 };

typedef struct {
    batch_context shared;
    const char *name; /* of the file */
    const line_format *format;
    line_reader lines;
    results_file results;
    batch_job *queue; /* a ring buffer, whose places go by the requests' numbers */
    size_t capacity, total, started;
    size_t sequences, most_sequences; /* of the jobs in the queue */
    size_t new_tokens;
} batch;

/* ---- Running ---- */

static void submit_line(batch *file, batch_job *job) {
    *job = (batch_job){.line = file->lines.number, .hash = lines_hash(&file->lines)};
    arena scratch = {0};
    infer_error *error = &job->why.error;
    const json *request = lines_parse(&file->lines, &scratch, error);
    const json *id = json_get(request, file->format->id_key);
    if (id)
        format_json_tree(&job->id, id);
    if (!request && error->status != INFER_ERROR_MEMORY)
        job->why.status = HTTP_BAD_REQUEST;
    job->submitted = request && buffer_check(&job->id, error) &&
                     file->format->submit(job, &file->shared, request, &scratch);
    arena_free(&scratch);
}

static void fill_queue(batch *file) {
    while (file->started - file->results.count < file->capacity &&
           file->sequences < file->most_sequences && lines_next(&file->lines)) {
        batch_job *job = &file->queue[file->started++ % file->capacity];
        submit_line(file, job);
        file->sequences += (size_t)job->sequences;
    }
}

static void close_job(batch *file, batch_job *job) {
    file->format->close(job);
    file->sequences -= (size_t)job->sequences;
    buffer_free(&job->id);
    *job = (batch_job){0};
}

static bool write_oldest(batch *file, infer_error *error) {
    batch_job *job = &file->queue[file->results.count % file->capacity];
    bool failed = !job->submitted || !file->format->wait(job, &file->shared);
    /* If the engine has failed, stop: every later line would fail too. */
    if (failed && infer_engine_check(file->shared.llm->engine, error) != INFER_OK)
        return false;
    if (failed)
        note("%s:%zu: %s", file->name, job->line, job->why.error.message);
    buffer result = {0};
    file->format->format_result(&result, job, &file->shared, failed);
    file->new_tokens += job->new_tokens;
    close_job(file, job);
    return results_write(&file->results, &result, failed, error);
}

static bool run_queue(batch *file, infer_error *error) {
    size_t count = file->total - file->results.count;
    double start = clock_seconds();
    bool ok = true;
    for (file->started = file->results.count; ok && file->results.count < file->total;) {
        progress_count("requests", file->results.count, file->total);
        fill_queue(file);
        ok = write_oldest(file, error);
    }
    progress_end();
    double seconds = clock_seconds() - start;
    for (size_t i = 0; i < file->capacity; i++)
        close_job(file, &file->queue[i]);
    if (ok)
        note("%zu request%s in %.1f s, %zu new token%s at %.1f/s", count, plural(count), seconds,
             file->new_tokens, plural(file->new_tokens), (double)file->new_tokens / seconds);
    return ok;
}

/* ---- Setting up ---- */

/* The first line that can be read decides. */
static const line_format *choose_format(line_reader lines) {
    const line_format *format = NULL;
    while (!format && lines_next(&lines)) {
        arena scratch = {0};
        infer_error ignored;
        const json *request = lines_parse(&lines, &scratch, &ignored);
        if (request)
            format = json_get(request, "body") || json_get(request, "url") ? &OPENAI_FORMAT
                                                                           : &OWN_FORMAT;
        arena_free(&scratch);
    }
    return format ? format : &OWN_FORMAT;
}

/* A short file needs memory for fewer sequences than the default. */
static int count_sequences(line_reader lines) {
    int total = 0;
    while (total < DEFAULT_SEQUENCES && lines_next(&lines)) {
        arena scratch = {0};
        infer_error ignored;
        const json *request = lines_parse(&lines, &scratch, &ignored);
        const json *body = json_get(request, "body");
        int count;
        request_read_choice_count(body ? body : request, &count, &ignored);
        total += json_is(json_get(body, "prompt"), JSON_ARRAY) ? DEFAULT_SEQUENCES : count;
        arena_free(&scratch);
    }
    return MIN(total, DEFAULT_SEQUENCES);
}

static bool open_engine(batch *file, infer_error *error) {
    loader *llm = file->shared.llm;
    bool needs_chat = file->format->needs_text || loader_has_chat_flags(llm);
    if (!loader_open_tokenizer(llm, file->format->needs_text || llm->constraint, error) ||
        (needs_chat && !loader_open_chat(llm, false, error)))
        return false;
    llm->reuses_prompts = true;
    infer_engine_options options = loader_engine_options(llm);
    options.max_sequences = given_or(llm->args->max_sequences, count_sequences(file->lines));
    file->most_sequences = (size_t)options.max_sequences * QUEUE_DEPTH;
    file->capacity = MIN(file->total, file->most_sequences);
    file->queue = ARENA_NEW(&llm->memory, batch_job, file->capacity, error);
    return file->queue && loader_open_engine(llm, &options, ANY_CONTEXT, error);
}

static bool run_remaining(batch *file, infer_error *error) {
    loader *llm = file->shared.llm;
    if (file->results.count > 0)
        note("%s has %zu of the %zu results", file->results.name, file->results.count, file->total);
    if (file->results.count == file->total)
        return true;
    if (!open_engine(file, error))
        return false;
    loader_note_load(llm);
    server_options options = {.engine = llm->engine,
                              .model = llm->model,
                              .names = loader_served_names(llm),
                              .encoder = llm->encoder,
                              .template_folder = llm->folder,
                              .defaults = sampling_defaults(llm),
                              .max_queue = INT_MAX / 2}; /* the ring buffer is the limit */
    server_init(&file->shared.service, &options);
    bool ok = run_queue(file, error);
    server_destroy(&file->shared.service);
    return ok;
}

static bool run_lines(loader *llm, const buffer *text, infer_error *error) {
    const settings *args = llm->args;
    batch file = {.shared = {llm},
                  .name = input_name(args->prompts_path),
                  .lines = {.next = text->data, .end = text->data + text->length}};
    for (line_reader counter = file.lines; lines_next(&counter);)
        file.total++;
    if (file.total == 0)
        return FAIL(error, INFER_ERROR_FILE, "%s has no requests", file.name);
    if (text->data[strspn(text->data, " \t\r\n")] == '[')
        return FAIL(error, INFER_ERROR_FILE,
                    "%s is a JSON array; put one request on each line, as `jq -c '.[]'` does",
                    file.name);
    file.format = choose_format(file.lines);
    bool ok =
        results_open(&file.results, args->output, args->resume, file.format, &file.lines, error);
    file.shared.to_file = file.results.stream != NULL;
    return results_close(&file.results, ok && run_remaining(&file, error), error) &&
           (file.results.failures == 0 ||
            FAIL(error, INFER_ERROR_FILE, "%s: %zu of %zu request%s failed", file.name,
                 file.results.failures, file.total, plural(file.total)));
}

bool batch_run_file(loader *llm, infer_error *error) {
    buffer text = {0};
    bool ok = input_read(llm->args->prompts_path, MAX_FILE_BYTES, &text, error) &&
              run_lines(llm, &text, error);
    buffer_free(&text);
    return ok;
}
