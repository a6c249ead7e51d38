/* Runs a command, on one machine or on several. The first runs it as usual, and is the only one to
 * read, listen, print and write. The others follow its engines. */
#pragma once

#include "cli/commands.h"

bool machines_run(const command *chosen, settings *args, infer_error *error);

/* Shows the process's failure, unless the first machine does. */
void machines_report(const infer_error *error);

/* For a handler of SIGTERM, which is how a launcher says that another process has died. */
void machines_suspect(void);
