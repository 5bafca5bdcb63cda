#include "common/address.h"

#include "common/base.h"
#include "common/dial.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static struct address parsed(const char *text, enum address_role role)
{
    struct address address;
    const char *problem;

    ck_assert_msg(address_parse(&address, text, role, &problem) == 0, "%s: %s", text, problem);
    return address;
}

static int dial_text(const char *text, const char **problem)
{
    struct address address = parsed(text, ADDRESS_TO_DIAL);

    return dial(&address, 30 * SECOND, problem);
}

START_TEST(socket_addresses_resolve_and_print)
{
    static const struct {
        const char *text;
        enum address_role role;
        const char *printed;
    } cases[] = {
        {"127.0.0.1:5640", ADDRESS_TO_DIAL, "127.0.0.1:5640"},
        {"[0:0::1]:65535", ADDRESS_TO_LISTEN, "[::1]:65535"},
        {"/run/a:1", ADDRESS_TO_DIAL, "unix:/run/a:1"},
        {"./socket", ADDRESS_TO_DIAL, "unix:./socket"},
        {"share.sock", ADDRESS_TO_DIAL, "unix:share.sock"},
        {"UNIX:Socket", ADDRESS_TO_LISTEN, "unix:Socket"},
        {"vsock:564", ADDRESS_TO_LISTEN, "vsock:564"},
        {"vsock:564", ADDRESS_TO_DIAL, "vsock:2:564"},
        {"vsock:3:70000", ADDRESS_TO_DIAL, "vsock:3:70000"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct address address = parsed(cases[i].text, cases[i].role);
        struct endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
        char printed[ENDPOINT_TEXT_SIZE];
        const char *problem;
        ck_assert_int_eq(address_resolve(&address, endpoints, &problem), 1);
        endpoint_format(endpoints, printed);
        ck_assert_str_eq(printed, cases[i].printed);
    }
}

START_TEST(other_addresses_parse)
{
    struct address address = parsed("files.example:564", ADDRESS_TO_DIAL);

    ck_assert(address.kind == ADDRESS_TCP && address.port == 564);
    ck_assert_str_eq(address.host, "files.example");
    address = parsed("fd:7", ADDRESS_TO_LISTEN);
    ck_assert(address.kind == ADDRESS_FD && address.fd == 7);
    ck_assert_int_eq(parsed("stdio", ADDRESS_TO_LISTEN).kind, ADDRESS_STDIO);
    address = parsed("exec:ssh a ninepind /x:y", ADDRESS_TO_DIAL);
    ck_assert_int_eq(address.kind, ADDRESS_EXEC);
    ck_assert_str_eq(address.target, "ssh a ninepind /x:y");
}

START_TEST(ssh_addresses_are_split_as_by_scp)
{
    static const char *const cases[][3] = {
        {"host:", "host", ""},
        {"me@host:/a b", "me@host", "/a b"},
        {"host:./5640", "host", "./5640"},
        {"host:2024/photos", "host", "2024/photos"},
        {"me@host:5640", "me@host", "5640"},
        {"host:a:5640", "host", "a:5640"},
        {"host:a@b", "host", "a@b"},
        {"me@corp@host:~you/x", "me@corp@host", "~you/x"},
        {"[::1]:", "::1", ""},
        {"me@[fe80::1%eth0]:a]:b", "me@fe80::1%eth0", "a]:b"},
        {"[unix]:dir", "unix", "dir"},
        {"me@exec:dir", "me@exec", "dir"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct address address = parsed(cases[i][0], ADDRESS_TO_DIAL);
        ck_assert_msg(address.kind == ADDRESS_SSH, "%s", cases[i][0]);
        ck_assert_str_eq(address.host, cases[i][1]);
        ck_assert_str_eq(address.target, cases[i][2]);
    }
    ck_assert_int_eq(parsed("./a:b", ADDRESS_TO_DIAL).kind, ADDRESS_UNIX);
    ck_assert_int_eq(parsed("unix:me@a:b", ADDRESS_TO_DIAL).kind, ADDRESS_UNIX);
}

static bool uses_ssh(const char *text)
{
    struct address address = parsed(text, ADDRESS_TO_DIAL);

    return address_uses_ssh(&address);
}

START_TEST(ssh_is_recognized_in_a_command)
{
    ck_assert(uses_ssh("host:") && uses_ssh("exec:ssh host ninepind"));
    ck_assert(uses_ssh("exec:sshpass -e /usr/bin/ssh host ninepind"));
    ck_assert(!uses_ssh("ssh:22") && !uses_ssh("exec:ninepind --listen stdio /etc/ssh"));
    ck_assert(!uses_ssh("exec:notssh host"));
}

static void expect_problem(const char *text, enum address_role role, const char *phrase)
{
    struct address address;
    const char *problem;

    ck_assert_msg(address_parse(&address, text, role, &problem) == -EINVAL, "%s", text);
    ck_assert_msg(strstr(problem, phrase), "%s: %s", text, problem);
}

START_TEST(mistakes_are_named)
{
    static const char *const cases[][2] = {
        {"", "HOST:PORT"},
        {"host", "HOST:PORT"},
        {":564", "HOST:PORT"},
        {"host:65536", "65535"},
        {"host:564:/export", "aname"},
        {"ssh://host/dir", "no URL"},
        {"fe80::1:564", "brackets"},
        {"me@2001:db8::1:dir", "brackets"},
        {"me@[::1", "brackets"},
        {"me@:dir", "1 to 255"},
        {"-oProxyCommand=x:dir", "start with -"},
        {"me@-host:", "start with -"},
        {"-me@host:", "start with -"},
        {"@host:", "empty"},
        {"$(id):", "special"},
        {"a b:", "spaces"},
        {"a\nb:", "special"},
        {"`id`@host:", "special"},
        {"host:~$(id)", "./~"},
        {"host:~a b/c", "./~"},
        {"host:~-", "./~"},
        {"::1:564", "brackets"},
        {"[::1]", "brackets"},
        {"[]:564", "1 to 255"},
        {"unix:", "empty"},
        {"vsock:", "vsock:PORT"},
        {"vsock:host:1", "vsock:PORT"},
        {"vsock:1:4294967296", "vsock:PORT"},
        {"fd:-1", "fd:N"},
        {"exec:", "empty"},
        {"stdio", "exec:"},
    };
    char text[300];

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        expect_problem(cases[i][0], ADDRESS_TO_DIAL, cases[i][1]);
    expect_problem("host:", ADDRESS_TO_LISTEN, "port");
    expect_problem("host:/export", ADDRESS_TO_LISTEN, "aname");
    expect_problem("exec:true", ADDRESS_TO_LISTEN, "stdio");
    snprintf(text, sizeof text, "/%0106d", 0);
    ck_assert_int_eq(parsed(text, ADDRESS_TO_DIAL).kind, ADDRESS_UNIX);
    snprintf(text, sizeof text, "/%0107d", 0);
    expect_problem(text, ADDRESS_TO_DIAL, "107");
    snprintf(text, sizeof text, "%0256d:1", 0);
    expect_problem(text, ADDRESS_TO_DIAL, "255");
}

START_TEST(dialling_is_refused_until_the_port_listens)
{
    struct address any_port = parsed("127.0.0.1:0", ADDRESS_TO_LISTEN);
    struct endpoint bound[ADDRESS_MAX_ENDPOINTS];
    char text[ENDPOINT_TEXT_SIZE];
    const char *problem;
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    ck_assert_int_eq(address_resolve(&any_port, bound, &problem), 1);
    ck_assert_int_eq(bind(listener, (struct sockaddr *)&bound->storage, bound->length), 0);
    ck_assert_int_eq(getsockname(listener, (struct sockaddr *)&bound->storage, &bound->length), 0);
    endpoint_format(bound, text);
    ck_assert_int_eq(dial_text(text, &problem), -ECONNREFUSED);
    ck_assert_str_eq(problem, "Connection refused");

    ck_assert_int_eq(listen(listener, 1), 0);
    int fd = dial_text(text, &problem);
    ck_assert_int_eq(fcntl(fd, F_GETFD), FD_CLOEXEC);
    ck_assert_int_eq(socket_tune(fd), AF_INET);
    socklen_t size = sizeof text;
    ck_assert_int_eq(getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, text, &size), 0);
    ck_assert_str_eq(text, "reno");
}

START_TEST(a_command_is_the_other_end_and_no_child)
{
    const char *problem;
    char answer[8] = "";
    int fd = dial_text("exec:tr a-z A-Z", &problem);

    ck_assert_int_eq(write(fd, "nine", 4), 4);
    shutdown(fd, SHUT_WR);
    ck_assert_int_eq(recv(fd, answer, sizeof answer, MSG_WAITALL), 4);
    ck_assert_str_eq(answer, "NINE");
    ck_assert(wait(NULL) < 0 && errno == ECHILD);
}

START_TEST(a_descriptor_must_be_open)
{
    const char *problem;

    ck_assert_int_eq(dup2(STDERR_FILENO, 200), 200);
    ck_assert_int_eq(dial_text("fd:200", &problem), 200);
    close(200);
    ck_assert_int_eq(dial_text("fd:200", &problem), -EBADF);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, socket_addresses_resolve_and_print);
    tcase_add_test(tests, other_addresses_parse);
    tcase_add_test(tests, ssh_addresses_are_split_as_by_scp);
    tcase_add_test(tests, ssh_is_recognized_in_a_command);
    tcase_add_test(tests, mistakes_are_named);
    tcase_add_test(tests, dialling_is_refused_until_the_port_listens);
    tcase_add_test(tests, a_command_is_the_other_end_and_no_child);
    tcase_add_test(tests, a_descriptor_must_be_open);
}
