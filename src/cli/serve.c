/* `infer serve`: from its flags to the server's options. */
#include <ctype.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/machines.h"
#include "cli/sampling.h"
#include "server/server.h"

#define DEFAULT_HOST "127.0.0.1"
#define DEFAULT_MAX_BODY (4 * MEBIBYTE)

enum {
    DEFAULT_PORT = 8000,
    DEFAULT_QUEUE = 256,
    DEFAULT_CONNECTIONS = 512,
    DEFAULT_IDLE_SECONDS = 60,
};

static atomic_bool terminated;

static void on_terminate(int number, siginfo_t *about, void *context) {
    (void)number, (void)context;
    terminated = true;
    machines_note_sigterm(about->si_pid == getppid());
}

/* A server that was set up for vLLM must not lose its key here. vLLM takes an empty one as none. */
static const char *key_of_environment(void) {
    const char *own = getenv("INFER_API_KEY"), *other = getenv("VLLM_API_KEY");
    return own ? own : other && *other ? other : NULL;
}

static guards choose_guards(const settings *args, const char *const *variable) {
    name_list given = {args->api_keys.items, args->api_keys.count};
    return (guards){.keys = given.count > 0 ? given : (name_list){variable, *variable != NULL},
                    .host = args->host ? args->host : DEFAULT_HOST,
                    .hosts = {args->allowed_hosts.items, args->allowed_hosts.count},
                    .origins = {args->allowed_origins.items, args->allowed_origins.count},
                    .max_body = args->max_body ? args->max_body : DEFAULT_MAX_BODY};
}

/* A key that was read from a file may have kept its line end, and then no client could send it. */
static bool check_key(const char *key, infer_error *error) {
    if (!*key) /* as a script leaves it when the secret is missing */
        return FAIL(
            error, INFER_ERROR_ARGUMENT,
            "INFER_API_KEY or --api-key is empty; give a key, or unset it to serve with none");
    while (isgraph((unsigned char)*key))
        key++;
    return !*key ||
           FAIL(error, INFER_ERROR_ARGUMENT,
                "INFER_API_KEY or --api-key must be one ASCII word, with no space or line end");
}

static bool check_keys(name_list keys, infer_error *error) {
    for (size_t i = 0; i < keys.count; i++)
        if (!check_key(keys.names[i], error))
            return false;
    return true;
}

/* A browser sends no path, so an origin with one, or with no scheme, would match nothing. */
static bool check_origins(name_list allowed, infer_error *error) {
    const char *const *origins = allowed.names;
    for (size_t i = 0; i < allowed.count; i++) {
        const char *host = strstr(origins[i], "://");
        bool is_word = strcmp(origins[i], "*") == 0 || strcmp(origins[i], "null") == 0;
        if (host ? strchr(host + strlen("://"), '/') != NULL : !is_word)
            return FAIL(error, INFER_ERROR_ARGUMENT,
                        "--allow-origin takes a scheme and a host with no slash after it, such as "
                        "https://app.example, not \"%.200s\"",
                        origins[i]);
    }
    return true;
}

static bool check_exposure(const settings *args, const guards *rules, const listener *listening,
                           infer_error *error) {
    if (rules->keys.count > 0 || listener_is_loopback(listening))
        return true;
    if (!args->no_api_key)
        return FAIL(error, INFER_ERROR_ARGUMENT,
                    "other machines can reach --host %s; set INFER_API_KEY or --api-key, or let "
                    "anyone in with --no-api-key",
                    rules->host);
    note("warning: anyone who can reach --host %s may use the model", rules->host);
    return true;
}

static const char *template_folder(loader *llm, infer_error *error) {
    const char *given = llm->args->chat_template, *slash = given ? strrchr(given, '/') : NULL;
    return given ? arena_copy(&llm->memory, given, slash ? (size_t)(slash - given) : 0, error)
                 : llm->folder;
}

/* The socket comes before the weights, so that a port in use is reported before a long load. */
static bool prepare(loader *llm, const guards *rules, listener *listening, infer_error *error) {
    const settings *args = llm->args;
    if (!listener_resolve(listening, rules->host, given_or(args->port, DEFAULT_PORT), error) ||
        !check_keys(rules->keys, error) || !check_origins(rules->origins, error) ||
        !check_exposure(args, rules, listening, error) || !loader_open_plan(llm, error) ||
        !loader_open_chat(llm, false, error) || !listener_open(listening, error))
        return false;
    llm->reuses_prompts = true;
    infer_engine_options options = loader_engine_options(llm);
    options.max_sequences = given_or(llm->args->max_sequences, DEFAULT_SEQUENCES);
    options.describe_fit = true;
    return loader_open_engine(llm, &options, ANY_CONTEXT, error);
}

static bool serve(loader *llm, guards rules, const listener *listening, infer_error *error) {
    const settings *args = llm->args;
    server_options options = {
        .engine = llm->engine,
        .model = llm->model,
        .names = loader_served_names(llm),
        .encoder = llm->encoder,
        .template_folder = template_folder(llm, error),
        .defaults = sampling_defaults(llm),
        .guards = rules,
        .max_queue = given_or(args->max_queue, DEFAULT_QUEUE),
        .max_connections = given_or(args->max_connections, DEFAULT_CONNECTIONS),
        .idle_seconds = given_or(args->idle_seconds, DEFAULT_IDLE_SECONDS),
        .callbacks = console_callbacks(),
        .stop = &terminated,
        .stops_on_failure = args->world != NULL,
    };
    options.defaults.logprobs = -1; /* they change the shape of a reply, so only a client can ask */
    if (args->seed != UNSET)
        note("with --seed, equal requests get equal replies, unless they send seeds of their own");
    /* A second signal finds the default action, and ends the process. */
    struct sigaction once = {.sa_sigaction = on_terminate,
                             .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_RESTART};
    sigaction(SIGTERM, &once, NULL);
    loader_note_load(llm);
    return options.template_folder && server_run(&options, listening, error);
}

bool run_serve(loader *llm, infer_error *error) {
    /* Each connection is a thread. With a malloc arena for each, every arena would in time grow to
     * its peak size. */
    mallopt(M_ARENA_MAX, 1);
    llm->samples = llm->speculates = true;
    const char *variable = key_of_environment();
    guards rules = choose_guards(llm->args, &variable);
    listener listening;
    bool ok = prepare(llm, &rules, &listening, error) && serve(llm, rules, &listening, error);
    listener_close(&listening);
    return ok;
}
