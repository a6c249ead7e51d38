/* The transport, on MPI. A program that has started MPI itself keeps it: we then take a
 * communicator of our own, and leave the finalizing to the program. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include <mpi-ext.h>

#include "machines/transport.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(transport_request), "a request fits its handle");

struct transport_link {
    MPI_Comm world;
    bool owns_mpi;
};

#define MPI_OK(call) succeeded(call, #call, error)

static bool succeeded(int status, const char *source, infer_error *error) {
    if (status == MPI_SUCCESS)
        return true;
    char cause[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(status, cause, &length);
    return FAIL(error, INFER_ERROR_DEVICE, "%.*s failed: %s", (int)strcspn(source, "("), source,
                cause);
}

/* Our own calls take turns. A program's would come at the same time as our heartbeats. */
static bool start_mpi(transport_link *self, infer_error *error) {
    int started, finished, level;
    if (!MPI_OK(MPI_Initialized(&started)) || !MPI_OK(MPI_Finalized(&finished)))
        return false;
    if (finished)
        return FAIL(error, INFER_ERROR_UNSUPPORTED,
                    "MPI has been finalized, and a process can start it only once");
    self->owns_mpi = !started;
    int needed = started ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
    if (started ? !MPI_OK(MPI_Query_thread(&level))
                : !MPI_OK(MPI_Init_thread(NULL, NULL, needed, &level)))
        return false;
    return level >= needed ||
           FAIL(error, INFER_ERROR_UNSUPPORTED, "MPI is running without %s, which infer needs",
                started ? "MPI_THREAD_MULTIPLE" : "MPI_THREAD_SERIALIZED");
}

/* Open MPI 4 prints through the launcher, and waits for it. When a peer has died, the launcher is
 * busy ending the job, so the call that found out would not return in time to fail our requests.
 * Setting its parameter of this name would also hide the reasons why MPI does not start.
 * Open MPI 5 has no such variable, and does not wait. */
static void silence_warnings(void) {
    bool *quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet");
    if (quiet)
        *quiet = true;
}

static transport_link *start(int *index, int *count, infer_error *error) {
    transport_link *self = malloc(sizeof *self);
    if ((self || FAIL_MEMORY(error)) && start_mpi(self, error) &&
        MPI_OK(MPI_Comm_dup(MPI_COMM_WORLD, &self->world)) &&
        MPI_OK(MPI_Comm_set_errhandler(self->world, MPI_ERRORS_RETURN)) &&
        MPI_OK(MPI_Comm_rank(self->world, index)) && MPI_OK(MPI_Comm_size(self->world, count))) {
        silence_warnings();
        return self;
    }
    free(self);
    return NULL;
}

static void finish(transport_link *self) {
    MPI_Comm_free(&self->world);
    if (self->owns_mpi)
        MPI_Finalize();
    free(self);
}

static bool send(transport_link *self, envelope to, const void *data, transport_request *request,
                 infer_error *error) {
    return MPI_OK(MPI_Isend(data, to.words, MPI_UINT64_T, to.peer, to.tag, self->world,
                            (MPI_Request *)request));
}

static bool receive(transport_link *self, envelope from, void *data, transport_request *request,
                    infer_error *error) {
    return MPI_OK(MPI_Irecv(data, from.words, MPI_UINT64_T, from.peer, from.tag, self->world,
                            (MPI_Request *)request));
}

static bool probe(transport_link *self, bool *found, envelope *from, infer_error *error) {
    int flag;
    MPI_Status status;
    if (!MPI_OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, self->world, &flag, &status)))
        return false;
    *found = flag;
    if (!flag)
        return true;
    *from = (envelope){.peer = status.MPI_SOURCE, .tag = status.MPI_TAG};
    return MPI_OK(MPI_Get_count(&status, MPI_UINT64_T, &from->words));
}

static bool test(transport_link *self, transport_request *request, bool *done, infer_error *error) {
    (void)self;
    int flag = 0;
    bool ok = MPI_OK(MPI_Test((MPI_Request *)request, &flag, MPI_STATUS_IGNORE));
    *done = flag;
    return ok;
}

/* Open MPI 5 knows it, if mpirun has --with-ft ulfm. */
static int find_dead(transport_link *self) {
    int dead = -1;
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    MPI_Group failed, all;
    int count = 0;
    if (MPIX_Comm_get_failed(self->world, &failed) != MPI_SUCCESS ||
        MPI_Group_size(failed, &count) != MPI_SUCCESS || count == 0 ||
        MPI_Comm_group(self->world, &all) != MPI_SUCCESS)
        return -1;
    MPI_Group_translate_ranks(failed, 1, &(int){0}, all, &dead);
    MPI_Group_free(&failed);
    MPI_Group_free(&all);
#else
    (void)self;
#endif
    return dead;
}

const transport *infer_mpi_transport(void) {
    static const transport table = {start, finish, send, receive, probe, test, find_dead};
    return &table;
}
