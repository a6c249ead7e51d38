/* Finds a model's chat templates, and the special tokens that they may name. */
#include <stdlib.h>

#include "base/file.h"
#include "base/numbers.h"
#include "text/chat.h"
#include "text/tokenizer_config.h"

#define MAX_TEMPLATE_BYTES MEBIBYTE

typedef struct {
    chat *self;
    const char *folder, *template_path;
    arena documents;
    tokenizer_config config;
    buffer source;
} loader;

static const char *checked(job *j, const char *made) {
    if (!made)
        jinja_abandon(j);
    return made;
}

static const char *path_of(job *j, const loader *load, const char *file) {
    return checked(j, arena_format(j->memory, j->error, "%s/%s", load->folder, file));
}

/* NULL if the folder has no such file. */
static const json *read_document(job *j, loader *load, const char *path) {
    if (!file_exists(path))
        return NULL;
    const json *root = json_read(&load->documents, path, MAX_TOKENIZER_FILE_BYTES, j->error);
    if (!root)
        jinja_abandon(j);
    return root;
}

/* ---- Templates ---- */

static chat_template parse(job *j, const char *name, span source) {
    j->name = name;
    j->at = (position){0};
    if (source.length > MAX_TEMPLATE_BYTES)
        jinja_fail(j, "the template is longer than the limit of 1 MiB");
    const node *syntax = jinja_parse(j, source);
    j->at = (position){0};
    if (!syntax->a)
        jinja_fail(j, "the template is empty");
    return (chat_template){name, syntax, chat_names_developer(source),
                           checked(j, arena_copy(j->memory, source.data, source.length, j->error)),
                           NULL};
}

static chat_template parse_file(job *j, loader *load, const char *path) {
    buffer_truncate(&load->source, 0);
    if (!file_read(path, MAX_TEMPLATE_BYTES, &load->source, j->error))
        jinja_abandon(j);
    const char *name = checked(j, arena_copy(j->memory, path, strlen(path), j->error));
    return parse(j, name, span_of_buffer(&load->source));
}

static chat_template parse_member(job *j, const char *path, const char *label, const json *text) {
    j->name = path;
    if (!json_is(text, JSON_STRING))
        jinja_fail(j, "chat_template must be a string, or a list of names and templates");
    const char *name = checked(j, arena_format(j->memory, j->error, "%s (%s)", path, label));
    return parse(j, name, (span){text->text, text->count});
}

static void read_json_templates(job *j, chat *self, const char *path, const json *document) {
    const json *member = json_get(document, "chat_template");
    if (!json_is_set(member))
        return;
    if (member->kind != JSON_ARRAY && member->kind != JSON_OBJECT) {
        self->usual = parse_member(j, path, "chat_template", member);
        return;
    }
    JSON_EACH (entry, member) {
        const char *label = entry->key ? entry->key : json_text(json_get(entry, "name"));
        const json *text = entry->key ? entry : json_get(entry, "template");
        if (label && strcmp(label, "default") == 0)
            self->usual = parse_member(j, path, label, text);
        else if (label && strcmp(label, "tool_use") == 0)
            self->for_tools = parse_member(j, path, label, text);
    }
    j->name = path;
    if (!self->usual.syntax)
        jinja_fail(j, "no chat template is named \"default\"; give a template file");
}

/* ---- Special tokens ---- */

static value copy_string(job *j, span text) {
    const char *copy = checked(j, arena_copy(j->memory, text.data, text.length, j->error));
    return string_value((string){.data = copy, .length = text.length});
}

static void copy_special_tokens(job *j, chat *self, const tokenizer_config *config) {
    for (size_t i = 0; i < config->named_count; i++) {
        const named_token *named = &config->named[i];
        if (named->token.content.data)
            jinja_put(j, &self->special_tokens, copy_string(j, named->name),
                      copy_string(j, named->token.content));
    }
}

static void load_files(job *j, void *user) {
    loader *load = user;
    chat *self = load->self;
    if (!tokenizer_config_read(&load->config, load->folder, &load->documents, j->error))
        jinja_abandon(j);
    copy_special_tokens(j, self, &load->config);
    self->sorts_tools = load->config.kind->sorts_tools;

    const char *jinja_path = path_of(j, load, "chat_template.jinja");
    const char *tools_path = path_of(j, load, "additional_chat_templates/tool_use.jinja");
    const char *json_path = path_of(j, load, "chat_template.json");
    if (load->template_path) {
        self->usual = parse_file(j, load, load->template_path);
    } else if (file_exists(jinja_path)) {
        self->usual = parse_file(j, load, jinja_path);
        if (file_exists(tools_path))
            self->for_tools = parse_file(j, load, tools_path);
    } else {
        read_json_templates(j, self, json_path, read_document(j, load, json_path));
        if (!self->usual.syntax)
            read_json_templates(j, self, load->config.file.in.path, load->config.file.root);
    }
}

bool chat_open(const char *folder, const char *template_path, const infer_callbacks *callbacks,
               chat **opened, infer_error *error) {
    *opened = NULL;
    chat *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_MEMORY(error);
    loader load = {.self = self, .folder = folder, .template_path = template_path};
    job j = {.memory = &self->memory, .error = error, .name = folder};
    bool ok = jinja_run(&j, load_files, &load);
    tokenizer_config_free(&load.config);
    arena_free(&load.documents);
    buffer_free(&load.source);
    if (!ok && error->status == INFER_ERROR_ARGUMENT)
        error->status = INFER_ERROR_FILE;
    if (!ok || !self->usual.syntax) {
        chat_close(self);
        return ok;
    }
    log_line(callbacks, INFER_LOG_DETAIL, "chat template: %s", self->usual.name);
    if (self->for_tools.syntax)
        log_line(callbacks, INFER_LOG_DETAIL, "chat template with tools: %s", self->for_tools.name);
    *opened = self;
    return true;
}

void chat_close(chat *self) {
    if (self)
        arena_free(&self->memory);
    free(self);
}
