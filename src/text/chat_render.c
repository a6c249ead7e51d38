/* Turns a request into a template's variables, and the template's output into a prompt. */
#include <math.h>

#include "base/numbers.h"
#include "text/chat.h"
#include "text/jinja/render.h"

#define MAX_REQUEST_BYTES (32 * MEBIBYTE)
#define KEY(name) string_value(STRING(name))

/* Templates build control tokens from roles, as in '<|' + role + '|>'. Only these may do that:
 * another, such as "end", stays text. */
static const char *const known_roles[] = {"system",    "developer",   "user",
                                          "assistant", "model",       "tool",
                                          "function",  "observation", "ipython"};

/* To learn whether a template reads a role's content as a list of parts, it is given one, with
 * the request's own tools and variables. */
#define PROBE_TEXT "probe-7c1e"
#define PROBE(role)                                                                                \
    "{\"role\":\"" role "\",\"content\":[{\"type\":\"text\",\"text\":\"" PROBE_TEXT "\"}]}"
#define USER_TURN "{\"role\":\"user\",\"content\":\"a\"}"
#define TOOL_CALL                                                                                  \
    "{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[{\"id\":\"123456789\","              \
    "\"type\":\"function\",\"function\":{\"name\":\"f\",\"arguments\":{}}}]}"

static const struct {
    const char *role, *messages;
} probes[] = {
    {"user", "[" PROBE("user") "]"}, /* also stands for any other role */
    {"system", "[" PROBE("system") "," USER_TURN "]"},
    {"developer", "[" PROBE("developer") "," USER_TURN "]"},
    {"assistant", "[" USER_TURN "," PROBE("assistant") "," USER_TURN "]"},
    {"tool", "[" USER_TURN "," TOOL_CALL "," PROBE("tool") "]"},
};

typedef enum { PARTS_UNKNOWN, PARTS_KEPT, PARTS_JOINED } parts_rule;

typedef struct {
    const chat *self;
    const chat_template *template;
    const json *request, *messages;
    parts_rule parts[COUNT_OF(probes)];
    string output;
} rendering;

static void render(job *j, void *user);

/* ---- JSON to values ---- */

static string plain_string(const char *text, uint32_t length) {
    return (string){.data = text, .length = length, .marks = MARK_PLAIN};
}

static value convert(job *j, const json *from);

static value convert_number(job *j, const json *from) {
    if (!from->is_integer)
        return float_value(from->number);
    long double whole = (long double)from->number + from->rounded_off;
    if (fabsl(whole) > INT64_MAX)
        jinja_refuse(j, "the integer %g has more than 64 bits; write it as a string", from->number);
    return integer_value((int64_t)whole);
}

static dict *convert_object(job *j, const json *from) {
    dict *members = JINJA_NEW(j, dict, 1);
    JSON_EACH (member, from)
        jinja_put(j, members, string_value(plain_string(member->key, member->key_length)),
                  convert(j, member));
    return members;
}

static value convert(job *j, const json *from) {
    list items = {0};
    switch (from ? from->kind : JSON_NULL) {
    case JSON_BOOL:
        return boolean_value(from->boolean);
    case JSON_NUMBER:
        return convert_number(j, from);
    case JSON_STRING:
        return string_value(plain_string(from->text, from->count));
    case JSON_OBJECT:
        return dict_value(convert_object(j, from));
    case JSON_ARRAY:
        JSON_EACH (item, from)
            jinja_push(j, &items, convert(j, item));
        return list_value(VALUE_LIST, items);
    default:
        return none_value();
    }
}

/* ---- Messages ---- */

bool chat_names_developer(span source) {
    size_t length = strlen("'developer'");
    return memmem(source.data, source.length, "'developer'", length) ||
           memmem(source.data, source.length, "\"developer\"", length);
}

/* True if the text came out, and not in the quotes of a printed list. */
static bool shows_probe_text(string output) {
    if (!output.length)
        return false;
    const char *found = memmem(output.data, output.length, PROBE_TEXT, strlen(PROBE_TEXT));
    return found && (found == output.data || (found[-1] != '\'' && found[-1] != '"'));
}

static bool probe_reads_parts(job *j, const rendering *r, size_t probe) {
    const char *messages = probes[probe].messages;
    rendering trial = {.self = r->self, .template = r->template, .request = r->request};
    trial.parts[probe] = PARTS_KEPT;
    trial.messages = json_parse(j->memory, j->name, messages, strlen(messages), j->error);
    if (!trial.messages)
        jinja_abandon(j);
    arena memory = {0};
    job inner = {.memory = &memory, .error = j->error, .name = j->name};
    bool ran = jinja_run(&inner, render, &trial);
    bool reads = ran && shows_probe_text(trial.output);
    arena_free(&memory);
    if (!ran && j->error->status == INFER_ERROR_MEMORY)
        jinja_abandon(j);
    return reads;
}

static bool reads_parts(job *j, rendering *r, const json *role) {
    size_t probe = COUNT_OF(probes) - 1;
    while (probe > 0 && !json_text_is(role, probes[probe].role))
        probe--;
    if (r->parts[probe] == PARTS_UNKNOWN)
        r->parts[probe] = probe_reads_parts(j, r, probe) ? PARTS_KEPT : PARTS_JOINED;
    return r->parts[probe] == PARTS_KEPT;
}

static string join_parts(job *j, const json *parts, size_t index) {
    string joined = {0};
    JSON_EACH (part, parts) {
        const json *type = json_get(part, "type"), *text = json_get(part, "text");
        if (json_text(type) && !json_text_is(type, "text"))
            jinja_refuse(j, "messages[%zu] has a part of type \"%.*s\"; only text is supported",
                         index, QUOTED(plain_string(type->text, type->count)));
        if (!json_text(type) || !json_text(text))
            jinja_fail(j, "each part of messages[%zu] needs a \"type\" and a \"text\"", index);
        if (part != json_begin(parts))
            jinja_append(j, &joined, plain_string("\n", 1));
        jinja_append(j, &joined, plain_string(text->text, text->count));
    }
    return joined;
}

static bool holds_parts(const json *role, const json *content) {
    if (!json_is(content, JSON_ARRAY))
        return false;
    /* A tool's result may be any JSON, so its list holds parts only if the first says so. */
    bool is_result = json_text_is(role, "tool") || json_text_is(role, "ipython");
    return !is_result || (content->count && json_get(content->items, "type"));
}

static value convert_message(job *j, rendering *r, const json *message, size_t index) {
    const json *role = json_get(message, "role"), *content = json_get(message, "content");
    if (!json_text(role))
        jinja_fail(j, "messages[%zu] must be an object with a \"role\" string", index);
    if (json_is(content, JSON_NUMBER) || json_is(content, JSON_BOOL))
        jinja_fail(j, "the content of messages[%zu] must be a string or a list of parts", index);
    dict *members = convert_object(j, message);
    for (size_t i = 0; i < COUNT_OF(known_roles); i++)
        if (json_text_is(role, known_roles[i]))
            jinja_put(j, members, KEY("role"), string_value(string_of(known_roles[i])));
    if (holds_parts(role, content)) {
        string joined = join_parts(j, content, index);
        if (!reads_parts(j, r, role))
            jinja_put(j, members, KEY("content"), string_value(joined));
    }
    return dict_value(members);
}

static value convert_messages(job *j, rendering *r) {
    const json *messages = r->messages;
    if (!json_is(messages, JSON_ARRAY))
        jinja_fail(j, "expected a list of messages, or an object with one as \"messages\"");
    if (!messages->count)
        jinja_fail(j, "there are no messages");
    list converted = {0};
    JSON_EACH (message, messages)
        jinja_push(j, &converted, convert_message(j, r, message, converted.count));
    return list_value(VALUE_LIST, converted);
}

/* ---- Rendering ---- */

/* NULL if it is absent or null. */
static const json *option(job *j, const json *request, const char *key, json_kind kind,
                          const char *wanted) {
    const json *member = json_get(request, key);
    if (json_is_set(member) && member->kind != kind)
        jinja_fail(j, "\"%s\" must be %s", key, wanted);
    return json_is_set(member) ? member : NULL;
}

static value convert_objects(job *j, const json *request, const char *key) {
    const json *objects = option(j, request, key, JSON_ARRAY, "a list of objects");
    JSON_EACH (item, objects)
        if (item->kind != JSON_OBJECT)
            jinja_fail(j, "\"%s\" must be a list of objects", key);
    return convert(j, objects);
}

static void put_all(job *j, dict *variables, const dict *more) {
    for (size_t i = 0; i < more->count; i++)
        jinja_put(j, variables, more->entries[i].key, more->entries[i].item);
}

static void render(job *j, void *user) {
    rendering *r = user;
    const json *prompts =
        option(j, r->request, "add_generation_prompt", JSON_BOOL, "true or false");
    const json *extra = option(j, r->request, "chat_template_kwargs", JSON_OBJECT, "an object");
    dict variables = {0};
    put_all(j, &variables, &r->self->special_tokens);
    jinja_put(j, &variables, KEY("tools"), convert_objects(j, r->request, "tools"));
    jinja_put(j, &variables, KEY("documents"), convert_objects(j, r->request, "documents"));
    jinja_put(j, &variables, KEY("add_generation_prompt"),
              boolean_value(!prompts || prompts->boolean));
    put_all(j, &variables, convert_object(j, extra));
    jinja_put(j, &variables, KEY("messages"), convert_messages(j, r));
    j->name = r->template->name;
    r->output = jinja_render(j, r->template->syntax, &variables);
}

static bool copy_output(string output, chat_prompt *prompt, infer_error *error) {
    buffer_append(&prompt->text, output.data, output.length);
    for (int at = 0; at < (int)output.length; at++) {
        infer_range range = {at, at};
        while (range.end < (int)output.length && jinja_marks(output, (size_t)range.end))
            range.end++;
        if (range.end > range.first)
            buffer_append(&prompt->plain, &range, sizeof range);
        at = range.end;
    }
    return buffer_check(&prompt->text, error) && buffer_check(&prompt->plain, error);
}

bool chat_render(const chat *self, const char *name, span request, chat_prompt *prompt,
                 infer_error *error) {
    if (request.length > MAX_REQUEST_BYTES)
        return FAIL(error, INFER_ERROR_ARGUMENT, "%s is longer than the limit of 32 MiB", name);
    arena memory = {0};
    rendering r = {.self = self};
    r.request = json_parse(&memory, name, request.data, request.length, error);
    if (!r.request && error->status == INFER_ERROR_FILE)
        error->status = INFER_ERROR_ARGUMENT;
    r.messages = json_is(r.request, JSON_ARRAY) ? r.request : json_get(r.request, "messages");
    bool has_tools = json_is_set(json_get(r.request, "tools"));
    r.template = has_tools && self->for_tools.syntax ? &self->for_tools : &self->usual;
    job j = {.memory = &memory, .error = error, .name = name};
    bool ok = r.request && jinja_run(&j, render, &r) && copy_output(r.output, prompt, error);
    arena_free(&memory);
    return ok;
}
