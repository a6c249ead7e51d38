#include "server/api_error.h"

#include <stdio.h>
#include <string.h>

#include "frontend/format.h"

http_status api_error_status(const api_error *why) {
    if (why->status)
        return why->status;
    infer_status cause = why->error.status;
    bool by_client = cause == INFER_ERROR_ARGUMENT || cause == INFER_ERROR_UNSUPPORTED;
    return by_client ? HTTP_BAD_REQUEST : HTTP_SERVER_ERROR;
}

static const char *type_of(http_status status) {
    if (status == HTTP_UNAUTHORIZED)
        return "authentication_error";
    if (status == HTTP_TOO_MANY)
        return "rate_limit_error";
    return status < HTTP_SERVER_ERROR ? "invalid_request_error" : "server_error";
}

void api_error_format_details(buffer *out, const api_error *why) {
    const char *message = why->error.message;
    char field[sizeof why->error.message] = "";
    if (*message == '"')
        snprintf(field, sizeof field, "%.*s", (int)strcspn(message + 1, "\""), message + 1);
    buffer_append_text(out, "\"message\":");
    format_json_text(out, message);
    buffer_append_text(out, ",\"param\":");
    format_json_text(out, *field ? field : NULL);
    buffer_append_text(out, ",\"code\":");
    format_json_text(out, why->code);
}

void api_error_format_member(buffer *out, const api_error *why) {
    buffer_format(out, "\"error\":{\"type\":\"%s\",", type_of(api_error_status(why)));
    api_error_format_details(out, why);
    buffer_append_text(out, "}");
}

void api_error_format(buffer *out, const api_error *why) {
    buffer_append_text(out, "{");
    api_error_format_member(out, why);
    buffer_append_text(out, "}");
}
