/* What mpirun or srun has told this process, in its environment. */
#pragma once

#include <stdbool.h>

typedef struct {
    int index, count; /* among the processes that it started; 0 and 1 if there is no launcher */
    bool serves_mpi;  /* it has a process manager that MPI can ask for the others */
} launch;

launch launcher_describe(void);
