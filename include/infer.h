/* libinfer: runs a Hugging Face model folder across several GPUs or CPU cores, in one process
 * for each machine.
 *
 *     model (files) -> plan (who holds what) -> engine (devices, weights) -> request (one prompt)
 *
 * A handle borrows those that it was made from, so close them in the reverse order. Closing NULL
 * does nothing. Any handle may be used from several threads, except while it is being closed; a
 * request has one reader at a time.
 *
 * A call that can fail returns a status and fills the caller's infer_error, which must not be NULL.
 * The library never exits, prints, installs signal handlers or keeps global state.
 *
 * Option structs start with their size, so that they can grow: fill them with their init function.
 * Passing NULL for one means the defaults. Structs that the library hands out by pointer may grow
 * at their end. Those in an array or inside another struct change only with the SONAME. */
#ifndef INFER_H
#define INFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define INFER_MAX_RANKS 64
#define INFER_MAX_THREADS 4096
#define INFER_MAX_SEQUENCES 16384
#define INFER_MAX_SAVED_STATES 65536
#define INFER_MAX_STEP_TOKENS 65536
#define INFER_MAX_DRAFT_TOKENS 16
#define INFER_MAX_LOGPROBS 20
#define INFER_MAX_LOGIT_BIASES 1024
#define INFER_MAX_STOP_TOKENS 1024
#define INFER_SALT_BYTES 16

/* "MAJOR.MINOR.PATCH". */
const char *infer_version(void);

/* Releases an array or a string that this library allocated for the caller. */
void infer_free(void *memory);

/* ---- Errors, logs and progress ---- */

typedef enum {
    INFER_OK,
    INFER_ERROR_ARGUMENT,    /* an option or a prompt is not valid */
    INFER_ERROR_FILE,        /* a file is missing or damaged */
    INFER_ERROR_UNSUPPORTED, /* a valid input asks for something that infer does not do */
    INFER_ERROR_MEMORY,
    INFER_ERROR_DEVICE,  /* a GPU, its libraries or a collective failed */
    INFER_ERROR_NUMERIC, /* the model produced NaN or infinity */
    INFER_CANCELLED,
    INFER_TIMEOUT,
} infer_status;

typedef struct {
    infer_status status;
    char message[1024]; /* one line: what is wrong, where, and what to do */
} infer_error;

typedef enum { INFER_LOG_DETAIL, INFER_LOG_NOTE, INFER_LOG_WARNING } infer_log_level;

/* Either function may be NULL. They run on the thread that called the library. */
typedef struct {
    void (*log)(void *user, infer_log_level level, const char *line);
    /* Reports bytes of weights loaded. Returning false cancels the load. */
    bool (*progress)(void *user, uint64_t done, uint64_t total);
    void *user;
} infer_callbacks;

/* ---- The rest, for which the rules above hold too. Each needs those before it. ---- */

// clang-format off
#include "infer/tokenizer.h"
#include "infer/chat.h"
#include "infer/model.h"
#include "infer/plan.h"
#include "infer/machines.h"
#include "infer/engine.h"
#include "infer/capacity.h"
#include "infer/request.h"
#include "infer/search.h"
// clang-format on

#ifdef __cplusplus
}
#endif

#endif
