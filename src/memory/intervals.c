#include "memory/intervals.h"

/* No treap that fits in memory is this deep. */
#define LONGEST_DESCENT 256

static uint64_t priority(const struct vb_interval *interval)
{
	uint64_t mixed = (uintptr_t)interval * UINT64_C(0x9e3779b97f4a7c15);

	return (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* Its own address breaks ties. */
static bool follows(const struct vb_interval *interval, uintptr_t start, uintptr_t identity)
{
	return interval->start != start ? interval->start > start : (uintptr_t)interval > identity;
}

static uintptr_t reach(const struct vb_interval *tree)
{
	return tree ? tree->reach : 0;
}

static struct vb_interval *with_children(struct vb_interval *tree, struct vb_interval *left,
					 struct vb_interval *right)
{
	uintptr_t below = VB_MAX(reach(left), reach(right)), end = tree->end;

	atomic_store_explicit(&tree->left, left, memory_order_release);
	atomic_store_explicit(&tree->right, right, memory_order_release);
	atomic_store_explicit(&tree->reach, VB_MAX(below, end), memory_order_release);
	return tree;
}

/* All of `low` precedes all of `high`. */
static struct vb_interval *join(struct vb_interval *low, struct vb_interval *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high))
		return with_children(low, low->left, join(low->right, high));
	return with_children(high, join(low, high->left), high->right);
}

struct halves {
	struct vb_interval *low, *high;
};

/* Those before `pivot` and those after it. The pivot itself is left out. */
static struct halves part(struct vb_interval *tree, const struct vb_interval *pivot)
{
	struct halves below;

	if (!tree)
		return (struct halves){ NULL, NULL };
	if (tree == pivot)
		return (struct halves){ tree->left, tree->right };
	if (follows(tree, pivot->start, (uintptr_t)pivot)) {
		below = part(tree->left, pivot);
		return (struct halves){ below.low, with_children(tree, below.high, tree->right) };
	}
	below = part(tree->right, pivot);
	return (struct halves){ with_children(tree, tree->left, below.low), below.high };
}

void vb_intervals_add(struct vb_intervals *set, struct vb_interval *interval)
{
	struct halves halves = part(set->root, interval);

	set->root = join(join(halves.low, with_children(interval, NULL, NULL)), halves.high);
}

void vb_intervals_remove(struct vb_intervals *set, struct vb_interval *interval)
{
	struct halves halves = part(set->root, interval);

	set->root = join(halves.low, halves.high);
}

static struct vb_interval *find_next(struct vb_interval *tree, const struct vb_interval_walk *walk)
{
	for (; reach(tree) > walk->start; tree = tree->right) {
		if (!follows(tree, walk->last_start, walk->last))
			continue;

		struct vb_interval *earlier = find_next(tree->left, walk);

		if (earlier || tree->start >= walk->end)
			return earlier;
		if (tree->end > walk->start)
			return tree;
	}
	return NULL;
}

struct vb_interval *vb_intervals_next(const struct vb_intervals *set, struct vb_interval_walk *walk)
{
	struct vb_interval *next = walk->start < walk->end ? find_next(set->root, walk) : NULL;

	if (next) {
		walk->last_start = next->start;
		walk->last = (uintptr_t)next;
	}
	return next;
}

bool vb_intervals_may_overlap(const struct vb_intervals *set, uintptr_t start, uintptr_t end)
{
	const struct vb_interval *tree = set->root;

	for (int depth = 0; tree && depth < LONGEST_DESCENT; depth++) {
		const struct vb_interval *left = tree->left;

		if (tree->start < end && tree->end > start)
			return true;
		tree = reach(left) > start ? left : tree->right;
	}
	return tree;
}
