/* The first pass over a topology: its lines. */
#include "base/alloc.h"
#include "subnet/topology_parser.h"
#include "subnet/topology_text.h"
#include "wire/plain_text.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAX_PORT_NUMBER 254
#define FIRST_INVENTED_GUID ((uint64_t)VB_TOPOLOGY_VENDOR_ID << 40 | 0x100)
#define INVENTED_GUID_STEP 0x100 /* leaves room for the ports' */

#define HEADING "# Topology file:"

/* What the diagnostics' libraries, --show, and verbatim itself print beside a dump. */
static const char *const log_lines[] = { "*.c:[0-9]*;*", "ibwarn: *", "ibdebug: *", "DR path *",
					 "verbatim: *" };

/* The lines of the form "name=value" that come before a node. */
enum setting {
	VENDOR_ID,
	DEVICE_ID,
	SYSTEM_GUID,
	ADAPTER_GUID, /* these three in the order of enum vb_node_type */
	SWITCH_GUID,
	ROUTER_GUID,
	WIDTH,
	SPEED,
	EXTENDED_SPEED,
	SETTING_COUNT
};

static const struct {
	const char *name;
	enum setting setting;
	int base;
	uint64_t largest;
} setting_names[] = {
	{ "vendid", VENDOR_ID, 16, 0xffffff },
	{ "devid", DEVICE_ID, 16, 0xffff },
	{ "sysimgguid", SYSTEM_GUID, 16, UINT64_MAX },
	{ "caguid", ADAPTER_GUID, 16, UINT64_MAX },
	{ "hcaguid", ADAPTER_GUID, 16, UINT64_MAX },
	{ "hcaguids", ADAPTER_GUID, 16, UINT64_MAX },
	{ "switchguid", SWITCH_GUID, 16, UINT64_MAX },
	{ "switchguids", SWITCH_GUID, 16, UINT64_MAX },
	{ "rtguid", ROUTER_GUID, 16, UINT64_MAX },
	{ "width", WIDTH, 10, 31 },
	{ "speed", SPEED, 10, 7 },
	{ "extspeed", EXTENDED_SPEED, 10, 15 },
};

struct name {
	const char *text;
	uint16_t code;
};

static const struct name node_types[] = {
	{ "Switch", VB_NODE_SWITCH },
	{ "Ca", VB_NODE_ADAPTER },
	{ "Hca", VB_NODE_ADAPTER },
	{ "Rt", VB_NODE_ROUTER },
	{ 0 },
};

static const struct name speeds[] = {
	{ "SDR", VB_SPEED_SDR }, { "DDR", VB_SPEED_DDR },
	{ "QDR", VB_SPEED_QDR }, { "FDR10", VB_SPEED_FDR10 },
	{ "FDR", VB_SPEED_FDR }, { "EDR", VB_SPEED_EDR },
	{ "HDR", VB_SPEED_HDR }, { "NDR", VB_SPEED_NDR },
	{ "XDR", VB_SPEED_XDR }, { 0 },
};

/* Widest first. */
static const struct {
	uint8_t lanes;
	uint8_t code;
} widths[] = {
	{ 12, VB_WIDTH_12X }, { 8, VB_WIDTH_8X }, { 4, VB_WIDTH_4X },
	{ 2, VB_WIDTH_2X },   { 1, VB_WIDTH_1X }, { 0, 0 },
};

struct parser {
	struct vb_topology *topology;
	struct vb_topology_error *error;
	struct vb_cable_end *ends;
	size_t end_count;
	size_t port_total;
	char *at;
	uint32_t line;
	uint64_t settings[SETTING_COUNT];
	uint64_t port0_guid;
	bool guid_just_set;
};

#define FAIL(parser, ...) vb_topology_fail((parser)->error, (parser)->line, __VA_ARGS__)

static int expected(struct parser *parser, const char *what)
{
	char found[32];
	size_t len = 0;

	if (vb_scan_at_end(&parser->at))
		return FAIL(parser, "expected %s, but the line ends", what);
	for (const char *c = parser->at; *c && len < sizeof(found) - 1; c++)
		found[len++] = (char)(*c >= ' ' && *c <= '~' ? *c : '?');
	found[len] = '\0';
	return FAIL(parser, "expected %s, but found '%s'", what, found);
}

static uint16_t scan_name(char **at, const struct name *names)
{
	while (names->text && !vb_scan_word(at, names->text))
		names++;
	return names->code;
}

/* Reads "(2c903000a0001)" if it is there. */
static int parse_port_guid(struct parser *parser, uint64_t *guid)
{
	if (!vb_scan_char(&parser->at, '('))
		return 0;
	if (!vb_scan_number(&parser->at, 16, guid) || !vb_scan_char(&parser->at, ')'))
		return expected(parser, "a port GUID, as in (2c903000a0001)");
	return 0;
}

static int parse_setting(struct parser *parser, size_t row)
{
	enum setting setting = setting_names[row].setting;
	uint64_t value;

	if (!vb_scan_char(&parser->at, '='))
		return expected(parser, "'='");
	if (!vb_scan_number(&parser->at, setting_names[row].base, &value))
		return expected(parser, "a number of at most 64 bits");
	if (value > setting_names[row].largest)
		return FAIL(parser, "%s can be at most 0x%" PRIx64, setting_names[row].name,
			    setting_names[row].largest);
	parser->settings[setting] = value;
	if (setting >= ADAPTER_GUID && setting <= ROUTER_GUID)
		parser->guid_just_set = true;

	int err = parse_port_guid(parser, &parser->port0_guid);

	if (!err && !vb_scan_at_end(&parser->at))
		return expected(parser, "nothing after the number");
	return err;
}

/* Reads "lid 5 lmc 0" if it is there. It is part of a comment, so nothing in it is an error. */
static void scan_lid(char **at, struct vb_topology_port *port)
{
	uint64_t value;

	if (vb_scan_word(at, "lid") && vb_scan_number(at, 10, &value) && value < VB_LID_MULTICAST)
		port->lid = (uint16_t)value;
	if (vb_scan_word(at, "lmc") && vb_scan_number(at, 10, &value) && value <= 7)
		port->lmc = (uint8_t)value;
}

/* ibnetdiscover makes identifiers like "H-0002c903000a0000". */
static uint64_t guid_in_id(char *id)
{
	uint64_t guid;

	if (strlen(id) != sizeof("H-0002c903000a0000") - 1 || id[1] != '-')
		return 0;
	id += 2;
	return vb_scan_number(&id, 16, &guid) && !*id ? guid : 0;
}

/* As in ibsim, a GUID line also numbers the later nodes of its type. */
static void assign_guids(struct parser *parser, struct vb_topology_node *node)
{
	uint64_t *next = &parser->settings[ADAPTER_GUID + node->type - VB_NODE_ADAPTER];
	bool is_switch = node->type == VB_NODE_SWITCH;

	node->guid = parser->guid_just_set && *next ? *next : guid_in_id(node->id);
	if (!node->guid)
		node->guid = *next;
	if (node->guid)
		*next = node->guid + 1 + (is_switch ? 0 : node->port_count);
	else
		node->guid = FIRST_INVENTED_GUID + (uint64_t)node->index * INVENTED_GUID_STEP;
	node->system_guid =
		parser->settings[SYSTEM_GUID] ? parser->settings[SYSTEM_GUID] : node->guid;
	if (is_switch)
		node->ports[0].guid = parser->port0_guid ? parser->port0_guid : node->guid;
	parser->settings[SYSTEM_GUID] = 0;
	parser->port0_guid = 0;
	parser->guid_just_set = false;
}

/* Reads: # "description" enhanced port 0 lid 1 lmc 0 */
static void scan_node_comment(char **at, struct vb_topology_node *node)
{
	const char *description = vb_scan_char(at, '#') ? vb_scan_quoted(at, true) : NULL;

	(void)snprintf(node->description, sizeof(node->description), "%s",
		       description ? description : node->id);
	node->enhanced_port0 = vb_scan_word(at, "enhanced");
	if ((node->enhanced_port0 || vb_scan_word(at, "base")) && vb_scan_word(at, "port") &&
	    vb_scan_word(at, "0"))
		scan_lid(at, &node->ports[0]);
}

static struct vb_topology_node *add_node(struct parser *parser, uint8_t type, uint8_t port_count)
{
	struct vb_topology *topology = parser->topology;
	struct vb_topology_node *node =
		vb_alloc(sizeof(*node) + (port_count + 1U) * sizeof(node->ports[0]));

	if (!node)
		return NULL;
	node->type = type;
	node->port_count = port_count;
	node->line = parser->line;
	node->vendor_id = (uint32_t)parser->settings[VENDOR_ID];
	node->device_id = (uint16_t)parser->settings[DEVICE_ID];
	for (unsigned i = 0; i <= port_count; i++)
		node->ports[i] = (struct vb_topology_port){ .node = node, .number = (uint8_t)i };
	node->index = topology->node_count++;
	topology->nodes[node->index] = node;
	return node;
}

static int parse_node(struct parser *parser, uint8_t type)
{
	uint64_t port_count;

	if (!vb_scan_number(&parser->at, 10, &port_count))
		return expected(parser, "the node's number of ports");
	if (port_count < 1 || port_count > MAX_PORT_NUMBER)
		return FAIL(parser, "a node has 1 to %d ports, not %" PRIu64, MAX_PORT_NUMBER,
			    port_count);
	parser->port_total += port_count;
	if (parser->port_total > VB_TOPOLOGY_MAX_PORTS)
		return FAIL(parser, "the fabric has more than %u ports", VB_TOPOLOGY_MAX_PORTS);
	if (parser->topology->node_count == VB_LID_MULTICAST - 1)
		return FAIL(parser, "the fabric has more nodes than a subnet has LIDs");

	const char *id = vb_scan_quoted(&parser->at, false);

	if (!id)
		return expected(parser, "the node's name in double quotes");
	if (!*id || strlen(id) > VB_TOPOLOGY_NAME_LEN)
		return FAIL(parser, "a node's name has 1 to %d bytes", VB_TOPOLOGY_NAME_LEN);
	if (!vb_scan_at_end(&parser->at))
		return expected(parser, "only a # comment after the node's name");

	struct vb_topology_node *node = add_node(parser, type, (uint8_t)port_count);

	if (!node)
		return vb_topology_out_of_memory(parser->error);
	memcpy(node->id, id, strlen(id) + 1);
	assign_guids(parser, node);
	scan_node_comment(&parser->at, node);
	return 0;
}

/* Reads "[3]", then the "[ext 7]" of grouped output and a GUID if they are there. */
static int parse_port_number(struct parser *parser, uint64_t *number, uint64_t *guid)
{
	uint64_t on_chassis;
	char **at = &parser->at;

	if (!vb_scan_char(at, '[') || !vb_scan_number(at, 10, number) || !vb_scan_char(at, ']'))
		return expected(parser, "a port number, as in [1]");
	if (vb_scan_char(at, '[') &&
	    (!vb_scan_word(at, "ext") || !vb_scan_number(at, 10, &on_chassis) ||
	     !vb_scan_char(at, ']')))
		return expected(parser, "a chassis port, as in [ext 1]");
	return parse_port_guid(parser, guid);
}

static uint8_t highest_bit(uint64_t bits)
{
	return bits ? (uint8_t)(1U << (63 - __builtin_clzll(bits))) : 0;
}

/* ibsim gives a link's width and speeds as PortInfo's masks: w=2 s=4 e=2. */
static int parse_link_options(struct parser *parser, struct vb_topology_port *port)
{
	uint64_t width = parser->settings[WIDTH];
	uint64_t speed = parser->settings[SPEED];
	uint64_t extended = parser->settings[EXTENDED_SPEED];
	size_t row = 0;

	while (!vb_scan_at_end(&parser->at)) {
		char *option = parser->at;
		uint64_t *mask = vb_scan_word(&option, "w")   ? &width
				 : vb_scan_word(&option, "s") ? &speed
				 : vb_scan_word(&option, "e") ? &extended
							      : NULL;

		if (!mask || !vb_scan_char(&option, '=') || !vb_scan_number(&option, 10, mask))
			return expected(parser, "w=, s=, e= or a # comment");
		parser->at = option;
	}
	if (width > 31 || speed > 7 || extended > 15)
		return FAIL(parser, "w, s and e are bit masks of at most 31, 7 and 15");
	while (widths[row].code && !(widths[row].code & width))
		row++;
	port->width = widths[row].code;
	port->speed = highest_bit(extended << 4 | speed);
	return 0;
}

/* Reads "4xEDR", "4x" or ibnetdiscover's "4x???" if that comes next, but not "2x faster". */
static void scan_rate(char *at, struct vb_topology_port *port)
{
	uint64_t lanes;

	if (!vb_scan_number(&at, 10, &lanes) || (*at != 'x' && *at != 'X'))
		return;
	at++;
	uint16_t speed = scan_name(&at, speeds);

	if (speed)
		port->speed = speed;
	else if (!vb_scan_at_end(&at) && *at != '?' && !vb_scan_word(&at, "undefined"))
		return;
	for (size_t row = 0; widths[row].code; row++)
		if (widths[row].lanes == lanes)
			port->width = widths[row].code;
}

/* Reads: # lid 5 lmc 0 "the peer" lid 1 4xEDR */
static void scan_port_comment(char **at, struct vb_topology_port *port)
{
	if (!vb_scan_char(at, '#'))
		return;
	if (vb_topology_is_end_port(port))
		scan_lid(at, port);
	vb_scan_quoted(at, true);
	for (; !vb_scan_at_end(at); vb_scan_skip_word(at))
		scan_rate(*at, port);
}

static int parse_port(struct parser *parser)
{
	struct vb_cable_end end = { .remote_number = 1, .line = parser->line };
	const struct vb_topology *topology = parser->topology;
	uint64_t number = 0;
	uint64_t guid = 0;

	if (!topology->node_count)
		return FAIL(parser, "a port is listed before any Switch, Ca, Hca or Rt line");
	struct vb_topology_node *node = topology->nodes[topology->node_count - 1];
	int err = parse_port_number(parser, &number, &guid);

	if (err)
		return err;
	if (number < 1 || number > node->port_count)
		return FAIL(parser, "\"%s\" has no port %" PRIu64 ": its ports are 1 to %u",
			    node->id, number, node->port_count);
	end.port = &node->ports[number];
	if (end.port->line)
		return FAIL(parser, "port %" PRIu64 " of \"%s\" is already listed on line %u",
			    number, node->id, end.port->line);
	end.port->line = parser->line;
	end.port->guid = node->type == VB_NODE_SWITCH ? 0 : guid;
	end.remote_id = vb_scan_quoted(&parser->at, false);
	if (!end.remote_id)
		return expected(parser, "the other node's name in double quotes");
	if (!vb_scan_at_end(&parser->at) && *parser->at == '[')
		err = parse_port_number(parser, &end.remote_number, &end.remote_guid);
	if (!err)
		err = parse_link_options(parser, end.port);
	if (err)
		return err;
	scan_port_comment(&parser->at, end.port);
	parser->ends[parser->end_count++] = end;
	return 0;
}

/* Reads: # Initiated from node 0002c903000a0000 port 0002c903000a0001 */
static void scan_origin(char **at, struct vb_topology *topology)
{
	uint64_t guid;

	if (vb_scan_char(at, '#') && vb_scan_word(at, "Initiated") && vb_scan_word(at, "from") &&
	    vb_scan_word(at, "node") && vb_scan_number(at, 16, &guid) && vb_scan_word(at, "port") &&
	    vb_scan_number(at, 16, &guid))
		topology->origin_guid = guid;
}

static int parse_line(struct parser *parser)
{
	char **at = &parser->at;

	if (vb_scan_at_end(at)) {
		scan_origin(at, parser->topology);
		return 0;
	}
	if (**at == '[')
		return parse_port(parser);

	uint8_t type = (uint8_t)scan_name(at, node_types);

	if (type)
		return parse_node(parser, type);
	for (size_t row = 0; row < VB_COUNT(setting_names); row++)
		if (vb_scan_word(at, setting_names[row].name))
			return parse_setting(parser, row);
	/* The headings of grouped output. */
	if (vb_scan_word(at, "Chassis") || vb_scan_word(at, "Non-Chassis") ||
	    vb_scan_word(at, "Hostname"))
		return 0;
	for (size_t i = 0; i < VB_COUNT(log_lines); i++)
		if (!fnmatch(log_lines[i], *at, 0))
			return 0;
	return expected(parser, "a node (Switch, Ca, Hca, Rt), a [port] or a # comment");
}

static int parse_lines(struct parser *parser, char *text)
{
	const char *heading = strstr(text, HEADING);
	size_t most = 1; /* each node or port line has two quotes and a port of its own */

	for (const char *c = text; (c = strchr(c, '"')) && most <= 4 * VB_TOPOLOGY_MAX_PORTS; c++)
		most++;
	most = most / 2 + 1;
	parser->ends = vb_alloc_array(most, sizeof(*parser->ends));
	parser->topology->nodes = vb_alloc_array(most, sizeof(struct vb_topology_node *));
	if (!parser->ends || !parser->topology->nodes)
		return vb_topology_out_of_memory(parser->error);
	while ((parser->at = strsep(&text, "\n"))) {
		/* Such as a shell's prompt. A line with a quote could be a mistyped node. */
		bool is_preamble = heading && parser->at < heading && !strchr(parser->at, '"');

		parser->line++;
		int err = parse_line(parser);

		if (err && !is_preamble)
			return err;
	}
	return vb_topology_connect(parser->topology, parser->ends, parser->end_count,
				   parser->error);
}

int vb_topology_parse(struct vb_topology *topology, const void *file, size_t len,
		      struct vb_topology_error *error)
{
	struct parser parser = {
		.topology = topology,
		.error = error,
		.settings[VENDOR_ID] = VB_TOPOLOGY_VENDOR_ID,
	};

	*topology = (struct vb_topology){ 0 };
	if (len > VB_TOPOLOGY_MAX_BYTES)
		return FAIL(&parser, "the file is larger than %u MiB", VB_TOPOLOGY_MAX_BYTES >> 20);
	if (len >= 2 && !memcmp(file, "\x1f\x8b", 2))
		return FAIL(&parser, "the file is compressed; unpack it with gunzip");

	char *text;
	int err = vb_plain_text_decode(&text, file, len);

	if (err)
		return err == -ENOMEM ? vb_topology_out_of_memory(error)
				      : FAIL(&parser, "%s", vb_plain_text_error(err));
	vb_straighten_quotes(text);
	err = parse_lines(&parser, text);
	vb_free(parser.ends);
	vb_free(text);
	if (err)
		vb_topology_free(topology);
	return err;
}
