/* Finds the model's folder, and fetches what it lacks. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/edit_distance.h"
#include "cli/console.h"
#include "cli/loader.h"

enum { MAX_FOLDER_TYPOS = 3 };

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

bool loader_fetch(loader *llm, hub_part part, infer_error *error) {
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

bool loader_fetch_weights(loader *llm, infer_error *error) {
    return loader_fetch(llm, HUB_CONFIG, error) &&
           (llm->args->random_weights || loader_fetch(llm, HUB_WEIGHTS, error));
}

/* Planning refuses an unsupported model before its weights are fetched. */
bool loader_pull(loader *llm, infer_error *error) {
    llm->samples = true;
    return locate_model(llm, error) && (!llm->hub || hub_start_update(llm->hub, error)) &&
           loader_open_plan(llm, error) && loader_fetch(llm, HUB_TOKENIZER_IF_ANY, error) &&
           loader_fetch(llm, HUB_WEIGHTS, error) &&
           (!llm->hub || hub_finish_update(llm->hub, error));
}
