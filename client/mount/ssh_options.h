/* The mount options that are for ssh, and those of sshfs that have no meaning here. */
#pragma once

#include <stdbool.h>

/* Whether `option` is KEYWORD=VALUE for ssh_config(5). ssh itself judges the keyword. */
bool ssh_option_is_keyword(const char *option);

/* Each appends to `*arguments`, a string for struct ssh_options that starts as NULL and that the
 * caller frees. They return false if out of memory. `value` may be NULL. */
bool ssh_option_add_flag(char **arguments, char letter, const char *value);
bool ssh_option_add_keyword(char **arguments, const char *option);

/* What to do in place of an option of sshfs, as a static phrase; or NULL if it is none. */
const char *ssh_option_sshfs_advice(const char *option);
