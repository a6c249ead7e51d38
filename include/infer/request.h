/* One prompt and its reply. */
#pragma once

#ifndef INFER_H
#error "include <infer.h>, which includes this"
#endif

/* ---- Constraints ---- */

typedef struct infer_constraint infer_constraint;

/* What a reply must be (docs/structured-output.md). Set exactly one of the four kinds. */
typedef struct {
    size_t size;
    const char *json_schema; /* JSON that is valid under this JSON Schema */
    size_t json_schema_length;
    bool json_object;           /* any JSON object */
    const char *regex;          /* text that this matches whole */
    const char *const *choices; /* one of these texts */
    size_t choice_count;
    const char *name; /* what errors call it, such as its file; may be NULL */
} infer_constraint_options;

void infer_constraint_options_init(infer_constraint_options *options, size_t size);

/* Compiles on the caller's thread. What cannot be enforced is INFER_ERROR_UNSUPPORTED, with its
 * keyword and path. A constraint borrows nothing, and serves any number of requests and engines. */
infer_status infer_constraint_create(const infer_constraint_options *options,
                                     infer_constraint **constraint, infer_error *error);
void infer_constraint_close(infer_constraint *constraint);

/* ---- Requests ---- */

typedef struct infer_request infer_request;

/* Receives the logits that follow prompt token `position`, in order, on a thread of the engine. */
typedef void infer_logits_reader(void *user, size_t position, const float *logits);

typedef struct {
    int32_t token;
    float bias; /* from -100 to 100 */
} infer_logit_bias;

typedef struct {
    size_t size;
    const char *prompt;    /* UTF-8 text to continue, or */
    const int32_t *tokens; /* its ids */
    size_t token_count;
    int max_tokens;    /* most new tokens; -1 for no limit but the context, 0 to read the prompt */
    float temperature; /* 0 always picks the likeliest token */
    int top_k;         /* 0 for all */
    float top_p;       /* 1 for all */
    float min_p;       /* 0 for all */
    float repetition_penalty; /* on tokens of the prompt and the reply; 1 for none */
    float presence_penalty, frequency_penalty; /* on tokens of the reply; 0 for none */
    int64_t seed;                              /* -1 for a fresh one */
    bool ignore_eos;
    /* The reply is a chat's: a word's leading space is dropped, and stop strings apply only after
     * any <think>...</think> at its start. */
    bool new_text;
    /* Strings that end the reply, and are left out of it. They match special tokens too. */
    const char *const *stop;
    size_t stop_count;
    int logprobs; /* -1 for none; else each token's, and those of this many likeliest tokens */
    infer_logits_reader *read_logits;
    void *read_logits_user;
    /* Added to the logits before penalties. At most INFER_MAX_LOGIT_BIASES, of distinct tokens. */
    const infer_logit_bias *logit_bias;
    size_t logit_bias_count;
    /* Up to INFER_MAX_STOP_TOKENS that end the reply, even with ignore_eos, and add no text. */
    const int32_t *stop_tokens;
    size_t stop_token_count;
    /* So many new tokens are none of the end tokens or stop tokens, and match no stop string. */
    int min_tokens;
    bool keep_special_tokens; /* in an output's text, where they count as any other text */
    /* Only requests with equal salts share cached prefixes. All zero by default. */
    uint8_t cache_salt[INFER_SALT_BYTES];
    /* For a chat: its end tokens, its reasoning tags and its constraint, if it has one. The request
     * copies them. Its tags stay apart from the text, even with keep_special_tokens. */
    const infer_markup *markup;
    /* May be NULL. It may be closed as soon as the request has been submitted. It applies from the
     * first token on, so give a chat's to its markup instead. */
    const infer_constraint *constraint;
} infer_request_options;

typedef enum {
    INFER_FINISH_NONE,
    INFER_FINISH_EOS,      /* the token is one of the model's end tokens */
    INFER_FINISH_STOP,     /* a stop string or a stop token */
    INFER_FINISH_LENGTH,   /* max_tokens */
    INFER_FINISH_CONTEXT,  /* the context is full */
    INFER_FINISH_COMPLETE, /* the constraint lets nothing follow; a natural end, like EOS */
} infer_finish;

typedef struct {
    int32_t token;
    float logprob;
} infer_choice;

/* A special token that was left out of an output's text, where it came before byte `offset`. */
typedef struct {
    size_t offset;
    const char *text; /* its spelling, such as "<think>" */
} infer_special_token;

typedef struct {
    int32_t token;    /* -1 when the request made none */
    const char *text; /* whole UTF-8 characters and a NUL; may be empty */
    size_t text_length;
    infer_finish finish;  /* not NONE in the last output */
    size_t cached_tokens; /* of the prompt, that an earlier request had already computed */
    /* If asked for. They are the model's own, before biases, penalties and temperature. */
    float logprob;
    int likeliest_count;
    const infer_choice *likeliest;
    /* In order, for a reader that parses tags which the tokenizer marks as special. */
    size_t special_count;
    const infer_special_token *specials;
    const char *stop; /* the stop string that ended the reply, or NULL */
    /* From the request's submission until its first step started, and until this token came. */
    double queue_seconds, seconds;
    /* Of the reply so far: the drafts that were checked, and how many of its tokens were drafts. */
    size_t draft_tokens, accepted_tokens;
} infer_output;

/* The sampling defaults and stop strings are those of the model's generation_config.json. The
 * tokens that it bans are banned in every request. */
void infer_request_options_init(infer_request_options *options, size_t size,
                                const infer_model *model);

/* Queues a request and returns at once. The options are copied. */
infer_status infer_request_submit(infer_engine *engine, const infer_request_options *options,
                                  infer_request **request, infer_error *error);

/* Waits up to `timeout_ms` (-1: for ever) for the next token. `*output` lasts until the next call.
 * Outputs queue up, so a slow reader delays nobody else. */
infer_status infer_request_next(infer_request *request, int timeout_ms, const infer_output **output,
                                infer_error *error);
size_t infer_request_prompt_tokens(const infer_request *request);

/* Stops the request within one step, from any thread. Its reader gets INFER_CANCELLED. */
void infer_request_cancel(infer_request *request);
/* Cancels the request if it still runs. */
void infer_request_close(infer_request *request);

/* Runs one request to its end, and hands each output to `receive`, which returns false to stop.
 * `receive` may be NULL. */
infer_status infer_generate(infer_engine *engine, const infer_request_options *options,
                            bool (*receive)(void *user, const infer_output *output), void *user,
                            infer_error *error);

/* ---- Replies: a chat request's outputs as reasoning, content and tool calls ---- */

/* It has one user at a time. */
typedef struct infer_reply infer_reply;

typedef enum {
    INFER_PIECE_REASONING,
    INFER_PIECE_CONTENT,
    INFER_PIECE_CALL,      /* starts a call; the text is the start of its arguments, or empty */
    INFER_PIECE_ARGUMENTS, /* more of the last call's; no other kind of piece comes in between */
} infer_piece_kind;

/* What an output adds to a stream. A call's pieces always add up to a JSON object. If a call turns
 * out to be malformed or cut short after it has started, they end with "_incomplete": true, its
 * markup follows as content, and it is not among the reply's `calls`. */
typedef struct {
    infer_piece_kind kind;
    const char *text; /* whole UTF-8 characters, with no NUL after them */
    size_t text_length;
    int call;              /* which of the stream's calls it belongs to, from 0 */
    const char *id, *name; /* of that call */
} infer_piece;

typedef struct {
    const char *id, *name;
    const char *arguments; /* a JSON object */
} infer_tool_call;

/* Each text ends with a NUL that its length leaves out. */
typedef struct {
    size_t piece_count;
    const infer_piece *pieces; /* of the last output alone */

    /* The reply so far. It does not depend on how the text was cut into outputs. */
    const char *reasoning, *content;
    size_t reasoning_length, content_length;
    size_t call_count;
    const infer_tool_call *calls; /* those that are whole */
    const char *text;             /* as the model wrote it, with the special tokens of its markup */
    size_t text_length;
} infer_reply_info;

infer_status infer_reply_open(const infer_markup *markup, infer_reply **reply, infer_error *error);
/* Reads the request's next output. The last one, whose `finish` is set, brings out all that was
 * held back. After a failure the reply can only be closed. */
infer_status infer_reply_add(infer_reply *reply, const infer_output *output, infer_error *error);
/* The struct lasts as long as the reply; what it points to, until the next infer_reply_add. */
const infer_reply_info *infer_reply_describe(const infer_reply *reply);
void infer_reply_close(infer_reply *reply);
