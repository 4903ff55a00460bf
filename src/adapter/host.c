#include "adapter/host.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/lines.h"
#include "base/sys.h"

#define MAX_COLUMNS 12

struct row {
	const char *column[MAX_COLUMNS]; /* "" where the line has ended */
};

static void split(char *line, struct row *row)
{
	char *rest = NULL;

	for (int i = 0; i < MAX_COLUMNS; i++) {
		const char *word = strtok_r(i ? NULL : line, " \t\n", &rest);

		row->column[i] = word ? word : "";
	}
}

struct search {
	bool (*visit)(const struct row *row, void *result);
	void *result;
};

static bool visit_line(char *line, void *argument)
{
	const struct search *search = argument;
	struct row row;

	split(line, &row);
	return search->visit(&row, search->result);
}

/* Shows `visit` each row until it returns true. */
static bool find_row(const char *path, bool (*visit)(const struct row *row, void *result),
		     void *result)
{
	return vb_find_line(path, visit_line, &(struct search){ visit, result });
}

static bool take_name(const char *interface, char *name)
{
	/* Routes that only refuse show these. */
	if (strcmp(interface, "lo") == 0 || strcmp(interface, "*") == 0)
		return false;
	(void)snprintf(name, IF_NAMESIZE, "%s", interface);
	return true;
}

static bool is_default_ipv4(const struct row *row, void *name)
{
	enum {
		INTERFACE = 0,
		MASK = 7
	};

	return strcmp(row->column[MASK], "00000000") == 0 &&
	       take_name(row->column[INTERFACE], name);
}

static bool is_default_ipv6(const struct row *row, void *name)
{
	enum {
		PREFIX_LENGTH = 1,
		INTERFACE = 9
	};

	return strcmp(row->column[PREFIX_LENGTH], "00") == 0 &&
	       take_name(row->column[INTERFACE], name);
}

bool vb_default_route_interface(char name[IF_NAMESIZE])
{
	return find_row("/proc/net/route", is_default_ipv4, name) ||
	       find_row("/proc/net/ipv6_route", is_default_ipv6, name);
}

struct binding {
	uint16_t port;
	unsigned long uid;
};

static bool is_bound_to(const struct row *row, void *result)
{
	enum {
		LOCAL_ADDRESS = 1,
		UID = 7
	};
	const char *port = strchr(row->column[LOCAL_ADDRESS], ':');
	struct binding *binding = result;

	binding->uid = strtoul(row->column[UID], NULL, 10);
	return port && strtoul(port + 1, NULL, 16) == binding->port;
}

const char *vb_udp_port_holder(uint16_t port, char *text, size_t size)
{
	struct binding binding = { .port = port };

	if (!find_row("/proc/net/udp", is_bound_to, &binding) &&
	    !find_row("/proc/net/udp6", is_bound_to, &binding))
		return "something that /proc does not show";
	if (binding.uid == 0 && vb_sys(SYS_faccessat, AT_FDCWD, "/sys/module/rdma_rxe", 0) == 0)
		return "the kernel's rdma_rxe module";
	(void)snprintf(text, size, "a process of user %lu, perhaps another fabric's hub",
		       binding.uid);
	return text;
}
