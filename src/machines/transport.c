/* Loads the MPI module on demand, so that one machine needs no MPI. */
#include "machines/transport.h"

#include <dlfcn.h>

#include "base/modules.h"

const transport *transport_load(infer_error *error) {
    char path[PATH_MAX];
    if (!module_find(MPI_MODULE_FILE, "Open MPI (the packages libopenmpi-dev and openmpi-bin)",
                     path, error))
        return NULL;
    /* Open MPI's own plug-ins look for its symbols, and its threads may outlive their user. */
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
    __typeof__(infer_mpi_transport) *entry = module ? dlsym(module, MPI_MODULE_ENTRY) : NULL;
    if (!entry)
        error_set(error, INFER_ERROR_DEVICE,
                  "several machines need Open MPI, which did not load (%s); install the package "
                  "openmpi-bin",
                  dlerror());
    if (module)
        dlclose(module);
    return entry ? entry() : NULL;
}
