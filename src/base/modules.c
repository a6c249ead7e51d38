#include "base/modules.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool module_find(const char *file, const char *needs, char path[PATH_MAX], infer_error *error) {
    static const char anchor = 0;
    Dl_info self;
    if (!dladdr(&anchor, &self))
        return FAIL(error, INFER_ERROR_DEVICE, "cannot tell which folder holds libinfer.so");
    const char *slash = strrchr(self.dli_fname, '/');
    int folder_length = slash ? (int)(slash + 1 - self.dli_fname) : 0;
    snprintf(path, PATH_MAX, "%.*s%s", folder_length, self.dli_fname, file);
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return FAIL(error, INFER_ERROR_DEVICE, "%s is missing; build infer with %s installed", path,
                    needs);
    return true;
}
