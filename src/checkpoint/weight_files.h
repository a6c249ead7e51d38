/* Which files of a model's folder hold its weights, as transformers chooses them: the file that
 * config.json names in transformers_weights, or else the single file, or else the index. */
#pragma once

#include "base/arena.h"

#define SINGLE_WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX_FILE "model.safetensors.index.json"
/* Two quantizers keep their settings beside config.json. */
#define MODELOPT_FILE "hf_quant_config.json"
#define GPTQ_FILE "quantize_config.json"

/* Names relative to the model's folder. */
typedef struct {
    const char **names;
    int count;
} file_list;

/* Sets `*name` to the file that config.json names, or to NULL if it names none. */
bool weight_files_from_config(arena *memory, const char *folder, const char **name,
                              infer_error *error);

/* The safetensors files that `name` stands for: itself, or each shard of an index once. */
bool weight_files_list(arena *memory, const char *folder, const char *name, file_list *files,
                       infer_error *error);
