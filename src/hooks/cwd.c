/* Hooks that make one of the tree's directories the working directory. */
#include "hooks/hook.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int enter(const char *path)
{
	struct vb_sysfs_entry entry;
	int error = vb_sysfs_lookup(path, &entry);

	if (error)
		return error;
	return S_ISDIR(entry.mode) ? vb_path_enter_directory(path) : -ENOTDIR;
}

VB_EXPORT int chdir(const char *name)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, AT_FDCWD, name))
		return (int)vb_hook_result(enter(path.name));
	return NEXT(chdir)(path.name);
}

VB_EXPORT int fchdir(int fd)
{
	struct vb_path path;

	if (vb_path_is_ours(&path, fd, ""))
		return (int)vb_hook_result(enter(path.name));
	return NEXT(fchdir)(fd);
}

VB_EXPORT char *getcwd(char *buffer, size_t size)
{
	char *result = NEXT(getcwd)(buffer, size);
	struct vb_path path;

	if (result || errno != ENOENT || !vb_path_is_ours(&path, AT_FDCWD, "."))
		return result;
	if (!buffer && !size)
		return strdup(path.name);
	if (strlen(path.name) >= size)
		return vb_hook_null(-ERANGE);
	result = buffer ? buffer : malloc(size);
	return result ? memcpy(result, path.name, strlen(path.name) + 1) : NULL;
}
