#include "programs/support/remote.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

void local_open(struct qp_end *end, enum ibv_qp_type type)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;

	assert_non_null(context);
	ibv_free_device_list(devices);
	end_open(end, context, type, REMOTE_MEMORY);
}

void local_close(struct qp_end *end)
{
	end_close(end);
	assert_int_equal(ibv_close_device(end->context), 0);
}

void remote_start(struct remote *child, void (*body)(struct remote *parent))
{
	int sockets[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
	*child = (struct remote){ .pid = fork(), .socket = sockets[0] };
	assert_true(child->pid >= 0);
	close(sockets[child->pid != 0]);
	if (child->pid)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (int number = SIGILL; number <= SIGSEGV; number++)
		(void)signal(number,
			     SIG_DFL); /* cmocka's handlers would go on with the next test */
	body(&(struct remote){ .pid = getppid(), .socket = sockets[1] });
	_exit(0);
}

static int reap(struct remote *child)
{
	int status;

	assert_int_equal(waitpid(child->pid, &status, 0), child->pid);
	close(child->socket);
	return status;
}

void remote_finish(struct remote *child)
{
	assert_int_equal(reap(child), 0);
}

void remote_kill(struct remote *child)
{
	assert_int_equal(kill(child->pid, SIGKILL), 0);
	assert_int_equal(reap(child), SIGKILL);
}

void remote_stop(const struct remote *child)
{
	int status;

	assert_int_equal(kill(child->pid, SIGSTOP), 0);
	assert_int_equal(waitpid(child->pid, &status, WUNTRACED), child->pid);
	assert_true(WIFSTOPPED(status));
}

void remote_continue(const struct remote *child)
{
	assert_int_equal(kill(child->pid, SIGCONT), 0);
}

void remote_tell(const struct remote *other, uint64_t word)
{
	assert_int_equal(send(other->socket, &word, sizeof(word), MSG_NOSIGNAL), sizeof(word));
}

uint64_t remote_hear(const struct remote *other)
{
	uint64_t word = 0;

	assert_int_equal(recv(other->socket, &word, sizeof(word), 0), sizeof(word));
	return word;
}

static uint64_t swap(const struct remote *other, uint64_t word)
{
	remote_tell(other, word);
	return remote_hear(other);
}

void remote_sync(const struct remote *other)
{
	swap(other, 0);
}

void remote_meet(struct remote *other, const struct qp_end *own)
{
	other->qp.qp_num = (uint32_t)swap(other, own->qp->qp_num);
	other->mr.rkey = (uint32_t)swap(other, own->mr->rkey);
	other->end = (struct qp_end){ .context = own->context, .qp = &other->qp, .mr = &other->mr };
	other->end.attr.sq_psn = (uint32_t)swap(other, own->attr.sq_psn);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process */
	other->end.memory = (uint8_t *)(uintptr_t)swap(other, (uintptr_t)own->memory);
}

void remote_connect(struct remote *other, struct qp_end *own)
{
	remote_meet(other, own);
	end_ready_to_receive(own, &other->end);
	end_ready_to_send(own);
	remote_sync(other);
}
