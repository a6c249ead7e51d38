/* Finds RoPE's keys, in every place that config.json has had them. */
#pragma once

#include "checkpoint/config.h"

/* A view of rope_scaling or rope_parameters. It is empty if the config has neither. */
config rope_find_scaling(const config *c);

/* The layers that share a RoPE, in a family whose rope_parameters are keyed by layer type. */
typedef struct {
    const char *name;
    const char *theta_key; /* beside the parameters, if they have no rope_theta */
    bool has_scaling;      /* rope_scaling applies to them */
} rope_layer_type;

/* The same for those layers, with their theta. */
config rope_find_layer_scaling(const config *c, rope_layer_type type, double *theta);

/* The node that names a scaling's kind, or NULL. */
const json *rope_find_kind(const config *scaling);

/* Which of the two has a key that may stand inside the scaling or beside it. */
const config *rope_find_holder(const config *c, const config *scaling, const char *key);
