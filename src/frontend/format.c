#include "frontend/format.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

bool is_utf8(const char *text, size_t length) {
    return utf8proc_decompose((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)length, NULL, 0,
                              0) >= 0;
}

void format_printable(buffer *out, const char *text) {
    while (*text) {
        utf8proc_int32_t point;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
        utf8proc_category_t category = utf8proc_category(point);
        if (length < 0 || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CN)
            buffer_append_text(out, "?");
        else
            buffer_append(out, text, (size_t)length);
        text += length < 0 ? 1 : length;
    }
}

void format_escaped(buffer *out, const char *text, const char *signs, const char *escape) {
    buffer printable = {0};
    format_printable(&printable, text);
    for (size_t i = 0; i < printable.length; i++)
        buffer_format(out, strchr(signs, printable.data[i]) ? escape : "%c", printable.data[i]);
    out->out_of_memory |= printable.out_of_memory;
    buffer_free(&printable);
}

void format_json_text(buffer *out, const char *text) {
    if (!text) {
        buffer_append_text(out, "null");
        return;
    }
    buffer printable = {0};
    format_printable(&printable, text);
    json_quote(out, printable.data ? printable.data : "", printable.length);
    out->out_of_memory |= printable.out_of_memory;
    buffer_free(&printable);
}

void format_json_string(buffer *out, const char *text) {
    if (text)
        json_quote(out, text, strlen(text));
    else
        buffer_append_text(out, "null");
}

void format_token_bytes(buffer *out, const char *bytes, size_t length) {
    if (is_utf8(bytes, length)) {
        json_quote(out, bytes, length);
        return;
    }
    buffer_append_text(out, "\"bytes:");
    for (size_t i = 0; i < length; i++)
        buffer_format(out, "\\\\x%02x", (unsigned char)bytes[i]);
    buffer_append_text(out, "\"");
}

void format_token(buffer *out, const infer_tokenizer *tokenizer, int32_t token) {
    char *bytes;
    size_t length;
    infer_error error;
    if (infer_token_bytes(tokenizer, token, &bytes, &length, &error) == INFER_OK)
        format_token_bytes(out, bytes, length);
    else
        out->out_of_memory = true;
    infer_free(bytes);
}

static void format_number(buffer *out, const json *node) {
    double number = node->number;
    if (isnan(number))
        buffer_append_text(out, "NaN");
    else if (isinf(number))
        buffer_append_text(out, number < 0 ? "-Infinity" : "Infinity");
    else if (number == floor(number))
        buffer_format(out, node->is_integer ? "%.0Lf" : "%.1Lf",
                      (long double)number + node->rounded_off);
    else
        buffer_format(out, "%.17g", number);
}

void format_json_member(buffer *out, const char **separator, const json *member) {
    buffer_append_text(out, *separator);
    *separator = ", ";
    if (member->key) {
        json_quote(out, member->key, member->key_length);
        buffer_append_text(out, ": ");
    }
    format_json_tree(out, member);
}

void format_json_tree(buffer *out, const json *node) {
    if (!json_is_set(node)) {
        buffer_append_text(out, "null");
    } else if (node->kind == JSON_BOOL) {
        buffer_append_text(out, node->boolean ? "true" : "false");
    } else if (node->kind == JSON_NUMBER) {
        format_number(out, node);
    } else if (node->kind == JSON_STRING) {
        json_quote(out, node->text, node->count);
    } else {
        const char *separator = "";
        buffer_append_text(out, node->kind == JSON_ARRAY ? "[" : "{");
        JSON_EACH (item, node)
            format_json_member(out, &separator, item);
        buffer_append_text(out, node->kind == JSON_ARRAY ? "]" : "}");
    }
}

const char *format_json_value(arena *memory, const json *node, infer_error *error) {
    if (json_text(node))
        return node->text;
    buffer out = {0};
    format_json_tree(&out, node);
    const char *text =
        buffer_check(&out, error) ? arena_copy(memory, out.data, out.length, error) : NULL;
    buffer_free(&out);
    return text;
}

void format_ids(buffer *out, const int32_t *ids, size_t count) {
    buffer_append_text(out, "[");
    for (size_t i = 0; i < count; i++)
        buffer_format(out, "%s%d", i ? ", " : "", ids[i]);
    buffer_append_text(out, "]");
}

void format_tool_calls(buffer *out, const infer_tool_call *calls, size_t count) {
    buffer_append_text(out, "[");
    for (const infer_tool_call *call = calls; call < calls + count; call++) {
        buffer_append_text(out, call == calls ? "{\"id\": " : ", {\"id\": ");
        json_quote(out, call->id, strlen(call->id));
        buffer_append_text(out, ", \"type\": \"function\", \"function\": {\"name\": ");
        json_quote(out, call->name, strlen(call->name));
        buffer_append_text(out, ", \"arguments\": ");
        json_quote(out, call->arguments, strlen(call->arguments));
        buffer_append_text(out, "}}");
    }
    buffer_append_text(out, "]");
}
