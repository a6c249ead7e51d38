/* Chooses how many of each sequence's guesses a step checks: those that give the most tokens a
 * second, and none if they would lose. Its answer follows from its arguments alone. */
#pragma once

#include "speculation/guesses.h"
#include "speculation/step_costs.h"

typedef struct {
    float survival; /* the chance that it and all before it are right */
    int sequence;
} ranked_draft;

typedef struct {
    const step_costs *costs;
    int sequences;           /* that decode in the step, with one row each before any draft */
    int most_rows;           /* of the step */
    const guesses *offers;   /* [sequences] */
    double drafting_seconds; /* that the guesses cost */
    ranked_draft *ranking;   /* room for all the guesses */
} draft_choice;

/* Returns the best step's rate, over that of a plain step. `lengths`, which may be NULL, gets each
 * sequence's drafts in it. */
double tuner_choose(const draft_choice *choice, int *lengths);
