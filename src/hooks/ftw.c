/* nftw and ftw, for a walk that begins in the tree: over our fts. */
#include "hooks/hook.h"

#include <fts.h>
#include <ftw.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef int old_visitor(const char *, const struct stat *, int);
typedef int visitor(const char *, const struct stat *, int, struct FTW *);

struct walk {
	visitor *visit;
	old_visitor *visit_plainly; /* or else */
	int flags;
	void *seen; /* directories, which links lead to again */
};

static int compare_files(const void *a, const void *b)
{
	return memcmp(a, b, 2 * sizeof(uint64_t));
}

static bool is_new(struct walk *walk, const FTSENT *directory)
{
	const uint64_t identity[2] = { directory->fts_dev, directory->fts_ino };
	void *copy;

	if (tfind(identity, &walk->seen, compare_files) || !(copy = malloc(sizeof(identity))))
		return false;
	return tsearch(memcpy(copy, identity, sizeof(identity)), &walk->seen, compare_files);
}

/* Negative for an entry that is not reported. */
static int type_of(const struct walk *walk, const FTSENT *entry)
{
	switch (entry->fts_info) {
	case FTS_D:
		return walk->flags & FTW_DEPTH ? -1 : FTW_D;
	case FTS_DP:
		return walk->flags & FTW_DEPTH ? FTW_DP : -1;
	case FTS_DC:
		return -1;
	case FTS_DNR:
		return FTW_DNR;
	case FTS_NS:
		return FTW_NS;
	case FTS_SL:
		return FTW_SL;
	case FTS_SLNONE:
		return walk->visit ? FTW_SLN : FTW_NS;
	default:
		return FTW_F;
	}
}

static int report(const struct walk *walk, FTSENT *entry, int type)
{
	struct FTW where = { entry->fts_pathlen - entry->fts_namelen, entry->fts_level };

	if (walk->flags & FTW_CHDIR && entry->fts_level && chdir(entry->fts_parent->fts_path))
		return -1;
	return walk->visit ? walk->visit(entry->fts_path, entry->fts_statp, type, &where)
			   : walk->visit_plainly(entry->fts_path, entry->fts_statp, type);
}

/* An entry's fts_number says that it is passed over, and its fts_pointer that its children are. */
static int take(struct walk *walk, FTS *tree, FTSENT *entry)
{
	int type = type_of(walk, entry), result = 0;

	if (entry->fts_parent->fts_pointer || (entry->fts_info == FTS_D && !is_new(walk, entry)))
		entry->fts_number = true;
	if (!entry->fts_number && type >= 0)
		result = report(walk, entry, type);

	bool skips = walk->flags & FTW_ACTIONRETVAL &&
		     (result == FTW_SKIP_SUBTREE || result == FTW_SKIP_SIBLINGS);

	if (skips && result == FTW_SKIP_SIBLINGS)
		entry->fts_parent->fts_pointer = entry;
	if (skips || entry->fts_number)
		fts_set(tree, entry, FTS_SKIP);
	return skips ? 0 : result;
}

static int walk_from(const char *name, struct walk walk)
{
	char *start = walk.flags & FTW_CHDIR ? getcwd(NULL, 0) : NULL;
	FTS *tree = access(name, F_OK)
			    ? NULL
			    : fts_open((char *[]){ (char *)name, NULL },
				       walk.flags & FTW_PHYS ? FTS_PHYSICAL : FTS_LOGICAL, NULL);
	int result = tree ? 0 : -1;

	for (FTSENT *entry; !result && (entry = fts_read(tree));)
		result = take(&walk, tree, entry);
	if (tree)
		fts_close(tree);
	tdestroy(walk.seen, free);
	if (start && chdir(start) && !result)
		result = -1;
	free(start);
	return result;
}

VB_EXPORT int nftw(const char *name, visitor *visit, int descriptors, int flags)
{
	if (vb_walk_begins_in_tree(name))
		return walk_from(name, (struct walk){ .visit = visit, .flags = flags });
	return NEXT(nftw)(name, visit, descriptors, flags);
}
ALSO_AS(nftw, nftw64);

VB_EXPORT int ftw(const char *name, old_visitor *visit, int descriptors)
{
	if (vb_walk_begins_in_tree(name))
		return walk_from(name, (struct walk){ .visit_plainly = visit });
	return NEXT(ftw)(name, visit, descriptors);
}
ALSO_AS(ftw, ftw64);
