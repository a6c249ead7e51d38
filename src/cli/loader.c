#include "cli/loader.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/edit_distance.h"
#include "base/file.h"
#include "base/vocabulary_files.h"
#include "cli/console.h"
#include "cli/hardware.h"
#include "cli/values.h"
#include "frontend/format.h"

enum { MAX_FOLDER_TYPOS = 3 };

/* ---- Finding the files ---- */

static bool choose_model(loader *llm, infer_error *error) {
    llm->name = llm->args->model;
    if (!llm->name && llm->args->sharding) {
        infer_plan_options options = loader_plan_options(llm);
        options.callbacks.log = NULL; /* planning repeats the file's warnings */
        char *name = NULL;
        if (infer_plan_model_name(&options, &name, error) != INFER_OK)
            return false;
        if (name) {
            llm->name = arena_format(&llm->memory, error, "%s", name);
            infer_free(name);
            return llm->name != NULL;
        }
    }
    if (llm->name)
        return true;
    llm->name = getenv("INFER_MODEL");
    if (!llm->name || !*llm->name) {
        llm->name = DEFAULT_MODEL;
        note("using the default model, %s; choose another with --model", llm->name);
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
        int distance = edit_distance(leaf, entry->d_name);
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

static bool locate_model(loader *llm, infer_error *error) {
    if (!choose_model(llm, error))
        return false;
    struct stat status;
    if (stat(llm->name, &status) == 0) {
        llm->folder = llm->name;
        if (llm->args->revision)
            note("warning: %s is a local folder, so --revision has no effect", llm->name);
        return S_ISDIR(status.st_mode) ||
               FAIL(error, INFER_ERROR_FILE,
                    "%s is a file; a model is a folder with config.json and safetensors weights",
                    llm->name);
    }
    int cause = errno;
    if (hub_is_name(llm->name)) {
        hub_reporter reporter = {console_callbacks(), progress_show, progress_end};
        llm->hub = hub_open(llm->name, llm->args->revision, reporter, error);
        return llm->hub != NULL;
    }
    error_set(error, INFER_ERROR_FILE, "cannot open the model folder %s: %s (%s)", llm->name,
              strerror(cause), "a model on the hub is written OWNER/NAME");
    suggest_folder(llm->name, error);
    return false;
}

/* Makes sure that `folder` holds this part of the model. */
static bool fetch(loader *llm, hub_part part, infer_error *error) {
    if (!llm->name && !locate_model(llm, error))
        return false;
    if (!llm->hub)
        return true;
    bool known = llm->folder != NULL;
    llm->folder = hub_fetch(llm->hub, part, error);
    if (!llm->folder && !known)
        suggest_folder(llm->name, error);
    return llm->folder != NULL;
}

/* ---- The tokenizer and the chat template ---- */

bool loader_open_tokenizer(loader *llm, bool required, infer_error *error) {
    if (llm->tokenizer)
        return true;
    if (!fetch(llm, required ? HUB_TOKENIZER : HUB_TOKENIZER_IF_ANY, error))
        return false;
    double start = clock_seconds();
    bool ok = (!required && vocabulary_file_in(llm->folder) == VOCABULARY_NONE) ||
              infer_tokenizer_open(llm->folder, &llm->tokenizer, error) == INFER_OK;
    llm->encoder.tokenizer = llm->tokenizer;
    llm->encoder.callbacks = console_callbacks();
    llm->tokenizer_seconds = clock_seconds() - start;
    return ok;
}

bool loader_has_chat_flags(const loader *llm) {
    const settings *args = llm->args;
    return args->system || args->chat_template || args->template_variables;
}

static bool read_chat_flags(loader *llm, infer_error *error) {
    const char *system = llm->args->system, *text = llm->args->template_variables;
    if (system && !is_utf8(system, strlen(system)))
        return FAIL(error, INFER_ERROR_ARGUMENT, "--system is not valid UTF-8");
    if (!text)
        return true;
    llm->encoder.template_variables =
        json_parse(&llm->memory, "--chat-template-kwargs", text, strlen(text), error);
    return llm->encoder.template_variables;
}

bool loader_open_chat(loader *llm, bool required, infer_error *error) {
    if (!llm->chat_opened) {
        if (!read_chat_flags(llm, error) || !loader_open_tokenizer(llm, true, error) ||
            infer_chat_open(llm->folder, llm->args->chat_template, &llm->encoder.callbacks,
                            &llm->chat, error) != INFER_OK)
            return false;
        llm->chat_opened = true;
        llm->encoder.chat = llm->chat;
        llm->encoder.system = llm->args->system;
    }
    return llm->chat || !(required || loader_has_chat_flags(llm)) ||
           FAIL(error, INFER_ERROR_UNSUPPORTED,
                "%s has no chat template; give one with --chat-template FILE", llm->name);
}

bool loader_open_for_turns(loader *llm, infer_error *error) {
    if (llm->args->raw)
        return true;
    if (!loader_open_chat(llm, false, error))
        return false;
    return llm->chat || !llm->hub || !hub_may_have_template(llm->hub) ||
           FAIL(error, INFER_ERROR_FILE,
                "the cache has no chat template for %s, and the hub has not said that there is "
                "none; fetch it with `infer pull`, give --chat-template FILE, or continue plain "
                "text with --raw",
                llm->name);
}

/* ---- The model and its plan ---- */

static bool open_model(loader *llm, infer_callbacks callbacks, infer_error *error) {
    infer_model_options options;
    infer_model_options_init(&options, sizeof options);
    options.overrides = llm->args->overrides;
    options.callbacks = callbacks;
    if (infer_model_open_with(llm->folder, &options, &llm->model, error) != INFER_OK)
        return false;
    const char *wanted = llm->args->quantization;
    const char *found = infer_model_describe(llm->model)->quantization;
    return !wanted || (found && strstr(found, wanted)) ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "--quantization %s does not match %s, which is %s; leave it out, or quantize a "
                "16-bit model with --quantize int8 or int4",
                wanted, llm->name, found ? found : "not quantized");
}

/* It takes only --deterministic from the target's plan, and --quantize unless it is quantized. */
static bool plan_draft(loader *llm, const infer_plan_options *target, infer_error *error) {
    loader *draft = llm->draft = ARENA_NEW(&llm->memory, loader, 1, error);
    settings *named = ARENA_NEW(&llm->memory, settings, 1, error);
    if (!draft || !named)
        return false;
    named->model = llm->args->draft_model;
    draft->args = named;
    if (!fetch(draft, HUB_CONFIG, error) ||
        infer_model_open(draft->folder, &target->callbacks, &draft->model, error) != INFER_OK)
        return false;
    infer_plan_options options;
    infer_plan_options_init(&options, sizeof options);
    options.tp = given_or(llm->args->draft_tp, 1);
    options.deterministic = target->deterministic;
    options.callbacks = target->callbacks;
    if (!infer_model_describe(draft->model)->quantization)
        options.quantize = target->quantize;
    return infer_plan_create(draft->model, &options, &draft->plan, error) == INFER_OK;
}

static bool open_draft(loader *llm, const infer_plan_options *target, infer_error *error) {
    const settings *args = llm->args;
    if (!llm->speculates)
        return true;
    if (!args->draft_model)
        return (args->draft_tp == UNSET && !args->draft_gpus.items) ||
               FAIL(error, INFER_ERROR_ARGUMENT, "--draft-tp and --draft-gpus need --draft-model");
    if (loader_engine_options(llm).speculate == INFER_SPECULATE_AUTO)
        return plan_draft(llm, target, error) ||
               FAIL(error, error->status, "--draft-model: %s", error->message);
    log_line(&target->callbacks, INFER_LOG_WARNING, "--draft-model has no effect with --%s %s",
             args->draft_tokens == 0 ? "draft-tokens" : "speculate",
             args->draft_tokens == 0 ? "0" : args->speculate);
    return true;
}

bool loader_open_plan(loader *llm, infer_error *error) {
    infer_plan_options options = loader_plan_options(llm);
    if (options.tensor_split && llm->args->tensor_split.count != (size_t)options.tp * options.pp)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--tensor-split needs one share for each rank: it has %zu, and --tp%s is %d",
                    llm->args->tensor_split.count, options.pp > 1 ? " times --pp" : "",
                    options.tp * options.pp);
    if (!fetch(llm, HUB_CONFIG, error) ||
        (llm->samples && !fetch(llm, HUB_GENERATION_CONFIG, error)))
        return false;
    double start = clock_seconds();
    if (!open_model(llm, options.callbacks, error))
        return false;
    llm->plan_seconds = clock_seconds() - start;
    /* A search must leave room for the draft model. */
    if (!open_draft(llm, &options, error))
        return false;
    start = clock_seconds();
    if (!hardware_settle(llm, error))
        return false;
    options = loader_plan_options(llm);
    bool ok = infer_plan_create(llm->model, &options, &llm->plan, error) == INFER_OK;
    llm->plan_seconds += clock_seconds() - start;
    return ok;
}

/* Planning refuses an unsupported model before its weights are fetched. */
bool loader_pull(loader *llm, infer_error *error) {
    llm->samples = true;
    return locate_model(llm, error) && (!llm->hub || hub_start_update(llm->hub, error)) &&
           loader_open_plan(llm, error) && fetch(llm, HUB_TOKENIZER_IF_ANY, error) &&
           fetch(llm, HUB_WEIGHTS, error) && (!llm->hub || hub_finish_update(llm->hub, error));
}

name_list loader_served_names(const loader *llm) {
    value_list given = llm->args->served_names;
    return given.count ? (name_list){given.items, given.count} : (name_list){&llm->name, 1};
}

/* ---- The engine ---- */

bool loader_fetch_weights(loader *llm, infer_error *error) {
    return fetch(llm, HUB_CONFIG, error) &&
           (llm->args->random_weights || fetch(llm, HUB_WEIGHTS, error));
}

int loader_context_limit(const loader *llm) {
    return given_or(llm->args->max_context, infer_model_describe(llm->model)->max_context);
}

bool loader_open_engine(loader *llm, infer_engine_options *options, size_t context,
                        infer_error *error) {
    if (options->max_context == 0 && context < (size_t)loader_context_limit(llm))
        options->max_context = (int)context;
    if (!options->random_weights && !fetch(llm, HUB_WEIGHTS, error))
        return false;
    if (llm->draft && !options->random_weights &&
        !(fetch(llm, HUB_TOKENIZER_IF_ANY, error) &&
          fetch(llm->draft, HUB_TOKENIZER_IF_ANY, error) && fetch(llm->draft, HUB_WEIGHTS, error)))
        return false;
    double start = clock_seconds();
    infer_status status = infer_engine_open(llm->plan, options, &llm->engine, error);
    llm->load_seconds = clock_seconds() - start;
    progress_end();
    return status == INFER_OK;
}

void loader_note_load(const loader *llm) {
    const infer_engine_info *engine = infer_engine_describe(llm->engine);
    short_text stages = {""};
    if (engine->pp > 1)
        snprintf(stages.text, sizeof stages.text, " --pp %d", engine->pp);
    if (llm->args->world)
        snprintf(stages.text + strlen(stages.text), sizeof stages.text - strlen(stages.text),
                 " --machines %d", llm->args->machines);
    note("loaded in %.2f s (tokenizer %.2f, plan %.2f, devices %.2f, weights %.2f) on %s at --tp "
         "%d%s, with a context of %d tokens",
         llm->tokenizer_seconds + llm->plan_seconds + llm->load_seconds, llm->tokenizer_seconds,
         llm->plan_seconds, engine->device_seconds, llm->load_seconds - engine->device_seconds,
         engine->device, engine->tp, stages.text, engine->max_context);
    if (llm->draft)
        note("drafting with %s", llm->draft->name);
    if (engine->fit) {
        note("there is %s", show_room(engine->fit).text);
        if (engine->fit->pool_tokens < engine->fit->kv_tokens)
            note("the KV cache takes %" PRId64 " of those tokens, for --max-sequences %d",
                 engine->fit->pool_tokens, engine->max_sequences);
    }
    if (engine->saved_states > 0)
        note("up to %d recurrent states are saved, for prompts that start alike",
             engine->saved_states);
    /* CUDA's numbers may not be nvidia-smi's, but the PCI address in each name is. */
    for (int rank = 0; strcmp(engine->device, "cuda") == 0 && rank < engine->tp * engine->pp;
         rank++)
        note("rank %d: %s", rank, engine->ranks[rank].name);
}

void loader_close(loader *llm) {
    infer_engine_close(llm->engine);
    if (llm->draft)
        loader_close(llm->draft);
    infer_plan_close(llm->plan);
    infer_search_close(llm->search);
    infer_hardware_close(llm->own_hardware);
    infer_model_close(llm->model);
    infer_constraint_close(llm->constraint);
    infer_chat_close(llm->chat);
    infer_tokenizer_close(llm->tokenizer);
    hub_close(llm->hub);
    arena_free(&llm->memory);
    *llm = (loader){0};
}
