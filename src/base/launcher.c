#include "base/launcher.h"

#include <limits.h>
#include <stdlib.h>

#include "base/numbers.h"

/* Those of Open MPI, of MPICH and of Slurm. mpirun's come first, as it may run inside a job. */
static const struct {
    const char *index, *count;
} VARIABLES[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                 {"PMI_RANK", "PMI_SIZE"},
                 {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

static int number_in(const char *text) {
    long number = strtol(text, NULL, 10);
    return (int)MIN(MAX(number, 0), INT_MAX);
}

launch launcher_describe(void) {
    launch found = {.count = 1, .serves_mpi = getenv("PMIX_RANK") || getenv("PMI_RANK")};
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *index = getenv(VARIABLES[i].index), *count = getenv(VARIABLES[i].count);
        if (index && count)
            return (launch){number_in(index), number_in(count), found.serves_mpi};
    }
    return found;
}
