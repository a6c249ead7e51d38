#include "cli/machines.h"

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/launcher.h"
#include "base/strings.h"
#include "base/thread.h"
#include "cli/console.h"
#include "cli/flags.h"
#include "cli/hardware.h"
#include "cli/sweep.h"

#define POLL_SECONDS 0.05
/* A second after a process dies, mpirun sends the others SIGTERM, and kills them a second later. A
 * shorter silence then tells which it was, in time to fail the requests and to name it. */
#define SUSPECT_SILENCE_SECONDS 0.75
enum {
    SIGNAL_POLLS = 3,     /* for that, before a signal ends the process */
    SUSPECT_POLLS = 40,   /* the same, for a server that goes on to finish its requests */
    GRACE_POLLS = 50,     /* for the command to end by itself, after a failure */
    FOLLOWER_SECONDS = 3, /* longer than that, for the first to report a failure and end */
};

/* The command's own thread may be anywhere when a machine fails: in a read of standard input, a
 * download or a driver. This one then ends the process. */
typedef struct {
    infer_machines *world;
    double timeout_seconds;
    pthread_t thread;
    atomic_bool done;
} watchdog;

static atomic_bool suspicious, launcher_ends_all;
static atomic_bool first_knows; /* of this follower's failure */
static atomic_bool has_met;

void machines_note_sigterm(bool from_launcher) {
    launcher_ends_all = from_launcher;
    suspicious = true;
}

static void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(POLL_SECONDS * 1e9)}, NULL);
}

/* A follower's exit may make the launcher kill the first, so it lets the first end before it. Until
 * the machines have met, all usually fail alike, and the first's message is enough then too. */
void machines_report(const infer_error *error) {
    launch place = launcher_describe();
    bool is_early_follower = !has_met && place.index > 0 && place.serves_mpi;
    infer_error named = *error;
    if (is_early_follower) {
        char host[HOST_NAME_MAX + 1] = "";
        gethostname(host, sizeof host - 1);
        error_set(&named, error->status, "process %d (%s): %s", place.index, host, error->message);
    }
    if (first_knows || is_early_follower)
        sleep(FOLLOWER_SECONDS);
    if (!first_knows)
        note_failure(&named);
}

static void tell_others(infer_machines *world, const infer_error *error) {
    infer_machines_abort(world, error);
    first_knows = infer_machines_describe(world)->index > 0 && !infer_machines_first_is_lost(world);
}

/* ---- The watchdog ---- */

static _Noreturn void end_process(const watchdog *self, int signal_number) {
    infer_error error;
    bool failed = infer_machines_check(self->world, &error) != INFER_OK;
    if (!failed)
        error_set(&error, INFER_ERROR_DEVICE, "stopped by signal %d (%s)", signal_number,
                  strsignal(signal_number));
    tell_others(self->world, &error);
    if (failed && !first_knows)
        note_failure(&error);
    console_exit(signal_number ? EXIT_SIGNAL_BASE + signal_number : exit_status_of(&error));
}

static void *watch(void *argument) {
    watchdog *self = argument;
    for (int since_signal = 0, since_suspicion = 0, since_failure = 0; !self->done; nap()) {
        infer_error error;
        int signal_number = console_deferred_signal();
        since_signal += signal_number != 0;
        since_suspicion += signal_number != 0 || suspicious;
        since_failure += infer_machines_check(self->world, &error) != INFER_OK;
        if (since_suspicion == 1)
            infer_machines_set_timeout(self->world, SUSPECT_SILENCE_SECONDS);
        if (since_suspicion == SIGNAL_POLLS && launcher_ends_all)
            infer_machines_abort(self->world,
                                 &(infer_error){INFER_ERROR_DEVICE, "stopped by its launcher"});
        if (since_suspicion == SUSPECT_POLLS)
            infer_machines_set_timeout(self->world, self->timeout_seconds);
        if (since_signal == SIGNAL_POLLS || since_failure == GRACE_POLLS)
            end_process(self, signal_number);
    }
    return NULL;
}

/* ---- A follower ---- */

static settings settings_at(const command *chosen, const settings *args, size_t index) {
    return chosen->bit == BENCH ? sweep_settings(args, index) : *args;
}

static bool follow_engine(const settings *args, infer_error *error) {
    loader llm = {.args = args};
    bool ok = loader_open_plan(&llm, error) && loader_fetch_weights(&llm, error);
    infer_engine_options options = loader_engine_options(&llm);
    ok = ok && infer_engine_follow(llm.plan, &options, error) == INFER_OK;
    loader_close(&llm);
    return ok;
}

/* It fetches the model before it waits, so that all machines download at once. */
static bool follow(const command *chosen, const settings *args, infer_error *error) {
    settings first = settings_at(chosen, args, 0);
    loader files = {.args = &first};
    bool ok = loader_fetch_weights(&files, error);
    for (size_t index = 0; ok; index++) {
        const infer_plan_options *plan;
        ok = infer_machines_wait(args->world, &plan, error) == INFER_OK;
        if (!plan)
            break;
        settings next = settings_at(chosen, args, index);
        next.model = files.name;
        hardware_follow(&next, plan);
        ok = follow_engine(&next, error);
    }
    loader_close(&files);
    return ok;
}

/* ---- The command ---- */

static bool run_here(const command *chosen, const settings *args, infer_error *error) {
    loader llm = {.args = args};
    bool ok = chosen->run(&llm, error);
    loader_close(&llm);
    return ok;
}

/* A path means another file on each machine, so the first's faults with files name it too. */
static bool lead(const command *chosen, const settings *args, infer_error *error) {
    if (run_here(chosen, args, error) && console_flush(error))
        return true;
    infer_error plain = *error;
    if (error->status == INFER_ERROR_FILE && !starts_with(error->message, "machine "))
        error_set(error, error->status, "machine 0 (%s): %s",
                  infer_machines_describe(args->world)->hosts[0], error->message);
    note_failure(error);
    tell_others(args->world, &plain);
    return false;
}

static bool run_watched(const command *chosen, const settings *args, double timeout_seconds,
                        infer_error *error) {
    watchdog guard = {.world = args->world, .timeout_seconds = timeout_seconds};
    const infer_machines_info *place = infer_machines_describe(args->world);
    if (place->index > 0)
        console_keep_quiet(place->hosts[place->index]);
    bool watched = thread_start(&guard.thread, LARGE_STACK, watch, &guard, error);
    console_defer_signals(watched);
    bool ok = watched && (place->index == 0 ? lead : follow)(chosen, args, error);
    if (!ok)
        tell_others(args->world, error);
    console_defer_signals(false);
    guard.done = true;
    if (watched)
        pthread_join(guard.thread, NULL);
    return ok;
}

static bool run_on_several(const command *chosen, settings *args, infer_error *error) {
    infer_machines_options options;
    infer_machines_options_init(&options, sizeof options);
    options.count = args->machines;
    options.timeout_seconds = given_or(args->machine_timeout, (int)options.timeout_seconds);
    if (launcher_describe().index == 0)
        options.callbacks = console_callbacks();
    if (infer_machines_open(&options, &args->world, error) != INFER_OK)
        return false;
    has_met = true;
    bool ok = run_watched(chosen, args, options.timeout_seconds, error);
    infer_machines_close(args->world);
    return ok;
}

bool machines_run(const command *chosen, settings *args, infer_error *error) {
    launch place = launcher_describe();
    bool runs_model = chosen->bit & RUNNERS && !args->stored_report;
    if (args->machines > 1 && runs_model)
        return run_on_several(chosen, args, error);
    if (args->machines > 1 && place.index > 0 && chosen->bit != PULL)
        return true; /* the first prints the same */
    if (args->machines == UNSET && runs_model && place.count > 1 && place.index == 0)
        note("warning: the launcher started %d processes, and each runs by itself; give --machines "
             "%d to run one model on them all, or --machines 1 if that is meant",
             place.count, place.count);
    return run_here(chosen, args, error);
}
