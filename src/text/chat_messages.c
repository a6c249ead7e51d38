/* From messages as OpenAI's clients send them to messages as templates expect them. The command,
 * the server and the library all come through here. */
#include "base/numbers.h"
#include "text/chat_request.h"
#include "text/jinja/print.h"

/* Templates build control tokens from roles, as in '<|' + role + '|>'. Only these may do that:
 * another, such as "end", stays text. */
static const struct {
    const char *name;
    role_kind kind;
} known_roles[] = {
    {"system", ROLE_SYSTEM},       {"developer", ROLE_DEVELOPER}, {"user", ROLE_USER},
    {"assistant", ROLE_ASSISTANT}, {"model", ROLE_ASSISTANT},     {"tool", ROLE_TOOL},
    {"function", ROLE_TOOL},       {"observation", ROLE_TOOL},    {"ipython", ROLE_TOOL},
};

typedef struct {
    job *j;
    rendering *r;
    const json *given;
    size_t index;
    role_kind role;
    char marks;
    dict *members; /* the result */
} message;

bool chat_names_developer(span source) {
    size_t length = strlen("'developer'");
    return memmem(source.data, source.length, "'developer'", length) ||
           memmem(source.data, source.length, "\"developer\"", length);
}

static void put(message *m, const char *key, value item) {
    jinja_put(m->j, m->members, string_value(string_of(key)), item);
}

static value trace(message *m, const char *part, bool about_tools, content_form form) {
    return chat_trace(m->j, m->r, (traced_part){part, "messages", m->index, about_tools}, form);
}

/* NULL if it is absent or null. */
static const json *text_member(const message *m, const char *key) {
    const json *member = json_get(m->given, key);
    if (json_is_set(member) && !json_text(member))
        jinja_fail(m->j, "the \"%s\" of messages[%zu] must be a string", key, m->index);
    return json_text(member) ? member : NULL;
}

/* ---- Roles ---- */

/* The role as templates spell it, or NULL if it is not a known one. */
static const char *read_role(message *m) {
    const json *role = json_get(m->given, "role");
    if (!json_text(role) || !role->count)
        jinja_fail(m->j, "messages[%zu] must be an object with a \"role\" string", m->index);
    for (size_t i = 0; i < COUNT_OF(known_roles); i++) {
        const char *name = known_roles[i].name;
        if (role->count != strlen(name) || strcasecmp(role->text, name) != 0)
            continue;
        m->role = known_roles[i].kind;
        if (m->role != ROLE_DEVELOPER ||
            (m->r->template->names_developer && chat_reads_form(m->j, m->r, m->role, FORM_TEXT)))
            return name;
        m->role = ROLE_SYSTEM;
        return "system";
    }
    return NULL;
}

/* ---- Content ---- */

static string join_parts(const message *m, const json *parts) {
    string joined = {0};
    JSON_EACH (part, parts) {
        const json *type = json_get(part, "type"), *text = json_get(part, "text");
        if (json_text(type) && !json_text_is(type, "text"))
            jinja_refuse(m->j, "messages[%zu] has a part of type \"%.*s\"; only text is supported",
                         m->index, QUOTED(string_of(type->text)));
        if (!json_text(type) || !json_text(text))
            jinja_fail(m->j, "each part of messages[%zu] needs a \"type\" and a \"text\"",
                       m->index);
        if (part != json_begin(parts))
            jinja_append(m->j, &joined, (string){.data = "\n", .length = 1, .marks = m->marks});
        jinja_append(m->j, &joined, chat_value(m->j, text, m->marks).text);
    }
    return joined;
}

static string json_as_text(const message *m, const json *content) {
    json_style style = {.item_separator = STRING(", "), .key_separator = STRING(": ")};
    string text = jinja_to_json(m->j, chat_value(m->j, content, m->marks), &style);
    return (string){.data = text.data, .length = text.length, .marks = m->marks};
}

static content_form form_of(const message *m, const json *content) {
    if (json_text(content))
        return FORM_TEXT;
    bool is_list = json_is(content, JSON_ARRAY);
    /* A tool's result may be any JSON, so its list holds parts only if the first says so. */
    if (m->role == ROLE_TOOL && is_list)
        return content->count && json_get(content->items, "type") ? FORM_PARTS : FORM_LIST;
    if (m->role == ROLE_TOOL && json_is(content, JSON_OBJECT))
        return FORM_OBJECT;
    if (!is_list || (!content->count && m->role != ROLE_ASSISTANT))
        jinja_fail(m->j, "the content of messages[%zu] must be a string or a list of parts%s",
                   m->index,
                   !json_is_set(content) ? ", and is missing"
                   : is_list             ? ", and is empty"
                                         : "");
    return FORM_PARTS;
}

/* As transformers does it, so that whatever the template puts after the text can be cut off. */
static void tag_content(message *m, bool has_calls) {
    const json *content = json_get(m->given, "content");
    if (has_calls || !json_is_set(content) || m->role == ROLE_TOOL)
        jinja_fail(m->j, "\"continue_final_message\" needs a last message of text alone");
    string text = {0};
    jinja_append(m->j, &text,
                 form_of(m, content) == FORM_TEXT ? chat_value(m->j, content, m->marks).text
                                                  : join_parts(m, content));
    jinja_append(m->j, &text, STRING(CUT_TAG));
    put(m, "content", string_value(text));
}

/* Content in a form that the template does not read becomes text. */
static void convert_content(message *m, bool has_calls) {
    const json *content = json_get(m->given, "content"), *refusal = text_member(m, "refusal");
    if (refusal && (!json_is_set(content) || json_text_is(content, "")))
        content = refusal;
    if (m->role == ROLE_ASSISTANT && (!json_is_set(content) || json_text_is(content, ""))) {
        bool null = has_calls && chat_call_style(m->j, m->r).null_content;
        put(m, "content", null ? none_value() : string_value(STRING("")));
        return;
    }
    content_form form = form_of(m, content);
    value converted = chat_value(m->j, content, m->marks);
    string text = form == FORM_TEXT    ? converted.text
                  : form == FORM_PARTS ? join_parts(m, content)
                                       : json_as_text(m, content);
    if (form != FORM_TEXT && !chat_reads_form(m->j, m->r, m->role, form)) {
        form = FORM_TEXT;
        converted = string_value(text);
    }
    /* Several templates show a turn's calls in place of its text, as their models were trained. */
    if (m->r->traced && text.length > 0 && !has_calls)
        converted = trace(m, "the content", m->role == ROLE_TOOL, form);
    put(m, "content", converted);
}

/* Harmony shows either a turn's thinking or its text before a call, and refuses both. */
static void put_thinking(message *m, string reasoning, bool has_calls) {
    value content = jinja_get(m->j, m->members, KEY("content"));
    if (has_calls && content.kind == VALUE_STRING && content.text.length > 0) {
        jinja_append(m->j, &reasoning, STRING("\n\n"));
        jinja_append(m->j, &reasoning, content.text);
        put(m, "content", string_value(STRING("")));
    }
    put(m, "thinking", string_value(reasoning));
}

static void push_part(job *j, list *parts, value type, value text) {
    dict *part = JINJA_NEW(j, dict, 1);
    jinja_put(j, part, KEY("type"), type);
    jinja_put(j, part, type, text);
    jinja_push(j, parts, dict_value(part));
}

static void put_thinking_part(message *m, value reasoning) {
    value content = jinja_get(m->j, m->members, KEY("content"));
    list parts = {0};
    push_part(m->j, &parts, KEY("thinking"), reasoning);
    if (content.kind == VALUE_STRING)
        push_part(m->j, &parts, KEY("text"), content);
    for (size_t i = 0; content.kind == VALUE_LIST && i < content.items.count; i++)
        jinja_push(m->j, &parts, content.items.items[i]);
    put(m, "content", list_value(VALUE_LIST, parts));
}

/* Clients use one of two names, and templates have more ways still. */
static void convert_reasoning(message *m, bool has_calls) {
    const json *newer = text_member(m, "reasoning"), *older = text_member(m, "reasoning_content");
    const json *given = newer && (newer->count || !older) ? newer : older;
    if (!given)
        return;
    value reasoning = chat_value(m->j, given, m->marks);
    put(m, "reasoning", reasoning);
    put(m, "reasoning_content", reasoning);
    if (m->role != ROLE_ASSISTANT || given->count == 0)
        return;
    reasoning_style style = chat_reasoning_style(m->j, m->r);
    if (style == REASONING_IN_THINKING)
        put_thinking(m, reasoning.text, has_calls);
    else if (style == REASONING_IN_PART)
        put_thinking_part(m, reasoning);
}

/* ---- Tool calls ---- */

/* A string that is not a JSON object stays as it is: the model may have written it so. */
static value convert_arguments(message *m, const json *given) {
    job *j = m->j;
    const json *parsed = given;
    if (json_text(given) && given->text[strspn(given->text, " \t\r\n")] == '\0') {
        parsed = NULL;
    } else if (json_text(given)) {
        parsed = json_parse(j->memory, "arguments", given->text, given->count, j->error);
        if (!parsed && j->error->status == INFER_ERROR_MEMORY)
            jinja_abandon(j);
        parsed = parsed ? parsed : given;
    } else if (json_is_set(given) && given->kind != JSON_OBJECT) {
        jinja_fail(j, "the \"arguments\" of a call in messages[%zu] must be an object or a string",
                   m->index);
    }
    bool as_text = chat_call_style(j, m->r).text_arguments;
    if (!json_is_set(parsed))
        return as_text ? string_value(STRING("{}")) : dict_value(JINJA_NEW(j, dict, 1));
    return chat_value(j, json_is(parsed, JSON_OBJECT) && !as_text ? parsed : given, m->marks);
}

/* `function` is the object with the name and the arguments. */
static value convert_function(message *m, const json *function, const char *part) {
    if (!json_text(json_get(function, "name")))
        jinja_fail(m->j, "each call in messages[%zu] needs a function with a \"name\"", m->index);
    value converted = chat_value(m->j, function, m->marks);
    value arguments = convert_arguments(m, json_get(function, "arguments"));
    if (m->r->traced)
        arguments = trace(m, part, true, arguments.kind == VALUE_DICT ? FORM_OBJECT : FORM_TEXT);
    jinja_put(m->j, converted.members, KEY("arguments"), arguments);
    return converted;
}

static value convert_call(message *m, const json *call) {
    const json *function = json_get(call, "function");
    value inner = convert_function(m, function ? function : call, "a tool call");
    if (!function)
        return inner;
    value converted = chat_value(m->j, call, m->marks);
    jinja_put(m->j, converted.members, KEY("function"), inner);
    return converted;
}

/* Returns whether there are any. */
static bool convert_calls(message *m) {
    const json *calls = json_get(m->given, "tool_calls"),
               *old = json_get(m->given, "function_call");
    if (json_is_set(calls) && calls->kind != JSON_ARRAY)
        jinja_fail(m->j, "the \"tool_calls\" of messages[%zu] must be a list", m->index);
    list converted = {0};
    JSON_EACH (call, calls)
        jinja_push(m->j, &converted, convert_call(m, call));
    if (converted.count)
        put(m, "tool_calls", list_value(VALUE_LIST, converted));
    if (json_is_set(old))
        put(m, "function_call",
            convert_function(m, old, "the \"function_call\" (use \"tool_calls\")"));
    return converted.count || json_is_set(old);
}

/* ---- Messages ---- */

/* Templates ask whether a key is there, so nulls and an empty list of calls are left out. */
static bool is_absent(const json *member) {
    return !json_is_set(member) || (strcmp(member->key, "tool_calls") == 0 && !member->count);
}

static value convert_message(message *m) {
    const char *role = read_role(m);
    m->marks = m->role == ROLE_TOOL ? RANGE_MARKS : MARK_PLAIN;
    m->members = JINJA_NEW(m->j, dict, 1);
    JSON_EACH (member, m->given) {
        string key = {.data = member->key, .length = member->key_length, .marks = m->marks};
        if (!is_absent(member))
            jinja_put(m->j, m->members, string_value(key), chat_value(m->j, member, m->marks));
    }
    if (role)
        put(m, "role", string_value(string_of(role)));
    if (json_is_set(json_get(m->given, "audio")))
        jinja_refuse(m->j, "messages[%zu] has \"audio\"; only text is supported", m->index);
    bool has_calls = convert_calls(m);
    if (m->r->continues && m->index == m->r->messages->count - 1)
        tag_content(m, has_calls);
    else
        convert_content(m, has_calls && m->role == ROLE_ASSISTANT);
    convert_reasoning(m, has_calls);
    return dict_value(m->members);
}

value chat_convert_messages(job *j, rendering *r) {
    if (r->is_probe)
        return chat_value(j, r->messages, MARK_PLAIN);
    if (!json_is(r->messages, JSON_ARRAY))
        jinja_fail(j, "expected a list of messages, or an object with one as \"messages\"");
    if (!r->messages->count)
        jinja_fail(j, "there are no messages");
    list converted = {0};
    JSON_EACH (given, r->messages) {
        message m = {.j = j, .r = r, .given = given, .index = converted.count};
        jinja_push(j, &converted, convert_message(&m));
    }
    return list_value(VALUE_LIST, chat_split_calls(j, r, converted));
}
