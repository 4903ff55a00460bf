#include "base/stack.h"

#include <dlfcn.h>
#include <unwind.h>

#include "base/base.h"

struct walk {
	void **frames;
	int depth, capacity;
};

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, void *argument)
{
	void *address = vb_pointer(_Unwind_GetIP(context));
	struct walk *walk = argument;

	if (!address || walk->depth == walk->capacity)
		return _URC_END_OF_STACK;
	if (walk->depth >= 0)
		walk->frames[walk->depth] = address;
	walk->depth++;
	return _URC_NO_REASON;
}

/* The unwinder is our own copy (-static-libgcc), with which no JIT has registered frames. */
int vb_backtrace(void **frames, int capacity)
{
	struct walk walk = { frames, -1, capacity }; /* the first frame is this one */

	_Unwind_Backtrace(note_frame, &walk);
	return VB_MAX(walk.depth, 0);
}

const struct link_map *vb_module_at(const void *address)
{
#if __GLIBC_PREREQ(2, 35)
	struct dl_find_object found;

	return _dl_find_object((void *)address, &found) ? NULL : found.dlfo_link_map;
#else
	struct link_map *module;
	Dl_info info;

	return dladdr1(address, &info, (void **)&module, RTLD_DL_LINKMAP) ? module : NULL;
#endif
}

/* Unlike makecontext, this leaves a chain of frames that an unwinder can follow back. */
#define DEFINE_CALL_ON_STACK(body)                                                                 \
	__asm__(".pushsection .text\n.balign 16\n"                                                 \
		".globl vb_call_on_stack\n.hidden vb_call_on_stack\n"                              \
		".type vb_call_on_stack, %function\n"                                              \
		"vb_call_on_stack:\n.cfi_startproc\n" body ".cfi_endproc\n"                        \
		".size vb_call_on_stack, . - vb_call_on_stack\n.popsection")

#if defined(__x86_64__)
DEFINE_CALL_ON_STACK("push %rbp\n"
		     ".cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n"
		     "mov %rsp, %rbp\n"
		     ".cfi_def_cfa_register %rbp\n"
		     "and $-16, %rdx\n"
		     "mov %rdx, %rsp\n"
		     "call *%rsi\n"
		     "leave\n"
		     ".cfi_def_cfa %rsp, 8\n"
		     "ret\n");
#elif defined(__aarch64__)
DEFINE_CALL_ON_STACK("stp x29, x30, [sp, #-16]!\n"
		     ".cfi_def_cfa_offset 16\n.cfi_offset x29, -16\n.cfi_offset x30, -8\n"
		     "mov x29, sp\n"
		     ".cfi_def_cfa_register x29\n"
		     "and sp, x2, #-16\n"
		     "blr x1\n"
		     "mov sp, x29\n"
		     "ldp x29, x30, [sp], #16\n"
		     ".cfi_def_cfa sp, 0\n.cfi_restore x29\n.cfi_restore x30\n"
		     "ret\n");
#else
void vb_call_on_stack(void *argument, void (*function)(void *argument), void *top)
{
	function(argument);
}
#endif
