#include "machines/notice.h"

#include <string.h>

#include "base/numbers.h"

notice_kind notice_read(const char *data, size_t bytes, infer_error *failure) {
    notice head;
    if (bytes < sizeof head)
        return NOTICE_INVALID;
    memcpy(&head, data, sizeof head);
    if (head.kind == NOTICE_ALIVE || head.kind == NOTICE_CLOSED)
        return (notice_kind)head.kind;
    if (head.kind != NOTICE_FAILED || head.status <= INFER_OK || head.status > INFER_TIMEOUT)
        return NOTICE_INVALID;
    char text[sizeof failure->message] = "";
    memcpy(text, data + sizeof head, MIN(bytes - sizeof head, sizeof text - 1));
    error_set(failure, (infer_status)head.status, "%s", text);
    return NOTICE_FAILED;
}
