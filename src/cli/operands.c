#include "cli/operands.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "cli/vllm/flags.h"

enum { TEXT_READERS = GENERATE | VERIFY | LOGITS | TOKENIZE };

static bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    return *folder && snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX &&
           file_exists(path);
}

static bool is_model_folder(const char *word) {
    return folder_has(word, "config.json") || folder_has(word, "tokenizer.json");
}

static bool has_space(const char *text) {
    return strpbrk(text, " \t\n") != NULL;
}

bool operand_is_model(const char *word) {
    return is_model_folder(word) || (strchr(word, '/') && !has_space(word));
}

/* After --prompt Explain, the word TCP/IP is more of the prompt, and must not start a download. */
static bool may_be_unquoted_text(const argument *operand, const argument_list *list) {
    const flag *before = operand > list->items ? operand[-1].own : NULL;
    return before && (before->kind == FLAG_TEXT || before->kind == FLAG_TEXTS) &&
           !has_space(operand[-1].value) && !is_model_folder(operand->value);
}

static bool refuse_operand(const char *word, const command *chosen, infer_error *error) {
    if (command_find(word))
        return USAGE(error, "the command comes first: infer %s ...", word);
    return USAGE(error, "unexpected argument \"%.80s\"; %sput a value that has spaces in quotes",
                 word,
                 chosen->bit & TEXT_READERS
                     ? "a model is a folder or OWNER/NAME; give text with --prompt, and "
                     : "");
}

static bool take_model(const argument *operand, const argument_list *list, const command *chosen,
                       settings *args, infer_error *error) {
    const char *word = operand->value;
    if (chosen->bit == BENCH && vllm_matches("latency throughput serve", word) &&
        !is_model_folder(word))
        return USAGE(error, "`infer bench` times the engine, with no server; leave \"%s\" out",
                     word);
    /* Where the word cannot be meant as text, the loader has more to say of a mistyped folder. */
    if (!*word || (!operand_is_model(word) && (chosen->bit & TEXT_READERS || command_find(word))))
        return refuse_operand(word, chosen, error);
    if (may_be_unquoted_text(operand, list))
        return USAGE(error,
                     "\"%.80s\" may belong to %s; put text that has spaces in quotes, or the model "
                     "before the flags",
                     word, operand[-1].label);
    for (const argument *each = list->items; each < list->items + list->count; each++)
        if (each->own && each->own->offset == offsetof(settings, model))
            return USAGE(error, "unexpected argument \"%.80s\", as %s names the model", word,
                         each->label);
    args->model = word;
    return true;
}

const flag *operand_of(const command *chosen) {
    for (const flag *option = flags; option->help; option++)
        if (option->commands & chosen->bit && !flag_spelling(option, 0))
            return option;
    return NULL;
}

/* A flag that takes several values would take a model that follows it as one more. */
static bool check_lists(const argument_list *list, const settings *args, infer_error *error) {
    for (size_t i = 0; i < list->count && !args->model; i++)
        if (list->items[i].continues)
            return USAGE(error, "%s takes all the words after it, so name the model before it",
                         list->items[i].label);
    return true;
}

bool operands_take(const argument_list *list, const command *chosen, settings *args,
                   infer_error *error) {
    const flag *own = operand_of(chosen);
    size_t count = 0, seen = 0;
    for (size_t i = 0; i < list->count; i++)
        count += !list->items[i].name;
    size_t models = (chosen->bit & EVERY) && count > (own != NULL);
    for (size_t i = 0; i < list->count; i++) {
        const argument *each = &list->items[i];
        if (each->name)
            continue;
        bool ok = seen < models           ? take_model(each, list, chosen, args, error)
                  : seen == models && own ? flag_set(args, own, each->value, error)
                                          : refuse_operand(each->value, chosen, error);
        if (!ok)
            return false;
        seen++;
    }
    return check_lists(list, args, error);
}
