#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/console.h"
#include "cli/flags.h"
#include "cli/machines.h"

enum { EXIT_DEADLINE_SECONDS = 30 };

/* glibc reserves 64 MiB of addresses for each thread's heap, which `ulimit -v` would count. */
static void save_address_space(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
}

static bool run(const command *chosen, settings *args, infer_error *error) {
    console_start(args->verbose);
    save_address_space();
    if (args->download_dir && setenv("HF_HUB_CACHE", args->download_dir, true) != 0)
        return FAIL_MEMORY(error);
    bool ok = true;
    if (args->help)
        print_help(chosen);
    else if (args->version)
        printf("infer %s\n", infer_version());
    else
        ok = machines_run(chosen, args, error);
    return ok && console_flush(error);
}

int main(int count, char **words) {
    (void)count;
    const command *chosen;
    settings args;
    infer_error error;
    bool ok = parse_command_line(words + 1, &chosen, &args, &error) && run(chosen, &args, &error);
    arena_free(&args.memory);
    fflush(stdout); /* before the deadline, as its reader may be a pager */
    if (!ok)
        machines_report(&error);
    /* CUDA's exit handlers wait for the GPUs, and closing the engine may have left one stuck. */
    alarm(EXIT_DEADLINE_SECONDS);
    if (ok)
        return EXIT_SUCCESS;
    if (error.status == INFER_ERROR_DEVICE)
        _Exit(EXIT_FAILURE); /* a failed GPU is not worth that wait */
    return exit_status_of(&error);
}
