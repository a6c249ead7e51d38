/* `infer pull`: downloads a model or brings it up to date, and prints its folder. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/console.h"

bool run_pull(loader *llm, infer_error *error) {
    if (!loader_pull(llm, error))
        return false;
    if (!llm->hub)
        note("%s is a local folder, so there is nothing to download", llm->name);
    puts(llm->folder);
    return true;
}
