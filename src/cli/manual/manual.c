/* Prints the man page, from the tables of commands and flags. The build runs it. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/flags.h"

static const char opening[] =
    ".SH NAME\n"
    "infer \\- run a Hugging Face model across several GPUs or CPU cores\n"
    ".SH SYNOPSIS\n"
    ".B infer\n"
    "[\\fICOMMAND\\fR] [\\fIMODEL\\fR] [\\fIFLAGS\\fR]\n"
    ".SH DESCRIPTION\n"
    ".B infer\n"
    "splits a model's weights between ranks, as a plan directs, and runs them on GPUs or CPU "
    "cores.\n"
    "With no command it generates, and on a terminal with no prompt it chats.\n"
    "Results go to standard output; notes, progress and errors go to standard error.\n";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B INFER_MODEL\n"
    "The model, if neither \\-\\-model nor the plan names one; else " DEFAULT_MODEL ".\n"
    ".TP\n.B INFER_API_KEY, VLLM_API_KEY\n"
    "The key that the server's clients must send, unless \\-\\-api\\-key names one.\n"
    ".TP\n.B HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE, HF_TOKEN, HF_ENDPOINT\n"
    "As for huggingface_hub, whose cache is shared.\n"
    ".SH EXIT STATUS\n"
    "0 for success, 1 for a failure, 2 for wrong usage, and 130 after Ctrl-C.\n"
    ".SH FILES\n"
    "Under the installation's prefix, \\fIshare/infer/configs\\fR has sample plans, and\n"
    "\\fIshare/doc/infer\\fR has the full manual, which starts at \\fIcli.md\\fR.\n";

/* The zero-width \& keeps a leading dot or quote from starting a request. */
static void put_escaped(const char *before, const char *text, const char *after) {
    printf("%s\\&", before);
    for (; *text; text++) {
        if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else
            printf(*text == '-' ? "\\%c" : "%c", *text);
    }
    fputs(after, stdout);
}

static void put_flag(const flag *option) {
    put_escaped(".TP\n\\fB", option->name, "\\fR");
    for (int i = 0; i < MAX_ALIASES && option->aliases[i]; i++)
        put_escaped(", \\fB", option->aliases[i], "\\fR");
    if (option->placeholder)
        put_escaped(" \\fI", option->placeholder, "\\fR");
    put_escaped("\n", option->help, ".\n");
    const char *separator = "For ";
    for (const command *each = commands; each->name; each++) {
        if (option->commands & each->bit) {
            printf("%s%s", separator, each->name);
            separator = ", ";
        }
    }
    puts(".");
}

int main(void) {
    printf(".TH INFER 1 \"\" \"infer %s\" \"User Commands\"\n.nh\n.ad l\n%s", infer_version(),
           opening);
    puts(".SH COMMANDS");
    for (const command *each = commands; each->name; each++) {
        printf(".TP\n.B %s\n", each->name);
        put_escaped("", each->summary, ".\n");
    }
    puts(".SH OPTIONS");
    for (const flag *option = flags; option->help; option++) {
        if (option->kind == FLAG_HEADING)
            put_escaped(".SS ", option->help, "\n");
        else
            put_flag(option);
    }
    puts(".SH EXAMPLES");
    for (const command *each = commands; each->name; each++)
        put_escaped(".PP\n.EX\n", each->examples, ".EE\n");
    fputs(closing, stdout);
    return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}
