/* Loads the CUDA module on demand. It links cuBLAS, which is slow to load and may be absent. */
#include "module.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static const char module_file[] = CUDA_MODULE_FILE;

static bool find_driver(infer_error *error) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NODELETE);
    if (!driver)
        return FAIL(error, INFER_ERROR_DEVICE, "no NVIDIA driver is installed");
    dlclose(driver);
    return true;
}

/* The module lies beside the library that holds this code. */
static bool find_module(char path[PATH_MAX], infer_error *error) {
    Dl_info self;
    if (!dladdr(module_file, &self))
        return FAIL(error, INFER_ERROR_DEVICE, "cannot tell which folder holds libinfer.so");
    const char *slash = strrchr(self.dli_fname, '/');
    int folder_length = slash ? (int)(slash + 1 - self.dli_fname) : 0;
    snprintf(path, PATH_MAX, "%.*s%s", folder_length, self.dli_fname, module_file);
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return FAIL(error, INFER_ERROR_DEVICE,
                    "%s is missing; build infer with the CUDA Toolkit installed", path);
    return true;
}

const backend *cuda_backend(infer_error *error) {
    char path[PATH_MAX];
    if (!find_driver(error) || !find_module(path, error))
        return NULL;
    /* The CUDA runtime starts threads and exit handlers, so the module is never unloaded. */
    void *module = dlopen(path, RTLD_NOW | RTLD_NODELETE);
    __typeof__(infer_cuda_backend) *entry = module ? dlsym(module, CUDA_MODULE_ENTRY) : NULL;
    if (!entry)
        error_set(error, INFER_ERROR_DEVICE,
                  "the CUDA module did not load (%s); add the CUDA Toolkit's lib64 folder to "
                  "LD_LIBRARY_PATH, or install the Python package's cuda extra",
                  dlerror());
    if (module)
        dlclose(module);
    return entry ? entry(error) : NULL;
}
