#include "cli/witness.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAME "signal-witness"
#define PATIENCE_MS 500

void vb_witness_start(struct vb_witness *witness)
{
	posix_spawn_file_actions_t actions;
	char path[PATH_MAX];
	int ends[2];

	*witness = (struct vb_witness){ .socket = -1 };
	if (!vb_find_part(NAME, path) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
	if (posix_spawn(&witness->pid, path, &actions, NULL, (char *[]){ NAME, NULL },
			(char *[]){ NULL }))
		witness->pid = 0;
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	witness->socket = ends[0];
}

/* Linux signals the youngest of a group first, so the witness has the signal before we do. */
bool vb_witness_saw(const struct vb_witness *witness, const siginfo_t *info)
{
	pid_t sender;

	if (!witness->pid ||
	    send(witness->socket, &info->si_signo, sizeof(info->si_signo), MSG_NOSIGNAL) < 0)
		return false;
	/* The group may have been stopped, and the launcher alone continued. */
	while (!poll(&(struct pollfd){ witness->socket, POLLIN }, 1, PATIENCE_MS))
		kill(witness->pid, SIGCONT);
	return recv(witness->socket, &sender, sizeof(sender), MSG_WAITALL) == sizeof(sender) &&
	       sender == info->si_pid;
}

void vb_witness_stop(struct vb_witness *witness)
{
	if (witness->pid) {
		kill(witness->pid, SIGKILL);
		waitpid(witness->pid, NULL, 0);
	}
	if (witness->socket >= 0)
		close(witness->socket);
}
