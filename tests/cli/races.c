/* Preloaded to lose, every time, a race that is otherwise too short to meet. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* A signal comes just as a temporary file has been made. */
FILE *fopen(const char *path, const char *mode) {
    FILE *file = ((__typeof__(fopen) *)dlsym(RTLD_NEXT, "fopen"))(path, mode);
    const char *suffix = strrchr(path, '.');
    if (suffix && strcmp(suffix, ".tmp") == 0)
        raise(SIGTERM);
    return file;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
