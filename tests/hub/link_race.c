/* Preloaded to act as if another container, with the same process id, made each link first. */
#include <fcntl.h>
#include <unistd.h>

pid_t getpid(void) {
    return 1;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int symlink(const char *target, const char *path) {
    (void)!symlinkat(target, AT_FDCWD, path);
    return symlinkat(target, AT_FDCWD, path);
}
