#include "memory/system_calls.h"

#include <sys/shm.h>

#include "base/kernel.h"
#include "memory/maps.h"
#include "memory/mman.h"
#include "memory/relocate.h"

static uintptr_t page_up(uintptr_t address)
{
	uintptr_t last = (size_t)getpagesize() - 1;

	return (address + last) & ~last;
}

/* Empty where the kernel will refuse the arguments. */
static struct vb_range pages(uintptr_t address, size_t length)
{
	uintptr_t end = address + page_up(length);

	return (struct vb_range){ address,
				  page_up(address) == address && end > address ? end : address };
}

static long finished(struct vb_change *change, long result)
{
	vb_change_finish(change, !vb_kernel_failed(result));
	return result;
}

long vb_watched_munmap(uintptr_t address, size_t length)
{
	struct vb_change change = { "munmap" };

	vb_change_set_aside(&change, pages(address, length), true);
	return finished(&change, vb_kernel(SYS_munmap, address, length));
}

long vb_watched_mmap(uintptr_t address, size_t length, long protection, long flags, long fd,
		     long offset)
{
	struct vb_change change = { "mmap" };

	if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)
		vb_change_set_aside(&change, pages(address, length), true);
	return finished(&change,
			vb_kernel(SYS_mmap, address, length, protection, flags, fd, offset));
}

long vb_watched_mremap(uintptr_t address, size_t length, size_t new_length, long flags,
		       uintptr_t new_address)
{
	const struct vb_range staying = pages(address, VB_MIN(length, new_length));
	bool may_move = flags & MREMAP_MAYMOVE &&
			(new_length > length || flags & (MREMAP_FIXED | MREMAP_DONTUNMAP));
	struct vb_change change = { "mremap" };
	long result;

	if (may_move && flags & MREMAP_FIXED)
		vb_change_set_aside(&change, pages(new_address, new_length), true);
	if (staying.start < staying.end) {
		vb_change_set_aside(&change,
				    (struct vb_range){ staying.end, pages(address, length).end },
				    true);
		if (may_move)
			vb_change_suspend(&change, staying);
	}
	result = vb_kernel(SYS_mremap, address, length, new_length, flags, new_address);
	if (!vb_kernel_failed(result))
		vb_change_follow(&change, staying, (uintptr_t)result);
	return finished(&change, result);
}

/* Linux never reclaims a pinned page, so for the program and the device it stays the same. */
static long free_lazily(struct vb_range range)
{
	long result = 0;

	while (range.start < range.end && (!result || result == -ENOMEM)) {
		vb_pieces_lock();
		struct vb_range gap = vb_pieces_first_gap(range.start, range.end);
		vb_pieces_unlock();
		long err = vb_kernel(SYS_madvise, gap.start, gap.end - gap.start, MADV_FREE);

		result = err ? err : result;
		range.start = gap.end;
	}
	return result;
}

long vb_watched_madvise(uintptr_t address, size_t length, int advice)
{
	const struct vb_range range = pages(address, length);
	struct vb_change change = { "madvise" };
	long result;

	if (advice == MADV_FREE && range.start < range.end &&
	    vb_pieces_may_overlap(range.start, range.end))
		return free_lazily(range);
	if (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED ||
	    advice == MADV_GUARD_INSTALL)
		vb_change_set_aside(&change, range, false);
	else if (advice == MADV_REMOVE) /* which empties every mapping of those pages */
		vb_change_suspend(&change, range);
	result = vb_kernel(SYS_madvise, address, length, advice);
	/* A hole in the range is reported, but does not keep the advice from the rest. */
	vb_change_finish(&change, !result || result == -ENOMEM);
	return result;
}

long vb_watched_shmat(int id, uintptr_t address, int flags)
{
	uintptr_t start = flags & SHM_RND ? address / SHMLBA * SHMLBA : address;
	struct vb_change change = { "shmat" };
	struct shmid_ds segment = { 0 };

	if (flags & SHM_REMAP && address && !vb_kernel(SYS_shmctl, id, IPC_STAT, &segment))
		vb_change_set_aside(&change, pages(start, segment.shm_segsz), true);
	return finished(&change, vb_kernel(SYS_shmat, id, address, flags));
}

long vb_watched_shmdt(uintptr_t address)
{
	struct vb_change change = { "shmdt" };
	struct vb_mapping mapping;
	struct vb_maps maps;
	uint64_t segment = UINT64_MAX;
	long result;

	if (!vb_pieces_may_overlap(address, UINTPTR_MAX))
		return vb_kernel(SYS_shmdt, address);
	if (vb_maps_open(&maps)) {
		result = vb_kernel(SYS_shmdt, address);
		vb_pins_notice_unmapped(change.call);
		return result;
	}
	/* The call takes each mapping of the first segment that would begin at the address. */
	while (vb_maps_next(&maps, &mapping)) {
		if (!mapping.is_segment || mapping.start - mapping.offset != address ||
		    (segment != UINT64_MAX && mapping.inode != segment))
			continue;
		segment = mapping.inode;
		vb_change_set_aside(&change, (struct vb_range){ mapping.start, mapping.end }, true);
	}
	vb_maps_close(&maps);
	return finished(&change, vb_kernel(SYS_shmdt, address));
}

static void set_heap_aside(struct vb_change *change, uintptr_t new_break, uintptr_t old_break)
{
	vb_change_set_aside(change, (struct vb_range){ page_up(new_break), page_up(old_break) },
			    true);
}

long vb_watched_brk(uintptr_t address)
{
	struct vb_change change = { "brk" };
	long result;

	if (address && vb_pieces_may_overlap(address, UINTPTR_MAX))
		set_heap_aside(&change, address, (uintptr_t)vb_kernel(SYS_brk, 0));
	result = vb_kernel(SYS_brk, address);
	vb_change_finish(&change, (uintptr_t)result == address);
	return result;
}

void *vb_watched_sbrk(void *(*next)(intptr_t), intptr_t increment)
{
	struct vb_change change = { "brk" };
	void *result;

	if (increment < 0) {
		uintptr_t old_break = (uintptr_t)vb_kernel(SYS_brk, 0);

		set_heap_aside(&change, old_break + (uintptr_t)increment, old_break);
	}
	result = next(increment);
	vb_change_finish(&change, (intptr_t)result != -1);
	return result;
}

void vb_pins_notice_unmapped(const char *call)
{
	struct vb_interval_walk walk = { 0, UINTPTR_MAX };

	if (!vb_pieces_may_overlap(walk.start, walk.end))
		return;
	vb_pieces_lock();
	for (struct vb_piece *piece; (piece = vb_pieces_next(&walk));) {
		if (piece->mover || vb_kernel(SYS_msync, piece->now.start, vb_piece_length(piece),
					      MS_ASYNC) != -ENOMEM)
			continue;
		piece->stale_by = call;
		vb_piece_set(piece, 0, VB_PIECE_LOST);
	}
	vb_pieces_unlock();
}
