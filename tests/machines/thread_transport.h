/* A transport between the threads of one process, each of which stands for a machine. It never
 * allocates, and a machine's index is the order in which it starts. */
#pragma once

#include "engine/machines/machines.h"

enum { MOST_TEST_MACHINES = 4 };

/* For a new world. With `lagging`, no transfer is done when it is first tested. */
const transport *thread_transport(int count, bool lagging);

/* From now on, what either of the two sends the other is lost. */
void thread_transport_cut(int a, int b);

/* Opens the machines on a thread each, and runs `body` on each that opened. Gives each machine's
 * error by its index, where it has one. */
typedef bool machine_body(infer_machines *machines, void *context, infer_error *error);
void run_on_threads(const transport *api, infer_machines_options options, machine_body *body,
                    void *context, infer_error errors[MOST_TEST_MACHINES]);
