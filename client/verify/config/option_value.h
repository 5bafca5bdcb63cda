/* Reads the value of a job option that is one word, number, range or time. option_list.h reads
 * those that are lists.
 *
 * Any thread. Each returns 0, or -EINVAL and a problem that names the option. Numbers must be
 * within the option's limits. */
#pragma once

#include "client/verify/config/option_table.h"

int option_value_word(const struct option_row *option, const char *text, unsigned *value,
                      struct problem *problem);
int option_value_number(const struct option_row *option, const char *text, uint64_t *value,
                        struct problem *problem);
/* Two numbers in any order with - or : between them, or one that stands for both. */
int option_value_range(const struct option_row *option, const char *text, struct job_range *value,
                       struct problem *problem);
int option_value_amount(const struct option_row *option, const char *text, struct job_amount *value,
                        struct problem *problem);
/* `unit` is what a number without a suffix counts, in nanoseconds. */
int option_value_time(const struct option_row *option, const char *text, uint64_t unit,
                      uint64_t *value, struct problem *problem);

/* Cuts the text up to one of the separators, as strsep(3) does, and takes away outer spaces. */
char *option_value_next(char **text, const char *separators);
