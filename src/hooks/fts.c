/* fts, for a walk that begins in the tree. libc's opens directories by names that no hook sees. */
#include "hooks/hook.h"

#include <dirent.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In fts_options, where libc has no flag. */
#define OURS 0x40000000

struct entry {
	struct stat status;
	FTSENT *children;
	bool is_listed;
	FTSENT public; /* followed by the rest of its name, and its path */
};

typedef int entry_order(const FTSENT **, const FTSENT **);

static struct entry *entry_of(FTSENT *entry)
{
	return vb_container_of(entry, struct entry, public);
}

bool vb_walk_begins_in_tree(const char *name)
{
	struct vb_path path;

	return vb_path_itself_is_ours(&path, AT_FDCWD, name) || path.is_shared;
}

static void examine(FTSENT *entry, bool follows)
{
	struct stat *status = entry->fts_statp;

	entry->fts_info = FTS_DEFAULT;
	if (follows && stat(entry->fts_path, status))
		entry->fts_info = lstat(entry->fts_path, status) ? FTS_NS : FTS_SLNONE;
	else if (!follows && lstat(entry->fts_path, status))
		entry->fts_info = FTS_NS;
	else if (S_ISDIR(status->st_mode))
		entry->fts_info = FTS_D;
	else if (S_ISREG(status->st_mode) || S_ISLNK(status->st_mode))
		entry->fts_info = S_ISREG(status->st_mode) ? FTS_F : FTS_SL;
	entry->fts_errno = entry->fts_info == FTS_NS ? errno : 0;
	entry->fts_dev = status->st_dev;
	entry->fts_ino = status->st_ino;
	for (FTSENT *above = entry->fts_parent; entry->fts_info == FTS_D && above;
	     above = above->fts_parent) {
		if (above->fts_ino != entry->fts_ino || above->fts_dev != entry->fts_dev)
			continue;
		entry->fts_cycle = above;
		entry->fts_info = FTS_DC;
	}
}

/* `parent` is NULL only for that of the roots. */
static FTSENT *create(const FTS *walk, FTSENT *parent, const char *name)
{
	bool is_root = !parent || !parent->fts_parent;
	const char *folder = is_root ? "" : parent->fts_path;
	const char *slash = is_root || folder[strlen(folder) - 1] == '/' ? "" : "/";
	const char *last =
		strrchr(name, '/') && strrchr(name, '/')[1] ? strrchr(name, '/') + 1 : name;
	size_t path_size = strlen(folder) + strlen(name) + 2;
	struct entry *entry = calloc(1, sizeof(*entry) + strlen(last) + 1 + path_size);

	if (!entry)
		return NULL;

	FTSENT *made = &entry->public;
	char *own_name = (char *)entry + offsetof(struct entry, public.fts_name);

	made->fts_accpath = made->fts_path = stpcpy(own_name, last) + 1;
	made->fts_pathlen =
		(unsigned short)snprintf(made->fts_path, path_size, "%s%s%s", folder, slash, name);
	made->fts_namelen = (unsigned short)strlen(last);
	made->fts_parent = parent;
	made->fts_level = (short)(parent ? parent->fts_level + 1 : FTS_ROOTPARENTLEVEL);
	made->fts_instr = FTS_NOINSTR;
	made->fts_statp = &entry->status;
	if (parent)
		examine(made, walk->fts_options & (FTS_LOGICAL | (is_root ? FTS_COMFOLLOW : 0)));
	return made;
}

static bool adopt(const FTS *walk, FTSENT *parent, const char *name)
{
	entry_order *compare = (entry_order *)(void (*)(void))walk->fts_compar;
	FTSENT *child = create(walk, parent, name), **link = &entry_of(parent)->children;

	if (!child)
		return false;
	while (*link && (!compare || compare((const FTSENT **)link, (const FTSENT **)&child) <= 0))
		link = &(*link)->fts_link;
	child->fts_link = *link;
	*link = child;
	return true;
}

/* False if the directory cannot be read. */
static bool list(const FTS *walk, FTSENT *parent)
{
	DIR *directory = entry_of(parent)->is_listed ? NULL : opendir(parent->fts_path);
	bool done = directory || entry_of(parent)->is_listed;

	for (struct dirent *found; directory && done && (found = readdir(directory));)
		if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
			done = adopt(walk, parent, found->d_name);
	parent->fts_errno = done ? 0 : errno;
	entry_of(parent)->is_listed = true;
	if (directory)
		closedir(directory);
	return done;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the walk has gone */
static void discard_children(FTSENT *parent)
{
	for (FTSENT *child; (child = entry_of(parent)->children);) {
		entry_of(parent)->children = child->fts_link;
		discard_children(child);
		free(entry_of(child));
	}
	entry_of(parent)->is_listed = false;
}

/* fts_child is the parent of the roots, and fts_cur is that too until the first read. */
VB_EXPORT FTS *fts_open(char *const *names, int options, entry_order *compare)
{
	bool is_ours = false, done;
	FTS *walk;

	for (char *const *name = names; *name; name++)
		is_ours |= vb_walk_begins_in_tree(*name);
	if (!is_ours)
		return NEXT(fts_open)(names, options, compare);
	walk = calloc(1, sizeof(*walk));
	if (!walk)
		return NULL;
	walk->fts_options = options | OURS;
	walk->fts_compar = (int (*)(const void *, const void *))(void (*)(void))compare;
	done = (walk->fts_cur = walk->fts_child = create(walk, NULL, ""));
	for (; done && *names; names++)
		done = adopt(walk, walk->fts_child, *names);
	if (done)
		return walk;
	fts_close(walk);
	return NULL;
}
ALSO_AS(fts_open, fts64_open);

VB_EXPORT int fts_close(FTS *walk)
{
	if (!(walk->fts_options & OURS))
		return NEXT(fts_close)(walk);
	if (walk->fts_child) {
		discard_children(walk->fts_child);
		free(entry_of(walk->fts_child));
	}
	free(walk);
	return 0;
}
ALSO_AS(fts_close, fts64_close);

static FTSENT *go_down(const FTS *walk, FTSENT *directory, bool skips)
{
	skips |= walk->fts_options & FTS_XDEV && directory->fts_level &&
		 directory->fts_dev != directory->fts_parent->fts_dev;
	directory->fts_info = skips || list(walk, directory) ? FTS_DP : FTS_DNR;
	if (skips || directory->fts_info == FTS_DNR || !entry_of(directory)->children)
		return directory;
	directory->fts_info = FTS_D;
	return entry_of(directory)->children;
}

static FTSENT *step(const FTS *walk, FTSENT *at)
{
	int instruction = at->fts_instr;

	at->fts_instr = FTS_NOINSTR;
	if (at == walk->fts_child)
		return entry_of(at)->children;
	if (instruction == FTS_AGAIN || (instruction == FTS_FOLLOW && at->fts_info == FTS_SL)) {
		discard_children(at);
		examine(at, instruction == FTS_FOLLOW || walk->fts_options & FTS_LOGICAL);
		return at;
	}
	if (at->fts_info == FTS_D)
		return go_down(walk, at, instruction == FTS_SKIP);
	discard_children(at);
	if (at->fts_link)
		return at->fts_link;
	at->fts_parent->fts_info = FTS_DP;
	return at->fts_level ? at->fts_parent : NULL;
}

VB_EXPORT FTSENT *fts_read(FTS *walk)
{
	if (!(walk->fts_options & OURS))
		return NEXT(fts_read)(walk);
	if (walk->fts_cur)
		walk->fts_cur = step(walk, walk->fts_cur);
	errno = 0;
	return walk->fts_cur;
}
ALSO_AS(fts_read, fts64_read);

VB_EXPORT FTSENT *fts_children(FTS *walk, int options)
{
	FTSENT *at = walk->fts_cur;

	if (!(walk->fts_options & OURS))
		return NEXT(fts_children)(walk, options);
	if (at && at->fts_info == FTS_D && !list(walk, at))
		return NULL;
	errno = 0;
	return at && (at->fts_info == FTS_D || at == walk->fts_child) ? entry_of(at)->children
								      : NULL;
}
ALSO_AS(fts_children, fts64_children);
