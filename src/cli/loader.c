#include "cli/loader.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/vocabulary_files.h"
#include "cli/console.h"
#include "cli/hardware.h"
#include "cli/values.h"
#include "frontend/format.h"

/* ---- The tokenizer and the chat template ---- */

bool loader_open_tokenizer(loader *llm, bool required, infer_error *error) {
    if (llm->tokenizer)
        return true;
    if (!loader_fetch(llm, required ? HUB_TOKENIZER : HUB_TOKENIZER_IF_ANY, error))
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

bool loader_open_plan(loader *llm, infer_error *error) {
    infer_plan_options options = loader_plan_options(llm);
    if (options.tensor_split && llm->args->tensor_split.count != (size_t)options.tp * options.pp)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "--tensor-split needs one share for each rank: it has %zu, and --tp%s is %d",
                    llm->args->tensor_split.count, options.pp > 1 ? " times --pp" : "",
                    options.tp * options.pp);
    if (!loader_fetch(llm, HUB_CONFIG, error) ||
        (llm->samples && !loader_fetch(llm, HUB_GENERATION_CONFIG, error)))
        return false;
    double start = clock_seconds();
    if (!open_model(llm, options.callbacks, error))
        return false;
    llm->plan_seconds = clock_seconds() - start;
    /* A search must leave room for the draft model. */
    if (!loader_open_draft(llm, &options, error))
        return false;
    start = clock_seconds();
    if (!hardware_settle(llm, error))
        return false;
    options = loader_plan_options(llm);
    bool ok = infer_plan_create(llm->model, &options, &llm->plan, error) == INFER_OK;
    llm->plan_seconds += clock_seconds() - start;
    return ok;
}

name_list loader_served_names(const loader *llm) {
    value_list given = llm->args->served_names;
    return given.count ? (name_list){given.items, given.count} : (name_list){&llm->name, 1};
}

/* ---- The engine ---- */

int loader_context_limit(const loader *llm) {
    return given_or(llm->args->max_context, infer_model_describe(llm->model)->max_context);
}

bool loader_open_engine(loader *llm, infer_engine_options *options, size_t context,
                        infer_error *error) {
    if (options->max_context == 0 && context < (size_t)loader_context_limit(llm))
        options->max_context = (int)context;
    if (!options->random_weights && !loader_fetch(llm, HUB_WEIGHTS, error))
        return false;
    if (llm->draft && !options->random_weights &&
        !(loader_fetch(llm, HUB_TOKENIZER_IF_ANY, error) &&
          loader_fetch(llm->draft, HUB_TOKENIZER_IF_ANY, error) &&
          loader_fetch(llm->draft, HUB_WEIGHTS, error)))
        return false;
    double start = clock_seconds();
    infer_status status = infer_engine_open(llm->plan, options, &llm->engine, error);
    llm->load_seconds = clock_seconds() - start;
    progress_end();
    return status == INFER_OK;
}

void loader_note_load(const loader *llm) {
    const infer_engine_info *engine = infer_engine_describe(llm->engine);
    phrase sizes = show_sizes(engine->tp, engine->pp, llm->args->machines);
    note("loaded in %.2f s (tokenizer %.2f, plan %.2f, devices %.2f, weights %.2f) on %s at %s, "
         "with a context of %d tokens",
         llm->tokenizer_seconds + llm->plan_seconds + llm->load_seconds, llm->tokenizer_seconds,
         llm->plan_seconds, engine->device_seconds, llm->load_seconds - engine->device_seconds,
         engine->device, sizes.text, engine->max_context);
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
