/* Topology files as tools write them and people save them, and the broken ones. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "subnet/topology.h"

/* In the shape of `ibnetdiscover -g`. */
static const char dump[] =
	"#\n# Topology file: generated on Tue Mar  3 10:00:00 2026\n#\n"
	"\nChassis 1 (guid 0x8f10400400e30)\n"
	"Hostname: director\n"
	"\n# Spine Nodes\n"
	"vendid=0x2c9\ndevid=0xcb20\nsysimgguid=0x8f10400400e30\t\t# Chassis 1\n"
	"switchguid=0x8f10400400e2f(8f10400400e2e)\t# ISR9288 Spine 1 Chip 1\n"
	"Switch\t36 \"S-0008f10400400e2f\"\t\t# \"MF0;core:\"A\"/U1\" enhanced port 0 lid 9 lmc 0\n"
	"[3][ext 6]\t\"H-0002c903000a0000\"[2](2c903000a0002) \t\t# \"node7 mlx5_0\" lid 12 2xHDR\n"
	"[4]\t\"H-0002c903000b0000\"[1](2c903000b0000) \t\t# \"node8 4xSDR\" lid 3 4xFDR10 s=4 "
	"w=2\n"
	"\nNon-Chassis Nodes\n"
	"\nvendid=0x2c9\ndevid=0x1017\ncaguid=0x2c903000a0000\n"
	"Ca\t2 \"H-0002c903000a0000\"\t\t# \"node7 mlx5_0\"\n"
	"[2](2c903000a0002) \t\"S-0008f10400400e2f\"[3][ext 6]\t\t# lid 12 lmc 2 \"core\" lid 9 "
	"2xHDR\n"
	"\ncaguid=0x2c903000b0000\n"
	"Ca\t1 \"H-0002c903000b0000\"\t\t# \"node8 4xSDR\"\n"
	"[1](2c903000b0000) \t\"S-0008f10400400e2f\"[4]\t\t# lid 3 lmc 0 \"core\" lid 9 4xFDR10\n";

static struct vb_topology_error error;

static struct vb_topology parse(const void *text, size_t len)
{
	struct vb_topology topology;

	if (vb_topology_parse(&topology, text, len, &error))
		fail_msg("line %u: %s", error.line, error.cause);
	return topology;
}

static uint64_t digest_of(const void *text, size_t len)
{
	struct vb_topology topology = parse(text, len);
	uint64_t digest = vb_topology_digest(&topology);

	vb_topology_free(&topology);
	return digest;
}

static void reads_a_grouped_dump(void **state)
{
	struct vb_topology topology = parse(dump, strlen(dump));
	const struct vb_topology_node *core = topology.nodes[0];
	const struct vb_topology_port *port = &topology.nodes[1]->ports[2];

	assert_int_equal(topology.node_count, 3);
	assert_string_equal(core->description, "MF0;core:\"A\"/U1");
	assert_int_equal(core->guid, 0x8f10400400e2f);
	assert_int_equal(core->ports[0].guid, 0x8f10400400e2e);
	assert_int_equal(core->system_guid, 0x8f10400400e30);
	assert_int_equal(core->device_id, 0xcb20);
	assert_int_equal(core->ports[0].lid, 9);
	assert_true(core->enhanced_port0);
	assert_ptr_equal(core->ports[3].peer, port);
	assert_int_equal(port->guid, 0x2c903000a0002);
	assert_int_equal(port->lid, 12);
	assert_int_equal(port->lmc, 2);
	assert_int_equal(port->width, VB_WIDTH_2X);
	assert_int_equal(port->speed, VB_SPEED_HDR);
	assert_int_equal(core->ports[4].speed, VB_SPEED_FDR10);
	assert_int_equal(port->node->system_guid, port->node->guid);
	vb_topology_free(&topology);
}

static void reads_the_short_form(void **state)
{
	static const char text[] = "hcaguids=0x100\n"
				   "Hca 2 \"a\"\n[1] \"sw\"[5] w=1 s=3\n"
				   "hca 1 \"b\"\n"
				   "Switch 8 \"sw\"\n[6] \"b\"";
	struct vb_topology topology = parse(text, strlen(text));
	const struct vb_topology_node *sw = topology.nodes[2];

	assert_int_equal(sw->ports[5].peer->guid, 0x101);
	assert_int_equal(sw->ports[5].width, VB_WIDTH_1X);
	assert_int_equal(sw->ports[5].speed, VB_SPEED_DDR);
	assert_int_equal(sw->ports[6].peer->guid, 0x104);
	assert_int_equal(sw->ports[6].speed, VB_SPEED_EDR);
	assert_string_equal(sw->description, "sw");
	vb_topology_free(&topology);
}

static void only_a_rate_in_a_comment_sets_the_link(void **state)
{
	static const char text[] =
		"Switch 8 \"sw\"\n[1] \"a\"[1] # 2x faster, in rack 1x12\n"
		"[2] \"a\"[2] # 1x\n[3] \"a\"[3] # 8x???\n[4] \"a\"[4] # 12x QDR\n"
		"Ca 4 \"a\"";
	struct vb_topology topology = parse(text, strlen(text));
	const struct vb_topology_port *ports = topology.nodes[0]->ports;

	assert_int_equal(ports[1].width, VB_WIDTH_4X);
	assert_int_equal(ports[2].width, VB_WIDTH_1X);
	assert_int_equal(ports[3].width, VB_WIDTH_8X);
	assert_int_equal(ports[4].width, VB_WIDTH_12X);
	assert_int_equal(ports[4].speed, VB_SPEED_QDR);
	vb_topology_free(&topology);
}

#define ORIGIN(node, port) "# Initiated from node " node " port " port "\n"
#define MODERN                                                                                     \
	"Switch 8 \"S-0000000000000100\"\n"                                                        \
	"[1] \"H-0000000000000108\"[1](108) # 4xNDR\n"                                             \
	"[2] \"H-0000000000000200\"[1](201) # 4xXDR\n"                                             \
	"[3] \"H-0000000000000300\"[1](301)\n"                                                     \
	"[4] \"H-0000000000000300\"[2](302)\n"                                                     \
	"Ca 1 \"H-0000000000000108\" # \"Mellanox Technologies Aggregation Node\"\n"               \
	"Ca 1 \"H-0000000000000200\"\n"                                                            \
	"Ca 2 \"H-0000000000000300\"\n"

static uint64_t default_guid(const char *text)
{
	struct vb_topology topology = parse(text, strlen(text));
	uint64_t guid = vb_topology_find_host(&topology, "", &error)->guid;

	vb_topology_free(&topology);
	return guid;
}

static void the_default_host_is_the_dumps_origin(void **state)
{
	assert_int_equal(default_guid(ORIGIN("0000000000000300", "0000000000000302") MODERN),
			 0x302);
	assert_int_equal(default_guid(ORIGIN("0000000000000100", "0000000000000100") MODERN),
			 0x201);
	assert_int_equal(default_guid(ORIGIN("<redacted>", "<redacted>") MODERN), 0x201);
	assert_int_equal(default_guid(MODERN), 0x201);
}

static size_t respell(char *out, const char *prefix, char from, const char *to)
{
	char *at = stpcpy(out, prefix);

	for (const char *c = dump; *c; c++)
		at = *c == from ? stpcpy(at, to) : mempcpy(at, c, 1);
	return (size_t)(at - out);
}

static void saving_it_differently_changes_nothing(void **state)
{
	uint64_t digest = digest_of(dump, strlen(dump));
	char text[4 * sizeof(dump)];

	assert_int_equal(digest_of(text, respell(text, "\xef\xbb\xbf", '\n', "\r\n")), digest);
	assert_int_equal(digest_of(text, respell(text, "", '\n', "\r")), digest);
	assert_int_equal(digest_of(text, respell(text, "", '\n', "  \n\n  ")), digest);
	assert_int_equal(digest_of(text, respell(text, "", '\t', " \xc2\xa0")), digest);
	assert_int_equal(digest_of(text, respell(text, "", '"', "\xe2\x80\x9d")), digest);
	assert_int_equal(digest_of(text, respell(text, "", '\n', "\033[0m\n\033[1;32m")), digest);
	assert_int_not_equal(digest_of(text, respell(text, "", '7', "5")), digest);
	for (size_t high = 0; high < 2; high++) {
		memset(text, 0, sizeof(text));
		text[high] = (char)0xfe;
		text[!high] = (char)0xff;
		for (size_t i = 0; dump[i]; i++)
			text[2 + 2 * i + !high] = dump[i];
		assert_int_equal(digest_of(text, 2 * sizeof(dump)), digest);
		assert_int_equal(digest_of(text + 2, 2 * strlen(dump)), digest);
	}
}

static void what_was_printed_beside_a_dump_is_skipped(void **state)
{
	static const char *const lines[] = {
		"\nsrc/query_smp.c:195; umad (DR path slid 0; dlid 0; 0,1,4 Attr 0x11:0) bad "
		"status 110\n",
		"\n/build/rdma-core-44.0/libibnetdisc/ibnetdisc.c:213; Failed to find 0x5 port 1\n",
		"\nibwarn: [2833] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; "
		"0,0)\n",
		"\nDR path slid 0; dlid 0; 0,1 -> new remote Switch {05} portnum 0 lid 1-1 "
		"\"core\"\n",
	};
	static const char prompt[] =
		"[root@node7 ~]# ibnetdiscover\nsudo: unable to resolve host\n";
	uint64_t digest = digest_of(dump, strlen(dump));
	char text[8 * sizeof(dump)];

	for (size_t i = 0; i < VB_COUNT(lines); i++)
		assert_int_equal(digest_of(text, respell(text, lines[i], '\n', lines[i])), digest);
	assert_int_equal(digest_of(text, respell(text, prompt, '\n', "\n")), digest);
}

static void expect_description(const void *text, size_t len, const char *description)
{
	struct vb_topology topology = parse(text, len);

	assert_string_equal(topology.nodes[0]->description, description);
	vb_topology_free(&topology);
}

static void descriptions_keep_their_characters(void **state)
{
	static const char latin[] = "# \xa9 M\xfcller\nCa 1 \"a\" # \"r\xe9seau \xff\"";
	static const uint_least16_t wide[] =
		u"\ufeff# \xd800 \xdc00\nCa 1 \"a\" # \"\u00e9\U0001f5a5\"";

	expect_description(latin, strlen(latin), "r\xe9seau \xff");
	expect_description(wide, sizeof(wide) - 1, "\u00e9\U0001f5a5");
}

static void refuses_with_line_and_cause(void **state)
{
	static const struct {
		const char *text;
		unsigned line;
		const char *cause;
	} cases[] = {
		{ "", 0, "no adapter" },
		{ "Switch 8 \"s\"", 0, "no adapter" },
		{ "\n\nSwich 8 \"s\"", 3, "found 'Swich 8" },
		{ "Swich 8 \"s\"\n# Topology file:", 1, "found 'Swich 8" },
		{ "# Topology file:\nvendor=5", 2, "found 'vendor=5" },
		{ "Ca \"a\"", 1, "number of ports" },
		{ "Ca 255 \"a\"", 1, "1 to 254 ports" },
		{ "Ca 1 \"a", 1, "double quotes" },
		{ "[1] \"a\"[1]", 1, "before any" },
		{ "Ca 1 \"a\"\r\n[2] \"a\"[1]", 2, "\"a\" has no port 2" },
		{ "Ca 1 \"a\"\n[1] \"b\"[1]", 2, "\"b\" is not defined" },
		{ "Ca 1 \"a\"\n[1] \"b\"[9]\nSwitch 8 \"b\"", 2, "\"b\" has no port 9" },
		{ "Ca 1 \"a\"\n[1] \"a\"[1]", 2, "to itself" },
		{ "Ca 1 \"a\"\n[1] \"a\"[", 2, "port number" },
		{ "Ca 1 \"a\"\nCa 1 \"a\"", 2, "already defined on line 1" },
		{ "Ca 1 \"a\"\n[1] \"b\"[1]\n[1] \"b\"[1]", 3, "already listed on line 2" },
		{ "Ca 1 \"a\"\n[1] \"s\"[1]\nCa 1 \"b\"\n[1] \"s\"[1]\nSwitch 2 \"s\"", 4,
		  "already cabled to port 1 of \"a\", on line 2" },
		{ "caguid=0x5\nCa 1 \"a\"\ncaguid=0x5\nCa 1 \"b\"", 4, "node GUID 0x5" },
		{ "Ca 1 \"a\"\n[1](7) \"b\"[1](7)\nCa 1 \"b\"", 3, "port GUID 0x7" },
		{ "Ca 1 \"a\"\n[1] \"b\"[1](7)\nCa 1 \"b\"\n[1](8) \"a\"[1]", 2, "0x8 on line 4" },
		{ "caguid=0x11112222333344445", 1, "64 bits" },
		{ "caguid=0x12zz", 1, "found 'zz'" },
		{ "\x1f\x8b", 0, "compressed" },
	};
	struct vb_topology topology;

	for (size_t i = 0; i < VB_COUNT(cases); i++) {
		assert_int_equal(
			vb_topology_parse(&topology, cases[i].text, strlen(cases[i].text), &error),
			-EINVAL);
		if (error.line != cases[i].line || !strstr(error.cause, cases[i].cause))
			fail_msg("case %zu: line %u: %s", i, error.line, error.cause);
	}
}

/* One adapter, then `count` more nodes. Each of those has `loops` cables to itself. */
static int parse_many(const char *type, unsigned ports, unsigned count, unsigned loops)
{
	struct vb_topology topology;
	char *text = NULL;
	size_t len = 0;
	FILE *file = open_memstream(&text, &len);
	int err;

	fprintf(file, "Ca 1 \"first\"\n");
	for (unsigned i = 0; i < count; i++) {
		fprintf(file, "%s %u \"n%u\"\n", type, ports, i);
		for (unsigned port = 1; port <= loops; port++)
			fprintf(file, "[%u] \"n%u\"[%u]\n", port, i, loops + port);
	}
	fclose(file);
	err = vb_topology_parse(&topology, text, len, &error);
	vb_topology_free(&topology);
	free(text);
	return err;
}

static void sizes_are_bounded(void **state)
{
	static const struct {
		const char *type;
		unsigned ports, most;
		unsigned loops;
		const char *cause;
	} limits[] = {
		{ "Switch", 2, 8192, 0, "more than 8192 switches" },
		{ "Ca", 1, 49150, 0, "more nodes than a subnet has LIDs" },
		{ "Ca", 2, 24575, 1, "more than a subnet's 49151 LIDs" },
		{ "Switch", 24, 5000, 12, "the product may be at most 300 million" },
		{ "Switch", 254, 4128, 0, "more than 1048576 ports" },
	};
	const size_t too_long = (64 << 20) + 1;
	struct vb_topology topology;
	char *text = calloc(1, too_long);

	for (size_t i = 0; i < VB_COUNT(limits); i++) {
		for (unsigned extra = 0; extra < 2; extra++)
			assert_int_equal(parse_many(limits[i].type, limits[i].ports,
						    limits[i].most + extra, limits[i].loops),
					 extra ? -EINVAL : 0);
		assert_non_null(strstr(error.cause, limits[i].cause));
	}
	assert_int_equal(vb_topology_parse(&topology, text, too_long, &error), -EINVAL);
	assert_non_null(strstr(error.cause, "larger than 64 MiB"));
	free(text);
}

static void survives_truncation_and_lack_of_memory(void **state)
{
	struct vb_topology topology;
	int err;

	for (size_t len = 0; len < sizeof(dump); len++) {
		err = vb_topology_parse(&topology, dump, len, &error);
		assert_true(err == -EINVAL || (err == 0 && topology.node_count == 3));
		vb_topology_free(&topology);
	}
	for (long successes = 0;; successes++) {
		vb_alloc_fail_after(successes);
		err = vb_topology_parse(&topology, dump, strlen(dump), &error);
		vb_alloc_fail_after(-1);
		if (!err)
			break;
		assert_int_equal(err, -ENOMEM);
	}
	vb_topology_free(&topology);
}

static void finds_hosts_by_any_name(void **state)
{
	static const char *const names[] = { "",
					     "node7 mlx5_0",
					     "node7",
					     "H-0002c903000a0000",
					     "0x2c903000a0000",
					     "0002:C903:000a:0002" };
	static const char twins[] = "Ca 1 \"a\" # \"x 1\"\nCa 1 \"b\" # \"x 1\"";
	static const char host[] = "Ca 1 \"a\" # \"x 10\"\nCa 1 \"b\" # \"x 2\"";
	struct vb_topology topology = parse(dump, strlen(dump));

	for (size_t i = 0; i < VB_COUNT(names); i++)
		assert_ptr_equal(vb_topology_find_host(&topology, names[i], &error),
				 &topology.nodes[1]->ports[2]);
	assert_null(vb_topology_find_host(&topology, "node", &error));
	assert_non_null(strstr(error.cause, "\"node7 mlx5_0\", \"node8 4xSDR\""));
	assert_null(vb_topology_find_host(&topology, "0x8f10400400e2f", &error));
	assert_non_null(strstr(error.cause, "is a switch"));
	vb_topology_free(&topology);

	topology = parse(twins, strlen(twins));
	assert_null(vb_topology_find_host(&topology, "x", &error));
	assert_non_null(strstr(error.cause, "several"));
	vb_topology_free(&topology);

	topology = parse(host, strlen(host));
	assert_ptr_equal(vb_topology_find_host(&topology, "x", &error)->node, topology.nodes[1]);
	vb_topology_free(&topology);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_a_grouped_dump),
		cmocka_unit_test(reads_the_short_form),
		cmocka_unit_test(only_a_rate_in_a_comment_sets_the_link),
		cmocka_unit_test(saving_it_differently_changes_nothing),
		cmocka_unit_test(descriptions_keep_their_characters),
		cmocka_unit_test(what_was_printed_beside_a_dump_is_skipped),
		cmocka_unit_test(the_default_host_is_the_dumps_origin),
		cmocka_unit_test(refuses_with_line_and_cause),
		cmocka_unit_test(sizes_are_bounded),
		cmocka_unit_test(survives_truncation_and_lack_of_memory),
		cmocka_unit_test(finds_hosts_by_any_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
