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
