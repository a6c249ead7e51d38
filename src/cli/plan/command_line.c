/* Writes settings back as flags. */
#include <inttypes.h>
#include <string.h>

#include "cli/flags.h"
#include "cli/plan/speed.h"
#include "frontend/format.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:=@"

static void put_word(buffer *out, const char *word) {
    if (*word && !word[strspn(word, PLAIN)]) {
        buffer_format(out, " %s", word);
        return;
    }
    buffer_append_text(out, " '");
    format_escaped(out, word, "'", "'\\%c'");
    buffer_append_text(out, "'");
}

static void put_list(buffer *out, const flag *option, const value_list *list) {
    buffer_format(out, list->count ? " %s" : "", option->name);
    for (size_t i = 0; i < list->count; i++)
        buffer_format(out, "%c%.15g", i ? ',' : ' ',
                      option->kind == FLAG_IDS ? ((const int32_t *)list->items)[i]
                                               : ((const double *)list->items)[i]);
}

static void put_flag(buffer *out, const flag *option, const void *field) {
    switch (option->kind) {
    case FLAG_SWITCH:
        buffer_format(out, *(const bool *)field ? " %s" : "", option->name);
        break;
    case FLAG_INT:
    case FLAG_LENGTH:
        buffer_format(out, *(const int *)field != UNSET ? " %s %d" : "", option->name,
                      *(const int *)field);
        break;
    case FLAG_REAL:
        buffer_format(out, *(const double *)field != UNSET ? " %s %.15g" : "", option->name,
                      *(const double *)field);
        break;
    case FLAG_SIZE:
        buffer_format(out, *(const uint64_t *)field ? " %s %" PRIu64 : "", option->name,
                      *(const uint64_t *)field);
        break;
    case FLAG_NAME:
    case FLAG_CHOICE:
    case FLAG_JSON:
        if (*(const char *const *)field) {
            put_word(out, option->name);
            put_word(out, *(const char *const *)field);
        }
        break;
    case FLAG_IDS:
    case FLAG_SHARES:
        put_list(out, option, field);
        break;
    default:
        break;
    }
}

void speed_format_command(const settings *args, int machines, buffer *out) {
    settings own = *args;
    own.hardware = own.objective = own.config_path = NULL;
    own.verbose = false;
    own.pp = own.pp > 1 ? own.pp : UNSET;
    own.machines = machines > 1 ? machines : UNSET;
    buffer_format(out, machines > 1 ? "mpirun -n %d --host HOSTS --bind-to none " : "", machines);
    buffer_append_text(out, "infer serve");
    for (const flag *option = flags; option->help; option++)
        if (option->commands & PLAN && option->commands & SERVE)
            put_flag(out, option, (const char *)&own + option->offset);
}
