/*
 * Diverts libc's functions that change mappings to ours, from the first registration on.
 *
 * Their code is patched, because no exported symbol sees the munmap inside free, and because UCX,
 * libfabric and Open MPI look these functions up to patch them, and must find libc's. Their patches
 * replace ours or come first, which is as good: they end in syscall(), which we divert too. Only
 * UCX's sbrk enters the kernel by itself, so there we go in front.
 */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <string.h>

#include "base/kernel.h"
#include "base/log.h"
#include "memory/jump.h"
#include "memory/mman.h"
#include "memory/pieces.h"
#include "memory/system_calls.h"

extern void *libc_break __asm__("__curbrk");

static int install(void);

static inline long libc_result(long result)
{
	if (vb_likely(!vb_kernel_failed(result)))
		return result;
	errno = (int)-result;
	return -1;
}

static long hook_munmap(uintptr_t address, size_t length)
{
	return libc_result(vb_watched_munmap(address, length));
}

static long hook_mmap(uintptr_t address, size_t length, int protection, int flags, int fd,
		      long offset)
{
	return libc_result(vb_watched_mmap(address, length, protection, flags, fd, offset));
}

static long hook_mremap(uintptr_t address, size_t length, size_t new_length, int flags,
			uintptr_t new_address)
{
	bool is_given = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP);

	return libc_result(
		vb_watched_mremap(address, length, new_length, flags, is_given ? new_address : 0));
}

static long hook_madvise(uintptr_t address, size_t length, int advice)
{
	return libc_result(vb_watched_madvise(address, length, advice));
}

static long hook_shmat(int id, uintptr_t address, int flags)
{
	return libc_result(vb_watched_shmat(id, address, flags));
}

static long hook_shmdt(uintptr_t address)
{
	return libc_result(vb_watched_shmdt(address));
}

static long hook_brk(uintptr_t address)
{
	libc_break = vb_pointer((uint64_t)vb_watched_brk(address));
	return libc_result((uintptr_t)libc_break < address ? -ENOMEM : 0);
}

__attribute__((noinline)) static long watched_call(long a, long b, long c, long d, long e, long f,
						   long number)
{
	switch (number) {
	case SYS_munmap:
		return vb_watched_munmap(a, b);
	case SYS_mmap:
		return vb_watched_mmap(a, b, c, d, e, f);
	case SYS_mremap:
		return vb_watched_mremap(a, b, c, d, e);
	case SYS_madvise:
		return vb_watched_madvise(a, b, (int)c);
	case SYS_shmat:
		return vb_watched_shmat((int)a, b, (int)c);
	case SYS_shmdt:
		return vb_watched_shmdt(a);
	case SYS_brk:
		return vb_watched_brk(a);
	default:
		return vb_kernel(number, a, b, c, d, e, f);
	}
}

static long hook_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	return libc_result(watched_call(a, b, c, d, e, f, (int)number));
}

static long hook_mprotect(uintptr_t address, size_t length, int protection);

static const struct hook {
	const char *name;
	void (*replacement)(void);
} hooks[] = {
#define HOOK(name)                                                                                 \
	{                                                                                          \
#name, (void (*)(void))hook_##name                                                 \
	}
	HOOK(syscall), HOOK(munmap), HOOK(mmap), HOOK(mremap),	 HOOK(madvise),
	HOOK(shmat),   HOOK(shmdt),  HOOK(brk),	 HOOK(mprotect),
};

static struct {
	_Atomic(uint8_t *) functions[VB_COUNT(hooks)], sbrk;
	uintptr_t our_sbrk; /* where our jump leads */
	void *(*_Atomic their_sbrk)(intptr_t);
	atomic_bool prepared;
} libc;

static void *hook_sbrk(intptr_t increment)
{
	return vb_watched_sbrk(libc.their_sbrk, increment);
}

/* A library that has patched libc, or has put back what it found, ends with this call. */
static long hook_mprotect(uintptr_t address, size_t length, int protection)
{
	long result = vb_kernel(SYS_mprotect, address, length, protection);
	bool is_patched_page = (uintptr_t)libc.sbrk - address < VB_ALIGN(length, getpagesize());

	for (size_t i = 0; i < VB_COUNT(hooks); i++)
		is_patched_page |=
			(uintptr_t)libc.functions[i] - address < VB_ALIGN(length, getpagesize());
	if (is_patched_page && protection == (PROT_READ | PROT_EXEC))
		install();
	return libc_result(result);
}

static int go_before_their_sbrk(void)
{
	uintptr_t target = vb_jump_target(libc.sbrk);
	int err;

	if (!target || target == libc.our_sbrk || target == (uintptr_t)libc.sbrk)
		return 0;
	libc.their_sbrk = (void *(*)(intptr_t))vb_pointer(target);
	err = vb_jump_write(libc.sbrk, (uintptr_t)hook_sbrk);
	libc.our_sbrk = vb_jump_target(libc.sbrk);
	return err;
}

static int install(void)
{
	int err = 0;

	vb_pieces_lock();
	for (size_t i = 0; !err && i < VB_COUNT(hooks); i++)
		err = vb_function_divert(libc.functions[i], (uintptr_t)hooks[i].replacement);
	if (!err)
		err = go_before_their_sbrk();
	vb_pieces_unlock();
	return err;
}

/* Threads may race here: waiting for another could mean waiting for the loader's lock. */
void vb_pins_prepare(void)
{
	if (libc.prepared)
		return;

	void *library = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	int err;

	if (!library)
		return;
	for (size_t i = 0; i < VB_COUNT(hooks); i++)
		libc.functions[i] = dlsym(library, hooks[i].name);
	libc.sbrk = dlsym(library, "sbrk");
	err = install();
	if (!atomic_exchange(&libc.prepared, true) && err)
		vb_warn("cannot patch libc to see memory being unmapped (%s), so a region will "
			"reach whatever is at its address. SELinux's execmod and systemd's "
			"MemoryDenyWriteExecute forbid it",
			strerror(-err));
}
