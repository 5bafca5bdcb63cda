/* The text that an ssh address turns into: a command line for this machine's shell, and a script
 * for the remote sh. Any thread may call these functions.
 *
 * The remote command is just `sh`, and the script goes to its standard input. So no text of the
 * user's passes through the login shell, which may be csh or fish and have other rules of quoting.
 * The script prints one line, the greeting, and then becomes ninepind, of whatever release. */
#pragma once

#include "common/address.h"

#include <stdbool.h>

/* How to reach an ssh address. The strings are borrowed, are text for a shell, and may be NULL. */
struct ssh_options {
    const char *command;        /* in place of $NINEPIN_SSH_COMMAND, or else of ssh */
    const char *arguments;      /* for that command; each begins with a space */
    const char *server_command; /* in place of ninepind */
};

/* The greeting is this marker, one of the words below, and a newline. */
#define SSH_GREETING "\nninepin-greeting "
#define SSH_READY "ready "         /* followed by the account's uid and gid */
#define SSH_NO_SERVER "no-server " /* followed by the output of uname -m */
#define SSH_BROKEN_SERVER "broken-server"
#define SSH_NO_DIRECTORY "no-directory"

/* Each returns a string for the caller to free, or NULL if out of memory. */
char *ssh_command_line(const struct address *address, const struct ssh_options *options,
                       bool may_prompt);
char *ssh_command_script(const struct address *address, const struct ssh_options *options);
/* How to get ninepind to a host whose `uname -m` is `machine`. */
char *ssh_command_install_advice(const struct address *address, const struct ssh_options *options,
                                 const char *machine);
