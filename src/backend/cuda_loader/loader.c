/* Loads the CUDA module on demand. It links cuBLAS, which is slow to load and may be absent. */
#include "module.h"

#include <dlfcn.h>

#include "base/modules.h"

static bool find_driver(infer_error *error) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NODELETE);
    if (!driver)
        return FAIL(error, INFER_ERROR_DEVICE, "no NVIDIA driver is installed");
    dlclose(driver);
    return true;
}

const backend *cuda_backend(infer_error *error) {
    char path[PATH_MAX];
    if (!find_driver(error) || !module_find(CUDA_MODULE_FILE, "the CUDA Toolkit", path, error))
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
