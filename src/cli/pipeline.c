#include "cli/pipeline.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/spelling.h"
#include "cli/console.h"
#include "cli/input.h"

enum { MAX_FOLDER_TYPOS = 3 };

infer_plan_options pipeline_plan_options(const pipeline *run) {
    const settings *asked = run->asked;
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.tp =
        given_or(asked->tp, asked->tensor_split.count ? (int)asked->tensor_split.count : 1);
    options.path = asked->sharding;
    options.tensor_split = asked->tensor_split.items;
    options.moe_ep = given_or(asked->moe_ep, 0);
    options.deterministic = asked->deterministic;
    if (!run->quiet)
        options.callbacks = console_callbacks();
    return options;
}

infer_engine_options pipeline_engine_options(const pipeline *run) {
    const settings *asked = run->asked;
    infer_engine_options options;
    infer_engine_options_init(&options, sizeof options);
    options.tokenizer = run->tokenizer;
    if (asked->device && strcmp(asked->device, "auto") != 0)
        options.device = strcmp(asked->device, "cpu") == 0 ? INFER_DEVICE_CPU : INFER_DEVICE_CUDA;
    options.gpus = asked->gpus.items;
    options.gpu_count = (int)asked->gpus.count;
    options.threads = given_or(asked->threads, options.threads);
    options.cpu_kernels = asked->cpu_kernels;
    options.float32 = asked->dtype && strcmp(asked->dtype, "float32") == 0;
    options.max_context = given_or(asked->max_context, options.max_context);
    options.max_sequences = given_or(asked->max_sequences, options.max_sequences);
    options.step_tokens = given_or(asked->step_tokens, options.step_tokens);
    options.kv_memory = asked->kv_memory;
    if (asked->allreduce)
        options.allreduce =
            strcmp(asked->allreduce, "nccl") == 0 ? INFER_ALLREDUCE_NCCL : INFER_ALLREDUCE_ONESHOT;
    options.gpu_plain = asked->gpu_plain;
    options.gpu_pdl = asked->gpu_pdl;
    options.gpu_tiles = given_or(asked->gpu_tiles, options.gpu_tiles);
    options.random_weights = asked->random_weights;
    options.callbacks = console_callbacks();
    return options;
}

static bool choose_model(pipeline *run, infer_error *error) {
    run->name = run->asked->model;
    if (!run->name && run->asked->sharding) {
        infer_plan_options options = pipeline_plan_options(run);
        options.callbacks.log = NULL; /* planning repeats the file's warnings */
        char *name = NULL;
        if (infer_plan_model_name(&options, &name, error) != INFER_OK)
            return false;
        if (name) {
            run->name = arena_format(&run->memory, error, "%s", name);
            infer_free(name);
            return run->name != NULL;
        }
    }
    if (run->name)
        return true;
    run->name = getenv("INFER_MODEL");
    if (!run->name || !*run->name) {
        run->name = DEFAULT_MODEL;
        note("using the default model, %s; choose another with --model", run->name);
    }
    return true;
}

/* Adds the nearest name beside a folder that does not exist to the error, if one is near. */
static void suggest_folder(const char *path, infer_error *error) {
    const char *slash = strrchr(path, '/'), *leaf = slash ? slash + 1 : path;
    char *parent = strndup(path, (size_t)(leaf - path));
    DIR *folder = parent ? opendir(*parent ? parent : ".") : NULL;
    infer_error plain = *error;
    int nearest = MAX_FOLDER_TYPOS + 1;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int distance = spelling_distance(leaf, entry->d_name);
        if (distance < nearest && entry->d_name[0] != '.' && entry->d_type != DT_REG) {
            nearest = distance;
            error_set(error, plain.status, "%s; did you mean the folder %s%s?", plain.message,
                      parent, entry->d_name);
        }
    }
    if (folder)
        closedir(folder);
    free(parent);
}

static bool locate_model(pipeline *run, infer_error *error) {
    if (!choose_model(run, error))
        return false;
    struct stat status;
    if (stat(run->name, &status) == 0) {
        run->folder = run->name;
        if (run->asked->revision)
            note("warning: %s is a local folder, so --revision has no effect", run->name);
        return S_ISDIR(status.st_mode) ||
               FAIL(error, INFER_ERROR_FILE,
                    "%s is a file; a model is a folder with config.json and safetensors weights",
                    run->name);
    }
    int cause = errno;
    if (hub_is_name(run->name)) {
        hub_reporter reporter = {console_callbacks(), progress_show, progress_end};
        run->hub = hub_open(run->name, run->asked->revision, reporter, error);
        return run->hub != NULL;
    }
    error_set(error, INFER_ERROR_FILE, "cannot open the model folder %s: %s (%s)", run->name,
              strerror(cause), "a model on the hub is written OWNER/NAME");
    suggest_folder(run->name, error);
    return false;
}

/* Makes sure that `folder` holds this part of the model. */
static bool fetch(pipeline *run, hub_part part, infer_error *error) {
    if (!run->name && !locate_model(run, error))
        return false;
    if (!run->hub)
        return true;
    bool known = run->folder != NULL;
    run->folder = hub_fetch(run->hub, part, error);
    if (!run->folder && !known)
        suggest_folder(run->name, error);
    return run->folder != NULL;
}

bool pipeline_open_tokenizer(pipeline *run, bool required, infer_error *error) {
    if (run->tokenizer)
        return true;
    if (!fetch(run, required ? HUB_TOKENIZER : HUB_TOKENIZER_IF_ANY, error))
        return false;
    const char *path = arena_format(&run->memory, error, "%s/tokenizer.json", run->folder);
    if (!path)
        return false;
    double start = clock_seconds();
    bool ok = (!required && !file_exists(path)) ||
              infer_tokenizer_open(run->folder, &run->tokenizer, error) == INFER_OK;
    run->tokenizer_seconds = clock_seconds() - start;
    return ok;
}

bool pipeline_has_chat_flags(const pipeline *run) {
    const settings *asked = run->asked;
    return asked->system || asked->chat_template || asked->template_variables;
}

static bool read_chat_flags(pipeline *run, infer_error *error) {
    const char *system = run->asked->system, *text = run->asked->template_variables;
    if (system && !is_utf8(system, strlen(system)))
        return FAIL(error, INFER_ERROR_ARGUMENT, "--system is not valid UTF-8");
    if (!text)
        return true;
    run->template_variables =
        json_parse(&run->memory, "--chat-template-kwargs", text, strlen(text), error);
    if (!run->template_variables)
        return FAIL(error, INFER_ERROR_ARGUMENT, "%s", error->message);
    return json_is(run->template_variables, JSON_OBJECT) ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "--chat-template-kwargs takes a JSON object, such as {\"enable_thinking\": false}");
}

bool pipeline_open_chat(pipeline *run, bool required, infer_error *error) {
    infer_callbacks callbacks = console_callbacks();
    if (!run->chat_sought) {
        if (!read_chat_flags(run, error) || !pipeline_open_tokenizer(run, true, error) ||
            infer_chat_open(run->folder, run->asked->chat_template, &callbacks, &run->chat,
                            error) != INFER_OK)
            return false;
        run->chat_sought = true;
    }
    return run->chat || !(required || pipeline_has_chat_flags(run)) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "%s has no chat template; give one with --chat-template FILE", run->name);
}

bool pipeline_open_plan(pipeline *run, infer_error *error) {
    infer_plan_options options = pipeline_plan_options(run);
    if (options.tensor_split && run->asked->tensor_split.count != (size_t)options.tp)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--tensor-split needs one share for each rank: it has %zu, and --tp is %d",
                    run->asked->tensor_split.count, options.tp);
    if (!fetch(run, HUB_CONFIG, error) ||
        (run->samples && !fetch(run, HUB_GENERATION_CONFIG, error)))
        return false;
    double start = clock_seconds();
    bool ok = infer_model_open(run->folder, &options.callbacks, &run->model, error) == INFER_OK &&
              infer_plan_create(run->model, &options, &run->plan, error) == INFER_OK;
    run->plan_seconds = clock_seconds() - start;
    return ok;
}

int pipeline_context_limit(const pipeline *run) {
    return given_or(run->asked->max_context, infer_model_describe(run->model)->max_context);
}

bool pipeline_open_engine(pipeline *run, infer_engine_options *options, size_t context,
                          infer_error *error) {
    if (options->max_context == 0 && context < (size_t)pipeline_context_limit(run))
        options->max_context = (int)context;
    if (!options->random_weights && !fetch(run, HUB_WEIGHTS, error))
        return false;
    double start = clock_seconds();
    infer_status status = infer_engine_open(run->plan, options, &run->engine, error);
    run->load_seconds = clock_seconds() - start;
    progress_end();
    return status == INFER_OK;
}

void pipeline_note_load(const pipeline *run) {
    const infer_engine_info *engine = infer_engine_describe(run->engine);
    note("loaded in %.2f s (tokenizer %.2f, plan %.2f, devices %.2f, weights %.2f) on %s at --tp "
         "%d, with a context of %d tokens",
         run->tokenizer_seconds + run->plan_seconds + run->load_seconds, run->tokenizer_seconds,
         run->plan_seconds, engine->device_seconds, run->load_seconds - engine->device_seconds,
         engine->device, engine->tp, engine->max_context);
    /* CUDA's numbers may not be nvidia-smi's, but the PCI address in each name is. */
    for (int rank = 0; strcmp(engine->device, "cuda") == 0 && rank < engine->tp; rank++)
        note("rank %d: %s", rank, engine->ranks[rank].name);
}

void pipeline_close(pipeline *run) {
    infer_engine_close(run->engine);
    infer_plan_close(run->plan);
    infer_model_close(run->model);
    infer_chat_close(run->chat);
    infer_tokenizer_close(run->tokenizer);
    hub_close(run->hub);
    arena_free(&run->memory);
    *run = (pipeline){0};
}
