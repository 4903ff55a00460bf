/* The beginning and the end of a pin. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/sys.h"
#include "base/timer.h"
#include "memory/pieces.h"

#define RELEASE_PATIENCE (20 * VB_MILLISECOND)

const struct vb_pin vb_unpinned;

struct vb_pin *vb_pin_create(const void *address, size_t length, bool traced)
{
	uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), start = (uintptr_t)address;
	struct vb_pin *pin = vb_alloc(sizeof(*pin) + traced * VB_UNMAP_FRAMES * sizeof(void *));
	struct vb_piece *piece;

	if (!pin)
		return NULL;
	if (traced) {
		pin->unmap_stack = (void **)(pin + 1);
		vb_pieces.traced = true;
	}
	vb_pieces_lock();
	piece = pin->pieces = vb_piece_create(start / page * page, VB_ALIGN(start + length, page));
	if (piece) {
		piece->pin = pin;
		vb_list_append(&vb_pieces.pins, &pin->node);
	}
	vb_pieces_unlock();
	if (piece)
		return pin;
	vb_free(pin);
	return NULL;
}

static void *release(void *pieces)
{
	vb_pieces_release(pieces);
	return NULL;
}

/*
 * Pages that were moved aside stay with the program's userfaultfd, and unmapping them waits for its
 * monitor. That is the very thread that may deregister them, so another unmaps them.
 */
static void release_elsewhere(struct vb_piece *pieces)
{
	struct timespec deadline;
	sigset_t all, before;
	pthread_t thread;
	int err, cancel_state;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&thread, NULL, release, pieces);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err) {
		vb_pieces_release(pieces);
		return;
	}
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline = vb_timespec((uint64_t)deadline.tv_sec * VB_SECOND + (uint64_t)deadline.tv_nsec +
			       RELEASE_PATIENCE);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (pthread_timedjoin_np(thread, NULL, &deadline))
		pthread_detach(thread);
	pthread_setcancelstate(cancel_state, NULL);
}

static void finish_destroying(struct vb_postponed *call)
{
	struct vb_pin *pin = vb_container_of(call, struct vb_pin, release);

	release_elsewhere(pin->pieces);
	vb_free(pin);
}

void vb_pin_destroy(struct vb_pin *pin)
{
	struct vb_piece *kept = NULL;

	if (!pin)
		return;
	if (pin->kind) {
		vb_postpone(&pin->release, pin->kind->destroy);
		return;
	}
	vb_pieces_lock();
	vb_list_remove(&pin->node);
	for (struct vb_piece *piece = pin->pieces, *next; piece; piece = next) {
		next = piece->next;
		piece->pin = NULL;
		if (piece->state == VB_PIECE_KEPT) {
			piece->next = kept;
			kept = piece;
		} else {
			vb_piece_destroy(piece);
		}
	}
	vb_pieces_unlock();
	pin->pieces = kept;
	if (kept)
		vb_postpone(&pin->release, finish_destroying);
	else
		vb_free(pin);
}

void vb_exporter_add(struct vb_exporter *exporter, void (*withdraw)(struct vb_exporter *))
{
	if (exporter->process)
		return;
	exporter->withdraw = withdraw;
	exporter->process = vb_sys(SYS_getpid);
	vb_pieces_lock();
	vb_list_append(&vb_pieces.exporters, &exporter->node);
	vb_pieces_unlock();
}

void vb_exporter_remove(struct vb_exporter *exporter)
{
	if (!exporter->process)
		return;
	vb_pieces_lock();
	vb_list_remove(&exporter->node);
	vb_pieces_unlock();
	exporter->process = 0;
}
