#include "lab/trace/ladder.h"

#include <string.h>

#include "base/alloc.h"
#include "base/random.h"
#include "base/text.h"
#include "lab/trace/reader.h"

enum {
	FIRST_ARROWS = 40,
	LAST_ARROWS = 20,
	WIDTH = 64,  /* between the rails */
	MARGIN = 13, /* for the time */
};

uint64_t vb_trace_key(const union vb_address *address, uint64_t number)
{
	uint8_t gid[VB_GID_LEN];
	uint64_t key = number;

	vb_address_to_gid(address, gid);
	key = vb_random_step(&key) ^ vb_address_port(address);
	for (size_t i = 0; i < sizeof(gid); i++)
		key = vb_random_step(&key) ^ gid[i];
	return vb_random_step(&key);
}

struct vb_ladder_entry *vb_trace_find(const struct vb_tracer *tracer, uint64_t key)
{
	struct vb_hash_node *node = vb_hash_find(&tracer->entries, key);

	return node ? vb_container_of(node, struct vb_ladder_entry, node) : NULL;
}

struct vb_ladder_entry *vb_trace_enter(struct vb_tracer *tracer, uint64_t key,
				       struct vb_ladder *ladder, bool right)
{
	struct vb_ladder_entry *entry = vb_trace_find(tracer, key);

	if (!entry && (entry = vb_alloc(sizeof(*entry))))
		vb_hash_insert(&tracer->entries, &entry->node, key);
	tracer->out_of_memory |= !entry;
	if (entry) {
		entry->ladder = ladder;
		entry->right = right;
	}
	return entry;
}

static void name_host(struct vb_ladder_side *side, const union vb_address *address, bool by_lid)
{
	if (by_lid)
		snprintf(side->host, sizeof(side->host), "LID %u", vb_address_port(address));
	else
		vb_address_text(address, side->host);
}

struct vb_ladder *vb_ladder_create(struct vb_tracer *tracer, const char *title,
				   const struct vb_frame *frame)
{
	struct vb_ladder *ladder = vb_alloc(sizeof(*ladder));

	tracer->out_of_memory |= !ladder;
	if (!ladder)
		return NULL;
	ladder->title = title;
	name_host(&ladder->sides[0], &frame->from, frame->kind == VB_FRAME_INFINIBAND);
	name_host(&ladder->sides[1], &frame->to, frame->kind == VB_FRAME_INFINIBAND);
	vb_list_append(&tracer->ladders, &ladder->node);
	return ladder;
}

static bool make_room(struct vb_ladder *ladder, bool whole)
{
	size_t capacity = VB_MAX(2 * ladder->capacity, 8);
	struct vb_arrow *arrows = ladder->arrows;

	if (!whole && ladder->count == FIRST_ARROWS + LAST_ARROWS) {
		ladder->left_out += arrows[FIRST_ARROWS].repeats;
		ladder->count--;
		memmove(arrows + FIRST_ARROWS, arrows + FIRST_ARROWS + 1,
			(LAST_ARROWS - 1) * sizeof(*arrows));
	}
	if (ladder->count < ladder->capacity)
		return true;
	arrows = vb_resize(arrows, capacity * sizeof(*arrows));
	if (!arrows)
		return false;
	ladder->arrows = arrows;
	ladder->capacity = capacity;
	return true;
}

static bool are_alike(const struct vb_arrow *a, const struct vb_arrow *b)
{
	return a->from_right == b->from_right && !strcmp(a->label, b->label);
}

void vb_ladder_add(struct vb_tracer *tracer, struct vb_ladder *ladder, double time, bool from_right,
		   const char *format, ...)
{
	struct vb_arrow arrow = { time, 1, from_right };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(arrow.label, sizeof(arrow.label), format, arguments);
	va_end(arguments);
	if (ladder->count && are_alike(&ladder->arrows[ladder->count - 1], &arrow))
		ladder->arrows[ladder->count - 1].repeats++;
	else if (make_room(ladder, tracer->whole))
		ladder->arrows[ladder->count++] = arrow;
	else
		tracer->out_of_memory = true;
}

static void draw_arrow(FILE *out, const struct vb_arrow *arrow, double start)
{
	struct vb_text label = { 0 };
	char line[WIDTH + 1] = "";

	vb_text_add(&label, arrow->repeats > 1 ? " %s (x%u) " : " %s ", arrow->label,
		    arrow->repeats);
	label.length = VB_MIN(label.length, WIDTH - 4);
	memset(line, '-', WIDTH);
	memcpy(line + (arrow->from_right ? WIDTH - 2 - label.length : 2), label.chars,
	       label.length);
	line[arrow->from_right ? 0 : WIDTH - 1] = arrow->from_right ? '<' : '>';
	fprintf(out, "%*.3f |%s|\n", MARGIN - 1, (arrow->time - start) * 1000, line);
}

static void describe_side(struct vb_text *text, const struct vb_ladder_side *side)
{
	vb_text_add(text, "%s", side->host);
	if (side->port)
		vb_text_add(text, " port %u", side->port);
	if (side->qpn)
		vb_text_add(text, " QP %#x", side->qpn);
}

static void draw(FILE *out, const struct vb_ladder *ladder, int number, double start)
{
	struct vb_text left = { 0 }, right = { 0 }, gap = { 0 };

	describe_side(&left, &ladder->sides[0]);
	describe_side(&right, &ladder->sides[1]);
	vb_text_add(&gap, "  ... %zu more, which --all shows ...", ladder->left_out);
	fprintf(out, "%s%d: %s\n%*s %s %*s\n", number > 1 ? "\n" : "", number, ladder->title,
		MARGIN - 1, "ms", left.chars, VB_MAX(WIDTH + 1 - (int)left.length, 0), right.chars);
	for (size_t i = 0; i < ladder->count; i++) {
		if (i == FIRST_ARROWS && ladder->left_out)
			fprintf(out, "%*s:%-*s:\n", MARGIN, "", WIDTH, gap.chars);
		draw_arrow(out, &ladder->arrows[i], start);
	}
}

static void tracer_free(struct vb_tracer *tracer)
{
	vb_hash_free_all(&tracer->entries, offsetof(struct vb_ladder_entry, node));
	vb_list_for_each_safe(ladder, &tracer->ladders, struct vb_ladder, node) {
		vb_free(ladder->sides[0].stream);
		vb_free(ladder->sides[1].stream);
		vb_free(ladder->arrows);
		vb_free(ladder);
	}
	vb_free(tracer);
}

/* Returns how the file ended. */
static int sort_frames(struct vb_tracer *tracer, const struct vb_capture_reader *opened)
{
	struct vb_capture_reader reader = *opened;
	struct vb_frame frame;
	int result;

	while (vb_capture_next(&reader, &frame) > 0)
		if (frame.kind == VB_FRAME_ROCE || frame.kind == VB_FRAME_INFINIBAND)
			vb_trace_pair_qps(tracer, &frame);
	reader = *opened;
	while ((result = vb_capture_next(&reader, &frame)) > 0) {
		if (frame.kind == VB_FRAME_TCP)
			vb_trace_segment(tracer, &frame);
		else if (frame.kind != VB_FRAME_OTHER)
			vb_trace_packet(tracer, &frame);
	}
	return result;
}

int vb_trace(FILE *out, const uint8_t *file, size_t size, bool whole, bool *cut_short)
{
	struct vb_capture_reader reader;
	struct vb_tracer *tracer;
	double start = 0;
	int count = 0;

	if (!vb_capture_open(&reader, file, size))
		return -EPROTO;
	tracer = vb_alloc(sizeof(*tracer));
	if (!tracer)
		return -ENOMEM;
	tracer->whole = whole;
	vb_list_init(&tracer->ladders);
	*cut_short = sort_frames(tracer, &reader) < 0;
	vb_list_for_each(ladder, &tracer->ladders, struct vb_ladder, node) {
		if (!ladder->count)
			continue;
		start = count ? start : ladder->arrows[0].time;
		draw(out, ladder, ++count, start);
	}
	count = tracer->out_of_memory ? -ENOMEM : count;
	tracer_free(tracer);
	return count;
}
