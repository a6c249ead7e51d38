/* Preloaded to act as a file system without symbolic links. */
#include <errno.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int symlink(const char *target, const char *path) {
    (void)target, (void)path;
    errno = EPERM;
    return -1;
}
