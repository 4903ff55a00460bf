/*
 * The keeper's life, and how `verbatim fault` talks to it: a request, and in answer lines of text
 * followed by a zero byte and an exit status.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys.h"
#include "base/timer.h"
#include "cli/hosts/hosts.h"

static const struct sockaddr_un address = { AF_UNIX, VB_KEEPER_SOCKET };

/* The keeper ends everything once the launcher's end of this has closed, for whatever reason. */
static int lifeline = -1;
static pid_t keeper;

static int add(struct vb_failures *failures, struct vb_control_request *request, int client)
{
	struct vb_text complaint = { 0 };
	struct vb_rule rule;

	request->rule[VB_RULE_LEN - 1] = '\0';
	if (!vb_rule_parse(&rule, request->rule, false, &complaint))
		return VB_EXIT_USAGE;
	if (!vb_failures_add(failures, &rule, NULL)) {
		dprintf(client, "verbatim: the cluster has %d rules already\n", VB_MAX_RULES);
		return VB_EXIT_USAGE;
	}
	dprintf(client, "cluster: added: %s\n", rule.text);
	return 0;
}

static int answer(struct vb_failures *failures, struct vb_control_request *request, int client)
{
	if (request->type == VB_CONTROL_ADD)
		return add(failures, request, client);
	for (uint32_t i = 0; request->type == VB_CONTROL_LIST && i < failures->count; i++)
		dprintf(client, "cluster: fired %d time%s: %s\n", failures->at[i].fired,
			vb_plural(failures->at[i].fired), failures->at[i].rule.text);
	if (request->type == VB_CONTROL_CLEAR && failures->count) {
		dprintf(client, "cluster: cleared %u rule%s\n", failures->count,
			vb_plural(failures->count));
		failures->count = 0;
	}
	return 0;
}

/* The status comes once the change is in force. A client that is stopped holds us up only briefly.
 */
static void serve(struct vb_failures *failures, int listener)
{
	const struct timeval patience = { .tv_sec = 2 };
	int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	struct vb_control_request request;

	if (client >= 0 &&
	    !setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) &&
	    recv(client, &request, sizeof(request), MSG_WAITALL) == sizeof(request)) {
		int status = answer(failures, &request, client);

		vb_failures_apply(failures);
		dprintf(client, "%c%c", 0, status);
	}
	vb_close(&client);
}

static void keep(struct vb_failures *failures, int listener, int launcher)
{
	struct pollfd watched[] = { { launcher, POLLIN }, { listener, POLLIN } };

	while (!watched[0].revents) {
		uint64_t next = vb_failures_apply(failures), now = vb_now();
		uint64_t wait = next > now ? (next - now) / VB_MILLISECOND + 1 : 0;

		if (poll(watched, VB_COUNT(watched), (int)VB_MIN(wait, INT_MAX)) > 0 &&
		    watched[1].revents)
			serve(failures, listener);
	}
	vb_hosts_kill(failures->site->cluster, UINT64_MAX, true);
}

/* In a session of its own, so that it outlives whatever kills the launcher's group. */
static void be_keeper(struct vb_site *site, const struct vb_plan *plan, struct vb_run *run,
		      int listener, int launcher)
{
	static struct vb_failures failures;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	failures.site = site;
	for (uint32_t i = 0; i < plan->rules.count; i++)
		if (plan->rules.at[i].is_keepers)
			vb_failures_add(&failures, &plan->rules.at[i], &run->fired[i]);
	vb_failures_apply(&failures);
	send(launcher, "", 1, MSG_NOSIGNAL);
	keep(&failures, listener, launcher);
}

bool vb_keeper_start(struct vb_site *site, const struct vb_plan *plan, struct vb_run *run)
{
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), ends[2] = { -1, -1 };
	char ready;

	if (listener < 0 || bind(listener, (const struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (keeper = fork()) < 0)
		return vb_complain(false, "cannot start the hosts' keeper: %s", strerror(errno));
	if (!keeper) {
		vb_close(&ends[0]);
		be_keeper(site, plan, run, listener, ends[1]);
		_exit(0);
	}
	site->cluster->keeper = keeper;
	lifeline = ends[0];
	vb_close(&ends[1]);
	vb_close(&listener);
	return read(lifeline, &ready, 1) == 1 || vb_complain(false, "the hosts' keeper has died");
}

void vb_keeper_stop(void)
{
	if (lifeline < 0)
		return;
	shutdown(lifeline, SHUT_WR);
	waitpid(keeper, NULL, 0);
	vb_close(&lifeline);
}

void vb_keeper_disown(void)
{
	vb_close(&lifeline);
}

int vb_keeper_ask(const struct vb_control_request *request)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), status = EOF;
	bool sent = fd >= 0 && !connect(fd, (const struct sockaddr *)&address, sizeof(address)) &&
		    send(fd, request, sizeof(*request), MSG_NOSIGNAL) == sizeof(*request);
	FILE *in = sent ? fdopen(fd, "r") : NULL;
	char *text = NULL;

	if (in && getdelim(&text, &(size_t){ 0 }, '\0', in) > 0)
		status = fgetc(in);
	if (status != EOF)
		fputs(text, status ? stderr : stdout);
	free(text);
	if (in)
		fclose(in);
	else
		vb_close(&fd);
	return status != EOF ? status
			     : vb_complain(VB_EXIT_FAILURE, "the hosts' keeper does not answer");
}
