/* Why an HTTP request failed, in the shape of OpenAI's error objects. */
#pragma once

#include "base/buffer.h"

typedef enum {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_WRONG_MEDIA_TYPE = 415,
    HTTP_TOO_MANY = 429,
    HTTP_CLIENT_LEFT = 499, /* as in nginx; nobody receives it */
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
} http_status;

/* A call that knows nothing of HTTP fills only `error`. A message that starts with a name in
 * quotes blames that field of the request. */
typedef struct {
    infer_error error;
    http_status status; /* 0: it follows from the error's */
    const char *code;   /* for programs, such as "model_not_found"; may be NULL */
} api_error;

#define REFUSE(why, ...) FAIL(&(why)->error, INFER_ERROR_ARGUMENT, __VA_ARGS__)
#define REFUSE_AS(why, http, name, ...)                                                            \
    ((why)->status = (http), (why)->code = (name), REFUSE(why, __VA_ARGS__))

http_status api_error_status(const api_error *why);

/* These append {"error": {...}}; the same without its outer braces; and, of the inner members, the
 * message, the field and the code. */
void api_error_format(buffer *out, const api_error *why);
void api_error_format_member(buffer *out, const api_error *why);
void api_error_format_details(buffer *out, const api_error *why);
