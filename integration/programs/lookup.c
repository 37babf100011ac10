/* Asks the C library's resolver, and prints the answers. It is C so that it builds against both glibc and musl.
 *
 *   lookup a NAME      one address to a line
 *   lookup srv NAME    one port and target to a line
 */
#include <arpa/inet.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <string.h>

static int print_addresses(const char *name) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    char text[64];
    if (getaddrinfo(name, NULL, &hints, &found)) return 1;
    for (; found; found = found->ai_next) {
        if (getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST)) return 1;
        puts(text);
    }
    return 0;
}

static int print_servers(const char *name) {
    unsigned char answer[4096];
    char target[256];
    ns_msg message;
    ns_rr record;
    int length = res_search(name, ns_c_in, ns_t_srv, answer, sizeof answer);
    if (length < 0 || ns_initparse(answer, length, &message)) return 1;
    for (int index = 0; !ns_parserr(&message, ns_s_an, index, &record); index++) {
        /* The priority and the weight come first. */
        const unsigned char *port = ns_rr_rdata(record) + 4;
        if (dn_expand(answer, answer + length, port + 2, target, sizeof target) < 0) return 1;
        printf("%u %s\n", ns_get16(port), target);
    }
    return 0;
}

int main(int count, char **args) {
    if (count != 3) return 2;
    return strcmp(args[1], "srv") ? print_addresses(args[2]) : print_servers(args[2]);
}
