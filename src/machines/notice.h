/* What a machine tells all others of its own state. */
#pragma once

#include "base/error.h"

typedef enum { NOTICE_ALIVE, NOTICE_CLOSED, NOTICE_FAILED, NOTICE_INVALID } notice_kind;

/* A failure's text follows it. */
typedef struct {
    int32_t kind, status;
} notice;

/* Reads any bytes. It sets `failure` for NOTICE_FAILED. */
notice_kind notice_read(const char *data, size_t bytes, infer_error *failure);
