/* Runs a command, on one machine or on several. The first runs it as usual, and is the only one to
 * read, listen, print and write. The others follow its engines. */
#pragma once

#include "cli/commands.h"

bool machines_run(const command *chosen, settings *args, infer_error *error);

/* Shows the process's failure, unless the first machine does. */
void machines_report(const infer_error *error);

/* For a command's own handler of SIGTERM, which may mean that another process has died. A launcher
 * follows it with SIGKILL, so the machines then fail, and with them the running requests. */
void machines_note_sigterm(bool from_launcher);
