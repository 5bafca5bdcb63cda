#include "client/rpc/ssh_command.h"

#include "common/quote.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* ssh keeps the first value that it gets for an option, and reads its files last. So these defaults
 * yield to the user's arguments, and override a configuration that is meant for logging in. The
 * keepalive ends an ssh on a dead link, and with it a ControlMaster that redials would hang on. */
#define DEFAULTS                                                                                   \
    " -T -x -oForwardAgent=no -oClearAllForwardings=yes -oPermitLocalCommand=no"                   \
    " -oRemoteCommand=none -oServerAliveInterval=15"
/* LogLevel=QUIET would hide a refusal, which ssh reports in no other way. */
#define DEFAULTS_WITHOUT_PROMPTS " -oBatchMode=yes -oLogLevel=ERROR"

/* Where the advice puts ninepind, below the remote home. */
#define USER_BIN ".local/bin"

/* A string that grows, by open_memstream(3). */
struct text {
    FILE *stream;
    char *data;
    size_t size;
};

static bool text_open(struct text *text)
{
    text->stream = open_memstream(&text->data, &text->size);
    return text->stream;
}

static char *text_close(struct text *text)
{
    bool failed = ferror(text->stream);

    if (fclose(text->stream) == 0 && !failed)
        return text->data;
    free(text->data);
    return NULL;
}

static void print_ssh(FILE *stream, const struct address *address,
                      const struct ssh_options *options, const char *defaults)
{
    const char *command = options->command ? options->command : getenv("NINEPIN_SSH_COMMAND");

    fprintf(stream, "%s%s%s ", command && *command ? command : "ssh",
            options->arguments ? options->arguments : "", defaults);
    quote_print(stream, address->host);
}

char *ssh_command_line(const struct address *address, const struct ssh_options *options,
                       bool may_prompt)
{
    struct text line;

    if (!text_open(&line))
        return NULL;
    /* Unlike BatchMode, this also reaches the ssh that ProxyJump starts. */
    if (!may_prompt)
        fputs("export SSH_ASKPASS_REQUIRE=never; unset DISPLAY WAYLAND_DISPLAY; ", line.stream);
    print_ssh(line.stream, address, options,
              may_prompt ? DEFAULTS : DEFAULTS DEFAULTS_WITHOUT_PROMPTS);
    fputs(" sh", line.stream);
    return text_close(&line);
}

/* Only a leading ~ or ~user is left for the shell to expand; address_parse has checked that name.
 * A relative path gets "./", lest ninepind take it for an option or for NAME=DIR. */
static void print_directory(FILE *stream, const char *directory)
{
    if (directory[0] == '~') {
        size_t length = strcspn(directory, "/");
        fprintf(stream, "%.*s/", (int)length, directory);
        directory += length + strspn(directory + length, "/");
    } else if (directory[0] != '/') {
        fputs("./", stream);
    }
    quote_print(stream, directory);
}

char *ssh_command_script(const struct address *address, const struct ssh_options *options)
{
    const char *server = options->server_command ? options->server_command : "ninepind";
    struct text script;

    if (!text_open(&script))
        return NULL;
    /* The braces make sh read all of it before it runs any, so that none is left for ninepind. */
    fputs("{\ndirectory=", script.stream);
    print_directory(script.stream, address->target);
    fprintf(script.stream,
            "\ngreet() { printf '%%s%%s\\n' '" SSH_GREETING "' \"$*\"; }\n"
            "PATH=$PATH:$HOME/" USER_BIN ":$HOME/bin:/usr/local/bin\n"
            "%s"
            "%s --version </dev/null >/dev/null || { greet " SSH_BROKEN_SERVER "; exit; }\n"
            "[ -d \"$directory/.\" ] || { greet " SSH_NO_DIRECTORY "; exit; }\n"
            /* Whoever has logged in as root is not to be made nobody. */
            "uid=$(id -u)\n"
            "[ \"$uid\" = 0 ] && set -- --no-root-squash\n"
            "greet " SSH_READY "\"$uid\" \"$(id -g)\"\n"
            "exec %s \"$@\" --listen stdio \"$directory\"\n"
            "}\n",
            options->server_command ? ""
                                    : "command -v ninepind >/dev/null || "
                                      "{ greet " SSH_NO_SERVER "\"$(uname -m)\"; exit; }\n",
            server, server);
    return text_close(&script);
}

/* The ninepind that is installed beside this program, if it can run on `machine`. */
static bool find_own_server(char path[PATH_MAX], const char *machine)
{
    char own[PATH_MAX] = "";
    struct utsname system;

    if (uname(&system) != 0 || strcmp(system.machine, machine) != 0)
        return false;
    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0)
        return false;
    snprintf(path, PATH_MAX, "%s/ninepind", dirname(own));
    return access(path, R_OK) == 0;
}

char *ssh_command_install_advice(const struct address *address, const struct ssh_options *options,
                                 const char *machine)
{
    char server[PATH_MAX];
    struct text advice;

    if (!text_open(&advice))
        return NULL;
    if (find_own_server(server, machine)) {
        fputs("install Ninepin there, or copy this machine's with: ", advice.stream);
        print_ssh(advice.stream, address, options, "");
        fputs(" 'mkdir -p " USER_BIN " && cd " USER_BIN " && cat >ninepind && chmod +x ninepind' <",
              advice.stream);
        quote_print(advice.stream, server);
    } else {
        fprintf(advice.stream,
                "install Ninepin there, or put a ninepind that is built for %s in ~/" USER_BIN,
                machine);
    }
    return text_close(&advice);
}
