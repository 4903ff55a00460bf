/* One rule: an action, and then selectors written as key=value. */
#include "lab/faults/rule.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/quantity.h"
#include "wire/smp.h"

enum key {
	CALL,
	OP,
	COMPLETION,
	PACKET,
	ERRNO,
	STATUS,
	BY,
	FOR,
	AFTER,
	NTH,
	EVERY,
	COUNT,
	RATE,
	QP,
	NTH_QP,
	PEER,
	DEVICE,
	PORT,
	HOST,
	FROM,
	ENV,
	PROGRAM,
	PROCESS,
	KEY_COUNT,
};

#define K(key) (1U << (key))
#define OF_PROCESS (K(AFTER) | K(DEVICE) | K(HOST) | K(ENV) | K(PROGRAM) | K(PROCESS))
#define OF_QP (K(PORT) | K(QP) | K(NTH_QP) | K(PEER))
#define OF_ANY (OF_PROCESS | OF_QP | K(NTH) | K(EVERY) | K(COUNT) | K(RATE))
#define STATUS_PREFIX "IBV_WC_"

static const struct action {
	const char *name;
	unsigned int needs, allows;
} actions[VB_ACTION_COUNT] = {
	[VB_ACTION_FAIL] = { "fail", K(CALL), OF_ANY | K(FOR) | K(ERRNO) },
	[VB_ACTION_ERROR] = { "error", K(OP), OF_ANY | K(FOR) | K(STATUS) },
	[VB_ACTION_HOLD] = { "hold", K(COMPLETION) | K(FOR), OF_ANY },
	[VB_ACTION_DROP] = { "drop", K(PACKET), OF_ANY | K(FOR) },
	[VB_ACTION_DELAY] = { "delay", K(PACKET) | K(BY), OF_ANY | K(FOR) },
	[VB_ACTION_DUPLICATE] = { "duplicate", K(PACKET), OF_ANY | K(FOR) },
	[VB_ACTION_REORDER] = { "reorder", K(PACKET), OF_ANY | K(FOR) | K(BY) },
	[VB_ACTION_CORRUPT] = { "corrupt", K(PACKET), OF_ANY | K(FOR) },
	[VB_ACTION_DISCONNECT] = { "disconnect", 0, OF_ANY },
	[VB_ACTION_QP_FATAL] = { "qp-fatal", 0, OF_ANY },
	[VB_ACTION_CQ_OVERRUN] = { "cq-overrun", 0, OF_ANY },
	[VB_ACTION_PORT_DOWN] = { "port-down", 0, OF_PROCESS | K(PORT) | K(FOR) },
	[VB_ACTION_DEVICE_REMOVAL] = { "device-removal", 0, OF_PROCESS | K(FOR) },
	[VB_ACTION_PARTITION] = { "partition", K(HOST) | K(FROM), K(AFTER) | K(FOR) },
	[VB_ACTION_HOST_DOWN] = { "host-down", K(HOST), K(AFTER) },
};

struct selector {
	const char *name;
	bool (*parse)(const struct selector *selector, struct vb_rule *rule, char *value);
	size_t field;
	const struct vb_word *words;
	const char *takes; /* for one with no words */
};

static uint64_t *field(const struct selector *selector, struct vb_rule *rule)
{
	return (uint64_t *)(void *)((char *)rule + selector->field);
}

static bool parse_set(const struct selector *selector, struct vb_rule *rule, char *value)
{
	for (char *name; (name = strsep(&value, ","));) {
		const struct vb_word *word = vb_word_find(selector->words, name);

		if (!word)
			return false;
		rule->events |= word->value;
	}
	return true;
}

static bool parse_outcome(const struct selector *selector, struct vb_rule *rule, char *value)
{
	bool prefixed = !strncasecmp_l(value, STATUS_PREFIX, strlen(STATUS_PREFIX), vb_c_locale());
	const struct vb_word *word =
		vb_word_find(selector->words, value + (prefixed ? strlen(STATUS_PREFIX) : 0));

	rule->outcome = word ? word->value : 0;
	return word;
}

static bool parse_time(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return vb_parse_duration(value, 0, field(selector, rule)) && *field(selector, rule);
}

static bool parse_start(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return !strcmp(value, "0") || vb_parse_duration(value, 0, &rule->after);
}

static bool parse_positive(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return vb_parse_number(value, field(selector, rule)) && *field(selector, rule);
}

/* Without the sign, 0.02 could mean either 2% or 0.02%. */
static bool parse_rate(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return strchr(value, '%') && vb_parse_percent(value, &rule->rate) && rule->rate > 0;
}

static bool parse_peer(const struct selector *selector, struct vb_rule *rule, char *value)
{
	union vb_address address = { .v4.sin_family = AF_INET };

	if (vb_parse_number(value, &rule->peer_lid))
		return rule->peer_lid && rule->peer_lid < VB_LID_MULTICAST;
	rule->peer_lid = 0;
	rule->has_peer_gid = true;
	if (inet_pton(AF_INET, value, &address.v4.sin_addr) != 1)
		return inet_pton(AF_INET6, value, rule->peer_gid) == 1;
	vb_address_to_gid(&address, rule->peer_gid);
	return true;
}

static bool parse_variable(const struct selector *selector, struct vb_rule *rule, char *value)
{
	size_t name_length = strcspn(value, "=:");

	if (!name_length || !value[name_length])
		return false;
	value[name_length] = '=';
	snprintf(rule->variable, sizeof(rule->variable), "%s", value);
	return true;
}

static bool parse_program(const struct selector *selector, struct vb_rule *rule, char *value)
{
	snprintf(rule->program, sizeof(rule->program), "%s", value);
	return *value && !strpbrk(value, "/,");
}

static bool take_one_name(char *to, size_t size, const char *value)
{
	snprintf(to, size, "%s", value);
	return *value && strlen(value) < size && !strchr(value, ',');
}

static bool parse_device(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return take_one_name(rule->device, sizeof(rule->device), value);
}

static bool parse_port(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return vb_parse_number(value, &rule->port) && rule->port && rule->port <= VB_MAX_PORTS;
}

static bool parse_host(const struct selector *selector, struct vb_rule *rule, char *value)
{
	return take_one_name((char *)rule + selector->field, VB_HOST_NAME_SIZE, value);
}

#define AT(member) offsetof(struct vb_rule, member)
#define A_TIME "a time with its unit, such as 500us, 50ms or 2s"
#define A_HOST "one host's name, such as host2"
#define A_COUNT "a whole number from 1 up"

static const struct selector selectors[KEY_COUNT] = {
	[CALL] = { "call", parse_set, .words = vb_call_words },
	[OP] = { "op", parse_set, .words = vb_operation_words },
	[COMPLETION] = { "completion", parse_set, .words = vb_completion_words },
	[PACKET] = { "packet", parse_set, .words = vb_packet_words },
	[ERRNO] = { "errno", parse_outcome, .words = vb_errno_words },
	[STATUS] = { "status", parse_outcome, .words = vb_status_words },
	[BY] = { "by", parse_time, AT(by), .takes = A_TIME },
	[FOR] = { "for", parse_time, AT(lasting), .takes = A_TIME },
	[AFTER] = { "after", parse_start, .takes = A_TIME },
	[NTH] = { "nth", parse_positive, AT(nth), .takes = A_COUNT },
	[EVERY] = { "every", parse_positive, AT(every), .takes = A_COUNT },
	[COUNT] = { "count", parse_positive, AT(count), .takes = A_COUNT },
	[RATE] = { "rate", parse_rate, .takes = "a percentage with its sign, such as 2% or 0.5%" },
	[QP] = { "qp", parse_positive, AT(qpn), .takes = "a QP number, such as 17 or 0x4001" },
	[NTH_QP] = { "nth-qp", parse_positive, AT(nth_qp), .takes = A_COUNT },
	[PEER] = { "peer", parse_peer, .takes = "an IP address, a GID or a LID" },
	[DEVICE] = { "device", parse_device, .takes = "one device's name, such as vb_roce1" },
	[PORT] = { "port", parse_port, .takes = "the number of a device's port, such as 2" },
	[HOST] = { "host", parse_host, AT(host), .takes = A_HOST },
	[FROM] = { "from", parse_host, AT(other_host), .takes = A_HOST },
	[ENV] = { "env", parse_variable, .takes = "NAME=VALUE, as in env=PMI_RANK=1" },
	[PROGRAM] = { "program", parse_program, .takes = "one program's name, without its folder" },
	[PROCESS] = { "process", parse_positive, AT(process), .takes = A_COUNT },
};

VB_PRINTF(2, 3) static bool complain(struct vb_text *complaint, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vb_text_add_list(complaint, format, arguments);
	va_end(arguments);
	return false;
}

/* Lists the words whose value has a bit of `wanted`. */
static bool list_words(struct vb_text *complaint, const struct vb_word *words, uint64_t wanted)
{
	for (const char *separator = ""; words->name; words++) {
		if (!(words->value & wanted))
			continue;
		vb_text_add(complaint, "%s%s", separator, words->name);
		separator = ", ";
	}
	return false;
}

static bool list_values(struct vb_text *complaint, const struct selector *selector)
{
	if (!selector->words)
		return complain(complaint, "it takes %s", selector->takes);
	vb_text_add(complaint, "the choices are ");
	return list_words(complaint, selector->words, UINT64_MAX);
}

static bool parse_action(struct vb_rule *rule, const char *word, struct vb_text *complaint)
{
	for (rule->action = 0; rule->action < VB_ACTION_COUNT; rule->action++)
		if (vb_word_is(actions[rule->action].name, word))
			return true;
	vb_text_add(complaint, "'%s' is not an action: the actions are", word);
	for (size_t i = 0; i < VB_ACTION_COUNT; i++)
		vb_text_add(complaint, "%s %s", i ? "," : "", actions[i].name);
	return false;
}

static bool unknown_selector(const struct action *action, const char *word,
			     struct vb_text *complaint)
{
	const char *separator = "";

	vb_text_add(complaint, "'%s' is not a selector of %s: its selectors are", word,
		    action->name);
	for (size_t key = 0; key < KEY_COUNT; key++) {
		if (!((action->needs | action->allows) & K(key)))
			continue;
		vb_text_add(complaint, "%s %s=", separator, selectors[key].name);
		separator = ",";
	}
	return false;
}

static bool parse_selector(struct vb_rule *rule, char *word, unsigned int *given,
			   struct vb_text *complaint)
{
	const struct action *action = &actions[rule->action];
	const char *name = strsep(&word, "=");
	char scratch[VB_RULE_LEN];
	size_t key = 0;

	while (key < KEY_COUNT && !vb_word_is(selectors[key].name, name))
		key++;
	if (!((action->needs | action->allows) & K(key)))
		return unknown_selector(action, name, complaint);
	if (*given & K(key))
		return complain(complaint, "'%s' is given twice", name);
	*given |= K(key);
	snprintf(scratch, sizeof(scratch), "%s", word ? word : "");
	if (selectors[key].parse(&selectors[key], rule, scratch))
		return true;
	if (word && *word)
		vb_text_add(complaint, "%s cannot be '%s': ", name, word);
	else
		vb_text_add(complaint, "'%s' needs a value, as in %s=...: ", name, name);
	return list_values(complaint, &selectors[key]);
}

/* Bytes in a stream cannot be lost or swapped, and its acknowledgements are the kernel's. */
static bool suits_a_stream(const struct vb_rule *rule, struct vb_text *complaint)
{
	const char *name = actions[rule->action].name;
	uint64_t possible = VB_DATA_PACKETS;

	if (!(VB_BIT(rule->action) & VB_PACKET_ACTIONS))
		return true;
	if (rule->action != VB_ACTION_DELAY && rule->action != VB_ACTION_CORRUPT)
		return complain(complaint,
				"'%s' makes no sense on iWARP, whose TCP stream keeps every byte "
				"in order: its packet actions are delay and corrupt",
				name);
	if (rule->action == VB_ACTION_DELAY)
		possible |= VB_BIT(VB_PACKET_REQ) | VB_BIT(VB_PACKET_REP) | VB_BIT(VB_PACKET_DREQ) |
			    VB_BIT(VB_PACKET_DREP);
	if (rule->events & possible)
		return true;
	vb_text_add(complaint, "iWARP cannot %s the packet '%s': the choices are ", name,
		    vb_word_name(vb_packet_words, rule->events & -rule->events));
	return list_words(complaint, vb_packet_words, possible);
}

static bool is_complete(const struct vb_rule *rule, unsigned int given, struct vb_text *complaint)
{
	const struct action *action = &actions[rule->action];
	unsigned int missing = action->needs & ~given;

	if (!missing)
		return true;

	const struct selector *selector = &selectors[__builtin_ctz(missing)];

	vb_text_add(complaint, "'%s' needs %s=: ", action->name, selector->name);
	return list_values(complaint, selector);
}

static bool is_possible(const struct vb_rule *rule, unsigned int given, struct vb_text *complaint)
{
	if (given & K(OP) && rule->events & VB_BIT(VB_WORK_RECV) && rule->outcome &&
	    rule->outcome != IBV_WC_LOC_LEN_ERR && rule->outcome != IBV_WC_LOC_PROT_ERR)
		return complain(complaint,
				"a receive cannot fail with '%s': the choices are LOC_LEN_ERR, "
				"LOC_PROT_ERR",
				vb_word_name(vb_status_words, rule->outcome));
	if (given & K(FROM) && vb_word_is(rule->host, rule->other_host))
		return complain(complaint, "a partition is between two hosts, and both are %s",
				rule->host);
	if (given & K(PACKET) && given & (K(QP) | K(NTH_QP)) &&
	    rule->events < VB_BIT(VB_PACKET_SEND))
		return complain(complaint,
				"'%s' cannot select connection messages, which belong to no QP: "
				"use nth= or peer=",
				given & K(QP) ? "qp" : "nth-qp");
	return true;
}

/* Leaves one space between words, and none round = or a comma, or before a % sign. */
static bool tidy(char text[VB_RULE_LEN], const char *line)
{
	size_t length = 0;
	bool gap = false;

	for (; *line && length + 2 < VB_RULE_LEN; line++) {
		if (*line == ' ' || *line == '\t') {
			gap = length && !strchr("=,", text[length - 1]);
			continue;
		}
		if (gap && !strchr("=,%", *line))
			text[length++] = ' ';
		text[length++] = *line;
		gap = false;
	}
	text[length] = '\0';
	return !*line;
}

static bool find_device(const struct vb_rule *rule, enum vb_device_kind *kind)
{
	struct vb_device_configs configs;

	vb_setting_devices(&configs);
	for (unsigned int i = 0; i < configs.count; i++) {
		*kind = configs.at[i].kind;
		if (vb_word_is(configs.at[i].name, rule->device))
			return true;
	}
	return false;
}

bool vb_rule_parse(struct vb_rule *rule, const char *line, bool stream, struct vb_text *complaint)
{
	char words[VB_RULE_LEN], *rest = words;
	unsigned int given = 0;
	enum vb_device_kind kind;

	memset(rule, 0, sizeof(*rule));
	if (!tidy(rule->text, line))
		return complain(complaint, "a rule may have at most %d characters",
				VB_RULE_LEN - 2);
	/* Taken as they are, these could never come to mean quoting. */
	if (strpbrk(rule->text, "\"'\\") || strstr(rule->text, "\u201c") ||
	    strstr(rule->text, "\u201d"))
		return complain(complaint, "a rule has no quotes or backslashes; leave them out");
	memcpy(words, rule->text, sizeof(words));
	if (!parse_action(rule, strsep(&rest, " "), complaint))
		return false;
	while (rest)
		if (!parse_selector(rule, strsep(&rest, " "), &given, complaint))
			return false;
	rule->is_keepers = rule->action >= VB_ACTION_PARTITION;
	if (rule->nth && !(given & (K(COUNT) | K(EVERY) | K(RATE))))
		rule->count = 1;
	if (given & K(DEVICE) && find_device(rule, &kind))
		stream = kind == VB_DEVICE_IWARP;
	return is_complete(rule, given, complaint) && is_possible(rule, given, complaint) &&
	       (!stream || suits_a_stream(rule, complaint));
}
