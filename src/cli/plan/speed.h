/* What `infer plan` says with hardware: an estimate of the plan's speed, and the search's ranking.
 */
#pragma once

#include "cli/loader.h"
#include "cli/table.h"

typedef struct speed_view {
    const infer_hardware_info *hardware;
    infer_estimate estimate;
    bool work_fits;
    const infer_search_info *search; /* NULL without one, as the next two are */
    const char *objective;
    const char *command;  /* that runs the winner; NULL if nothing fits */
    bool needs_its_rules; /* the command names a plan file that is not written yet */
} speed_view;

extern const char *const PART_KEYS[INFER_TIME_PARTS];

/* For a loader that has hardware and a plan. */
bool speed_view_fill(speed_view *view, loader *llm, infer_error *error);

void speed_format_report(const speed_view *view, buffer *out);
/* For the plan's row in a table of several. */
void speed_add_cells(const speed_view *view, const settings *args, table *rows);
/* Members of an object, each with a comma after it. */
void speed_format_json(const speed_view *view, buffer *out);

/* The command line that runs a model with these settings, for a shell. */
void speed_format_command(const settings *args, int machines, buffer *out);
