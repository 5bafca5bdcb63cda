#include "client/mount/ssh_options.h"

#include "common/base.h"
#include "common/quote.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whether the option's name, up to any '=', is one of the words in `names`. */
static bool is_named(const char *option, const char *names)
{
    size_t length = strcspn(option, "=");

    while (*(names += strspn(names, " "))) {
        size_t word = strcspn(names, " ");
        if (word == length && strncasecmp(option, names, length) == 0)
            return true;
        names += word;
    }
    return false;
}

bool ssh_option_is_keyword(const char *option)
{
    /* The capital tells a keyword from a misspelled mount option. These are often typed without. */
    static const char common[] =
        "port compression identityfile identitiesonly ciphers connecttimeout proxyjump "
        "proxycommand serveraliveinterval serveralivecountmax stricthostkeychecking "
        "userknownhostsfile passwordauthentication preferredauthentications batchmode";

    return strchr(option, '=') && (isupper((unsigned char)option[0]) || is_named(option, common));
}

bool ssh_option_add_flag(char **arguments, char letter, const char *value)
{
    char *longer;
    size_t size;
    FILE *stream = open_memstream(&longer, &size);

    if (!stream)
        return false;
    fprintf(stream, "%s -%c", *arguments ? *arguments : "", letter);
    if (value) {
        fputc(' ', stream);
        quote_print(stream, value);
    }
    if (fclose(stream) != 0)
        return false;
    free(*arguments);
    *arguments = longer;
    return true;
}

bool ssh_option_add_keyword(char **arguments, const char *option)
{
    const char *value = strchr(option, '=') + 1;

    /* ssh splits the value of -o at spaces, but not that of -i. */
    if (is_named(option, "identityfile") && strchr(value, ' ') && !strchr(value, '"'))
        return ssh_option_add_flag(arguments, 'i', value);
    return ssh_option_add_flag(arguments, 'o', option);
}

const char *ssh_option_sshfs_advice(const char *option)
{
    static const struct {
        const char *names, *advice;
    } table[] = {
        {"auto_cache kernel_cache dir_cache cache_timeout dcache_timeout attr_timeout "
         "entry_timeout negative_timeout no_readahead sync_readdir direct_io",
         "the server reports changes, so leave it out, or choose a mode with cache="},
        {"sshfs_sync", "use cache=none, which waits for every write"},
        {"follow_symlinks transform_symlinks",
         "symbolic links show as they are, so mount a directory that holds their targets"},
        {"sftp_server", "the server is ninepind, and server_command= says how to run it"},
        {"password_stdin", "use a key, or ssh_command='sshpass -f FILE ssh',BatchMode=no"},
        {"directport", "give the address as HOST:PORT"},
        {"uidfile gidfile nomap", "the remote user's files show as yours; see also uid= and gid="},
        {"umask", "files show the modes that they have there"},
        {"sshfs_debug debug", "use -f with --trace, or with LogLevel=DEBUG for ssh"},
        {"delay_connect", "mount on first use with x-systemd.automount in fstab"},
        {"workaround max_conns big_writes nonempty max_read max_write disable_hardlink "
         "no_check_root ssh_protocol use_ino",
         "it is not needed, so leave it out"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(table); i++) {
        if (is_named(option, table[i].names))
            return table[i].advice;
    }
    return NULL;
}
