/* What config.json says of a model's layers: how many there are, and which are of which kind. */
#pragma once

#include "models/family.h"

int layers_count(const config *c);

/* The usual defaults. They mark each `period`-th layer, or all but those. */
void layers_mark_each(bool *marked, int layers, int period);
void layers_mark_all_but_each(bool *marked, int layers, int period);

/* The place in `words` of an entry of the list `key`, in any spelling. Others are refused. */
int layers_find_word(const config *c, const char *key, const json *entry, const char *const *words,
                     int count);

/* Each reader returns false, and leaves `marked` as it is, if the config lacks its list. */

/* From a list of two words, `yes` and `no`. It may go on past the last layer. */
bool layers_read_words(bool *marked, int layers, const config *c, const char *key, const char *yes,
                       const char *no);
/* The same from a list of ones and zeros. An empty one counts as absent. */
bool layers_read_flags(bool *marked, int layers, const config *c, const char *key);
/* The same from a string of two letters. */
bool layers_read_letters(bool *marked, int layers, const config *c, const char *key, char yes,
                         char no);
/* From layer_types, which has `type` or full_attention for each layer, and no more. */
bool layers_read_types(bool *marked, int layers, const config *c, const char *type);
/* From a list of the numbers of the marked layers. */
bool layers_read_numbers(bool *marked, int layers, const config *c, const char *key);

/* Checkpoints may have these layers too, such as those for multi-token prediction. */
void layers_leave_unused(builder *b, int first, int count);
