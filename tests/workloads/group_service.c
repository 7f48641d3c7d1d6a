/* A module for glibc's name service, in place of LDAP: it knows the group `remote`, as the caller's. */
#include <grp.h>
#include <nss.h>
#include <string.h>
#include <unistd.h>

enum nss_status _nss_site_getgrnam_r(const char *name, struct group *group, char *buffer,
                                     size_t room, int *error) {
    static char *members[] = {NULL};
    (void)buffer, (void)room, (void)error;
    if (strcmp(name, "remote") != 0) return NSS_STATUS_NOTFOUND;
    *group = (struct group){"remote", "x", getegid(), members};
    return NSS_STATUS_SUCCESS;
}
