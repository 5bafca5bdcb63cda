/* Reads the values of job options that have several parts: one for each direction, shares of a
 * whole, or a word with a parameter.
 *
 * Any thread. Each returns 0, or -EINVAL and a problem that names the option, and keeps nothing of
 * the text. */
#pragma once

#include "client/verify/config/option_table.h"

/* For the types that have a value for each direction: READ[,WRITE[,TRIM]]. A part that is empty
 * stands for the default, and one that is left out for the part before it. */
int option_list_directions(struct job *job, const struct option_row *option, const char *text,
                           struct problem *problem);
/* MODE[:SKIP] */
int option_list_rw(struct job *job, const struct option_row *option, const char *text,
                   struct problem *problem);
/* KIND[:PARAMETER], or zoned:SHARE/SIZE[:SHARE/SIZE]... */
int option_list_distribution(struct job *job, const struct option_row *option, const char *text,
                             struct problem *problem);
