/* --help, made from the tables of commands and flags. */
#include <stdio.h>

#include "cli/operands.h"

enum { HELP_COLUMN = 30 };

static void print_commands(void) {
    puts("infer runs a Hugging Face model across GPUs or CPU cores, on one machine or several.\n\n"
         "Usage: infer [COMMAND] [MODEL] [FLAGS]\n\n"
         "Commands (each has its own --help):");
    for (const command *each = commands; each->name; each++)
        printf("  %-13s%s%s\n", each->name, each->summary,
               each == commands ? " (the default)" : "");
}

static void print_flag(const flag *option) {
    int used = printf("  %s %s", option->name, option->placeholder ? option->placeholder : "");
    if (used >= HELP_COLUMN) {
        putchar('\n');
        used = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - used, "", option->help);
    if (option->aliases[0])
        printf("%*sAlso %s%s%s\n", HELP_COLUMN, "", option->aliases[0],
               option->aliases[1] ? ", " : "", option->aliases[1] ? option->aliases[1] : "");
}

void print_help(const command *chosen) {
    bool takes_model = chosen->bit & EVERY;
    const flag *operand = operand_of(chosen);
    if (chosen == commands)
        print_commands();
    else
        printf("%s.\n\nUsage: infer %s %s%s%s[FLAGS]\n", chosen->summary, chosen->name,
               takes_model ? "[MODEL] " : "", operand ? operand->name : "", operand ? " " : "");
    printf("\nExamples:\n%s", chosen->examples);

    const char *heading = NULL;
    for (const flag *option = flags; option->help; option++) {
        if (option->kind == FLAG_HEADING)
            heading = option->help;
        if (!(option->commands & chosen->bit))
            continue;
        if (heading)
            printf("\n%s:\n", heading);
        heading = NULL;
        print_flag(option);
    }
    if (takes_model)
        puts("\nWithout MODEL or --model, the model is the plan's `model:`, else $INFER_MODEL, "
             "else\n" DEFAULT_MODEL ". The flags of `vllm serve` work too: see vllm.md.");
}
