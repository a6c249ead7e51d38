/* `infer completions`: scripts for bash and zsh, made from the tables of commands and flags. */
#include <string.h>

#include "base/strings.h"
#include "cli/console.h"
#include "cli/operands.h"
#include "frontend/format.h"

typedef enum { OFFER_NOTHING, OFFER_CHOICES, OFFER_FILES, OFFER_FOLDERS } offer;

static offer offer_for(const flag *option) {
    const char *value = flag_spelling(option, 0) ? option->placeholder : option->name;
    if (option->kind == FLAG_CHOICE || option->automatic)
        return OFFER_CHOICES;
    return strstr(value, "FILE")  ? OFFER_FILES
           : strstr(value, "DIR") ? OFFER_FOLDERS
                                  : OFFER_NOTHING;
}

static void format_choices(buffer *out, const flag *option) {
    format_escaped(out, option->automatic ? "auto" : option->placeholder, "|", " ");
}

/* ---- bash, which needs no bash-completion package for it ---- */

static const char BASH_START[] =
    "_infer() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local command= flags= choices= paths=\n"
    "    # bash splits --flag=value into three words.\n"
    "    if [[ $word == = ]]; then\n"
    "        word=\n"
    "    elif [[ $flag == = ]]; then\n"
    "        flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    fi\n"
    "    ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}\n";

static const char BASH_END[] = "    COMPREPLY=($(compgen -W \"$choices\" -- \"$word\"))\n"
                               "    [[ -z $paths ]] || compopt -o \"$paths\"\n"
                               "}\n"
                               "complete -F _infer infer\n";

static void format_bash_offer(buffer *out, const flag *option, offer kind) {
    buffer_append_text(out, "choices='");
    if (kind == OFFER_CHOICES)
        format_choices(out, option);
    buffer_format(out, "' paths=%s ;;\n",
                  kind == OFFER_FILES     ? "default"
                  : kind == OFFER_FOLDERS ? "dirnames"
                                          : "");
}

static void format_bash_command(buffer *out, const command *each, const char *pattern) {
    buffer_format(out, "    %s) flags='", pattern);
    for (const flag *option = flags; option->help; option++)
        for (int i = 0; option->commands & each->bit && flag_spelling(option, i); i++)
            buffer_format(out, "%s ", flag_spelling(option, i));
    buffer_append_text(out, "' ");
    const flag *operand = operand_of(each);
    format_bash_offer(out, operand, operand ? offer_for(operand) : OFFER_FOLDERS);
}

static void format_bash(buffer *out) {
    buffer_format(out, "%s    case $command in\n", BASH_START);
    for (const command *each = commands + 1; each->name; each++)
        format_bash_command(out, each, each->name);
    format_bash_command(out, commands, "*");
    buffer_append_text(out, "    esac\n"
                            "    if [[ $word == -* ]]; then\n"
                            "        choices=$flags paths=\n"
                            "    elif ((COMP_CWORD == 1)) || [[ $command == help ]]; then\n"
                            "        choices='");
    for (const command *each = commands; each->name; each++)
        buffer_format(out, "%s ", each->name);
    buffer_append_text(out, "'\n    fi\n    case ${flag//_/-} in\n");
    for (const flag *option = flags; option->help; option++) {
        if (!flag_spelling(option, 0) || option->kind == FLAG_SWITCH)
            continue;
        for (int i = 0; flag_spelling(option, i); i++)
            buffer_format(out, "%s%s", i ? " | " : "    ", flag_spelling(option, i));
        buffer_append_text(out, ") ");
        format_bash_offer(out, option, offer_for(option));
    }
    buffer_format(out, "    esac\n%s", BASH_END);
}

/* ---- zsh ---- */

/* The script may be a file in $fpath, which zsh runs as the function's body, or be sourced. */
static const char ZSH_END[] = "    if [[ -z $command && $PREFIX != -* &&\n"
                              "        ($CURRENT == 2 || $words[2] == help) ]]; then\n"
                              "        _describe command names || _files -/\n"
                              "    else\n"
                              "        _arguments : $specs\n"
                              "    fi\n"
                              "}\n"
                              "if [[ $zsh_eval_context[-1] == loadautofunc ]]; then\n"
                              "    _infer \"$@\"\n"
                              "else\n"
                              "    compdef _infer infer\n"
                              "fi\n";

/* For a description inside double quotes. */
static void format_zsh_text(buffer *out, const char *text) {
    format_escaped(out, text, "\"$`[]:", "\\%c");
}

static void format_zsh_offer(buffer *out, const flag *option) {
    offer kind = offer_for(option);
    buffer_append_text(out, ":");
    format_zsh_text(out, flag_spelling(option, 0) ? option->placeholder : option->name);
    buffer_append_text(out, kind == OFFER_FILES     ? ":_files"
                            : kind == OFFER_FOLDERS ? ":_files -/"
                            : kind == OFFER_CHOICES ? ":("
                                                    : ": ");
    if (kind == OFFER_CHOICES) {
        format_choices(out, option);
        buffer_append_text(out, ")");
    }
}

static void format_zsh_command(buffer *out, const command *each, const char *pattern) {
    buffer_format(out, "    %s) specs=(\n", pattern);
    for (const flag *option = flags; option->help; option++) {
        for (int i = 0; option->commands & each->bit && flag_spelling(option, i); i++) {
            const char *name = flag_spelling(option, i);
            bool has_value = option->kind != FLAG_SWITCH;
            buffer_format(out, "        \"*%s%s[", name,
                          has_value && starts_with(name, "--") ? "=" : "");
            format_zsh_text(out, option->help);
            buffer_append_text(out, "]");
            if (has_value)
                format_zsh_offer(out, option);
            buffer_append_text(out, "\"\n");
        }
    }
    buffer_append_text(out, "        \"*");
    if (operand_of(each))
        format_zsh_offer(out, operand_of(each));
    else
        buffer_append_text(out, ":MODEL:_files -/");
    buffer_append_text(out, "\"\n    ) ;;\n");
}

static void format_zsh(buffer *out) {
    buffer_append_text(out, "#compdef infer\n_infer() {\n    local command specs names=(\n");
    for (const command *each = commands; each->name; each++) {
        buffer_format(out, "        \"%s:", each->name);
        format_zsh_text(out, each->summary);
        buffer_append_text(out, "\"\n");
    }
    buffer_append_text(out, "    )\n"
                            "    if ((CURRENT > 2)) && [[ -n ${(M)names:#${words[2]}:*} ]]; then\n"
                            "        command=$words[2]\n"
                            "        shift words\n"
                            "        ((CURRENT--))\n"
                            "    fi\n"
                            "    case $command in\n");
    for (const command *each = commands + 1; each->name; each++)
        format_zsh_command(out, each, each->name);
    format_zsh_command(out, commands, "*");
    buffer_format(out, "    esac\n%s", ZSH_END);
}

bool run_completions(loader *llm, infer_error *error) {
    const char *shell = llm->args->shell;
    if (!shell)
        return USAGE(error, "name the shell: infer completions bash, or zsh");
    buffer out = {0};
    (strcmp(shell, "bash") == 0 ? format_bash : format_zsh)(&out);
    return console_print(&out, error);
}
