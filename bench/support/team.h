/* A team of forked processes, pinned in turn to the allowed cores, and what they all need. */
#ifndef VB_BENCH_TEAM_H
#define VB_BENCH_TEAM_H

#include <err.h>
#include <stddef.h>

/* Exits with the expression's text and errno unless it is true. */
#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

/* Zeroed memory that members of a team started later all see. */
void *team_share(size_t size);

/* Runs `member` in `size` processes, and exits with status 1 if any of them fails. */
void team_run(int size, void (*member)(int rank));

/* Gives the calling member, and the threads that it then starts, all the allowed cores. */
void team_unpin(void);

/* Sleeps until every member has called it. */
void team_meet(void);

double seconds(void);
/* What all threads of this process have used. */
double cpu_seconds(void);

/* A command-line argument, which must be a positive number. */
int count_argument(const char *text);

/* The number after `key` in a file like /proc/meminfo. */
long proc_number(const char *path, const char *key);

#endif
