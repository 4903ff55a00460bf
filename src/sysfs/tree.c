/* The tree, as the kernel lays it out: each device is a PCI function, on a bus of its own. */
#include "sysfs/tree.h"

#include <fcntl.h>
#include <string.h>

#include "base/bytes.h"
#include "base/lines.h"
#include "base/settings.h"
#include "base/sys.h"
#include "device_file/device_file.h"
#include "endpoint/endpoint.h"

#define INFINIBAND_MAJOR 231
#define MISC_MAJOR 10
#define FIRST_ISSM 64
#define FIRST_UVERBS 192
#define RDMA_CM_MINOR 58
#define PCI_VENDOR 0x7662 /* nobody's */
#define PCI_HEADER_SIZE 64
#define DRIVER "rdma_verbatim"

#define TEXT_OF(number) #number
#define DIGITS_OF(constant) TEXT_OF(constant)

#define BUS VB_PCI_DOMAIN ":%02x"
#define FUNCTION BUS ":00.0"
#define HOME "devices/pci" BUS "/" FUNCTION
#define AT_HOME bus_of(device), bus_of(device)

static unsigned uverbs_number(const struct vb_device *device)
{
	return device->head->first_listing.index;
}

static unsigned bus_of(const struct vb_device *device)
{
	return uverbs_number(device) + 1;
}

static unsigned mad_number(const struct vb_sysfs_scope *scope)
{
	unsigned number = 0;

	for (struct vb_device *const *at = scope->devices.at; at < scope->chosen; at++)
		number += vb_device_is_infiniband(*at);
	return number;
}

static bool has_infiniband(const struct vb_sysfs_scope *scope)
{
	for (unsigned i = 0; i < scope->devices.count; i++)
		if (vb_device_is_infiniband(scope->devices.at[i]))
			return true;
	return false;
}

static bool lacks_infiniband(const struct vb_sysfs_scope *scope)
{
	return !has_infiniband(scope);
}

static bool is_infiniband(const struct vb_sysfs_scope *scope)
{
	return vb_device_is_infiniband(*scope->chosen);
}

static uint32_t pci_class(const struct vb_device *device)
{
	return vb_device_is_infiniband(device) ? 0x020700 : 0x020000;
}

/* Every processor is as near as any other, which names a node only if there is just one. */
static int numa_node(void)
{
	return vb_sys(SYS_faccessat, AT_FDCWD, "/sys/devices/system/node/node1", 0) ? 0 : -1;
}

VB_SHOW(name, "%s", device->ibv.name)
VB_SHOW(description, "%s", device->description)
VB_SHOW(firmware, "%s", device->attr.fw_ver)
VB_SHOW(hardware, "%x", device->attr.hw_ver)
VB_SHOW(node_type, "%d: %s", device->ibv.node_type,
	VB_WORD_FOR(device->ibv.node_type, "<unknown>", "CA", "switch", "router", "RNIC"))
VB_SHOW(cpu_list, "0-%d", vb_cpu_count() - 1)

VB_SHOW(numa_node, "%d", numa_node())
VB_SHOW(class, "0x%06x", pci_class(device))
VB_SHOW(port_number, "%u", device->port_num)
VB_SHOW(interface_port, "%u", device->port_num - 1)
VB_SHOW(uverbs_numbers, "%d:%u", INFINIBAND_MAJOR, FIRST_UVERBS + uverbs_number(device))
VB_SHOW(umad_numbers, "%d:%u", INFINIBAND_MAJOR, index)
VB_SHOW(issm_numbers, "%d:%u", INFINIBAND_MAJOR, FIRST_ISSM + index)
VB_SHOW(pci_event, "DRIVER=" DRIVER "\nPCI_CLASS=%X\nPCI_ID=%X:0001\nPCI_SLOT_NAME=" FUNCTION,
	pci_class(device), PCI_VENDOR, bus_of(device))

VB_SHOW(to_parent, "../../../" FUNCTION, bus_of(device))
VB_SHOW(to_device, "../../" HOME "/infiniband/%s", AT_HOME, device->ibv.name)
VB_SHOW(to_uverbs, "../../" HOME "/infiniband_verbs/uverbs%u", AT_HOME, index)
VB_SHOW(to_umad, "../../" HOME "/infiniband_mad/umad%u", AT_HOME, index)
VB_SHOW(to_issm, "../../" HOME "/infiniband_mad/issm%u", AT_HOME, index)
VB_SHOW(to_bus, "../../devices/pci" BUS "/pci_bus/" BUS, AT_HOME)
VB_SHOW(to_function, "../../../" HOME, AT_HOME)
VB_SHOW(to_driven, "../../../../" HOME, AT_HOME)

static void show_node_guid(const struct vb_sysfs_scope *scope, char *text)
{
	vb_sysfs_show_groups(text, &(*scope->chosen)->attr.node_guid, sizeof(__be64));
}

static void show_system_guid(const struct vb_sysfs_scope *scope, char *text)
{
	vb_sysfs_show_groups(text, &(*scope->chosen)->attr.sys_image_guid, sizeof(__be64));
}

/* A mask in 32-bit words, the highest first. */
static void show_cpu_mask(const struct vb_sysfs_scope *scope, char *text)
{
	const size_t word_size = sizeof(",ffffffff");
	int most = 32 * (int)((VB_SYSFS_TEXT_MAX - 1) / word_size);
	int cpus = VB_MIN(vb_cpu_count(), most);

	text += snprintf(text, word_size, "%x", UINT32_MAX >> (31 - (cpus - 1) % 32));
	for (int word = 0; word < (cpus - 1) / 32; word++)
		text += snprintf(text, word_size, ",ffffffff");
}

static void show_pci_header(const struct vb_sysfs_scope *scope, char *text)
{
	const uint32_t identity = htole32(1 << 16 | PCI_VENDOR);
	const uint32_t words[PCI_HEADER_SIZE / sizeof(uint32_t)] = {
		identity, [2] = htole32(pci_class(*scope->chosen) << 8), [11] = identity
	};

	memcpy(text, words, sizeof(words));
}

/* Chooses the port with the scope's index. Below a device, only its own are there. */
static bool choose(struct vb_sysfs_scope *scope, bool (*suits)(const struct vb_device *))
{
	if (scope->index >= scope->devices.count)
		return false;

	const struct vb_device *device = scope->devices.at[scope->index];

	scope->is_absent = device->is_removed || (suits && !suits(device)) ||
			   (scope->chosen && (*scope->chosen)->head != device->head);
	scope->chosen = &scope->devices.at[scope->index];
	return true;
}

/* Defines NAME_at, for the ports that suit. `number` becomes their index. */
#define EACH(name, suits, number, ...)                                                             \
	static bool name##_at(struct vb_sysfs_scope *scope, char *text)                            \
	{                                                                                          \
		if (!choose(scope, suits))                                                         \
			return false;                                                              \
		const struct vb_device *device = *scope->chosen;                                   \
		scope->index = number;                                                             \
		snprintf(text, VB_SYSFS_NAME_MAX, __VA_ARGS__);                                    \
		return device;                                                                     \
	}

EACH(device, vb_device_is_head, 0, "%s", device->ibv.name)
EACH(root_bus, vb_device_is_head, 0, "pci" BUS, bus_of(device))
EACH(bus, vb_device_is_head, 0, BUS, bus_of(device))
EACH(function, vb_device_is_head, 0, FUNCTION, bus_of(device))
EACH(uverbs, vb_device_is_head, uverbs_number(device), "uverbs%u", scope->index)
EACH(umad, vb_device_is_infiniband, mad_number(scope), "umad%u", scope->index)
EACH(issm, vb_device_is_infiniband, mad_number(scope), "issm%u", scope->index)

static bool port_at(struct vb_sysfs_scope *scope, char *name)
{
	if (!choose(scope, NULL))
		return false;
	scope->is_port = true;
	snprintf(name, VB_SYSFS_NAME_MAX, "%u", (*scope->chosen)->port_num);
	return true;
}

/* Ports that have no interface to themselves all have the host's first. */
static bool interface_at(struct vb_sysfs_scope *scope, char *name)
{
	struct vb_host_address first;

	if (!choose(scope, NULL))
		return false;
	scope->is_absent |= !vb_device_is_head(*scope->chosen) && !(*scope->chosen)->rail;
	if (scope->is_absent)
		return true;
	vb_device_interface(*scope->chosen, &first);
	snprintf(name, VB_SYSFS_NAME_MAX, "%s", first.interface);
	return true;
}

#define LINK(name, ...)                                                                            \
	{                                                                                          \
		name, .is_link = true, __VA_ARGS__                                                 \
	}
#define LINKS(which, target)                                                                       \
	{                                                                                          \
		.name_at = which##_at, .is_link = true, .show = show_##target                      \
	}
#define OF_CLASS(class)                                                                            \
	LINK("device", .show = show_to_parent),                                                    \
		LINK("subsystem", .text = "../../../../../class/" class)
#define OF_MAD_FILE                                                                                \
	OF_CLASS("infiniband_mad"), { "ibdev", .show = show_name },                                \
	{                                                                                          \
		"port", .show = show_port_number                                                   \
	}

static const struct vb_sysfs_row device_rows[] = {
	OF_CLASS("infiniband"),
	{ "board_id", .text = "verbatim" },
	{ "fw_ver", .show = show_firmware },
	{ "hca_type", .text = "verbatim" },
	{ "hw_rev", .show = show_hardware },
	{ "node_desc", .show = show_description },
	{ "node_guid", .show = show_node_guid },
	{ "node_type", .show = show_node_type },
	{ "ports", VB_DIRECTORY({ .name_at = port_at, .children = vb_sysfs_port_rows }) },
	{ "sys_image_guid", .show = show_system_guid },
	{ 0 },
};

static const struct vb_sysfs_row uverbs_rows[] = {
	OF_CLASS("infiniband_verbs"),
	{ "abi_version", .text = "1" },
	{ "dev", .show = show_uverbs_numbers },
	{ "ibdev", .show = show_name },
	{ 0 },
};

static const struct vb_sysfs_row mad_rows[] = {
	{ .name_at = issm_at, VB_DIRECTORY(OF_MAD_FILE, { "dev", .show = show_issm_numbers }) },
	{ .name_at = umad_at, VB_DIRECTORY(OF_MAD_FILE, { "dev", .show = show_umad_numbers }) },
	{ 0 },
};

static const struct vb_sysfs_row function_rows[] = {
	{ "class", .show = show_class },
	{ "config", .show = show_pci_header, .binary_size = PCI_HEADER_SIZE },
	{ "current_link_speed", .text = "32.0 GT/s PCIe" },
	{ "current_link_width", .text = "16" },
	{ "device", .text = "0x0001" },
	LINK("driver", .text = "../../../bus/pci/drivers/" DRIVER),
	{ "infiniband", VB_DIRECTORY({ .name_at = device_at, .children = device_rows }) },
	{ "infiniband_mad", .present = is_infiniband, .children = mad_rows },
	{ "infiniband_verbs", VB_DIRECTORY({ .name_at = uverbs_at, .children = uverbs_rows }) },
	{ "irq", .text = "0" },
	{ "local_cpulist", .show = show_cpu_list },
	{ "local_cpus", .show = show_cpu_mask },
	{ "max_link_speed", .text = "32.0 GT/s PCIe" },
	{ "max_link_width", .text = "16" },
	{ "net", VB_DIRECTORY({ .name_at = interface_at,
				VB_DIRECTORY({ "dev_port", .show = show_interface_port }) }) },
	{ "numa_node", .show = show_numa_node },
	{ "resource", .text = "0x0000000000000000 0x0000000000000000 0x0000000000000000" },
	{ "revision", .text = "0x00" },
	LINK("subsystem", .text = "../../../bus/pci"),
	{ "subsystem_device", .text = "0x0001" },
	{ "subsystem_vendor", .text = DIGITS_OF(PCI_VENDOR) },
	{ "uevent", .show = show_pci_event },
	{ "vendor", .text = DIGITS_OF(PCI_VENDOR) },
	{ 0 },
};

static const struct vb_sysfs_row root_bus_rows[] = {
	{ .name_at = function_at, .children = function_rows },
	{ "pci_bus", VB_DIRECTORY({ .name_at = bus_at,
				    VB_DIRECTORY({ "cpuaffinity", .show = show_cpu_mask },
						 { "cpulistaffinity", .show = show_cpu_list }) }) },
	{ 0 },
};

static const struct vb_sysfs_row class_rows[] = {
	{ "infiniband", VB_DIRECTORY(LINKS(device, to_device)) },
	/* libibumad reads the version as it opens a port. */
	{ "infiniband_mad",
	  VB_DIRECTORY({ "abi_version", .present = has_infiniband, .text = "5" },
		       { "abi_version", .present = lacks_infiniband, .text = "5",
			 .warning = "libibumad needs the InfiniBand subnet: run with --device ib" },
		       LINKS(issm, to_issm), LINKS(umad, to_umad)) },
	{ "infiniband_verbs",
	  VB_DIRECTORY({ "abi_version", .text = "6" }, LINKS(uverbs, to_uverbs)) },
	{ "misc", VB_DIRECTORY({ "rdma_cm", VB_DIRECTORY({ "abi_version", .text = "4" }) }) },
	{ "pci_bus", VB_DIRECTORY(LINKS(bus, to_bus)) },
	{ 0 },
};

static const struct vb_sysfs_row pci_rows[] = {
	{ "devices", VB_DIRECTORY(LINKS(function, to_function)) },
	{ "drivers", VB_DIRECTORY({ DRIVER, VB_DIRECTORY(LINKS(function, to_driven)) }) },
	{ 0 },
};

static bool has_gpu_direct(const struct vb_sysfs_scope *scope)
{
	return vb_setting_on(VB_SET_GPU_DIRECT);
}

static const struct vb_sysfs_row sys_rows[] = {
	{ "bus", VB_DIRECTORY({ "pci", .children = pci_rows }) },
	{ "class", .children = class_rows },
	{ "devices", VB_DIRECTORY({ .name_at = root_bus_at, .children = root_bus_rows }) },
	{ "module", VB_DIRECTORY({ "nvidia_peermem", .present = has_gpu_direct,
				   VB_DIRECTORY({ "version", .text = "1.0" }) }) },
	{ 0 },
};

/* uverbsN is only there to be seen: UCX skips a device that has none. */
static const struct vb_sysfs_row device_file_rows[] = {
	{ .name_at = issm_at, .file = { INFINIBAND_MAJOR, FIRST_ISSM, &vb_issm_file } },
	{ "rdma_cm", .file = { MISC_MAJOR, RDMA_CM_MINOR, &vb_rdma_cm_file } },
	{ .name_at = umad_at, .file = { INFINIBAND_MAJOR, 0, &vb_umad_file } },
	{ .name_at = uverbs_at, .file = { INFINIBAND_MAJOR, FIRST_UVERBS } },
	{ 0 },
};

static const struct vb_sysfs_row sysctl_rows[] = {
	{ "net",
	  VB_DIRECTORY({ "rdma_ucm", VB_DIRECTORY({ "max_backlog",
						    .text = DIGITS_OF(VB_DEFAULT_BACKLOG) }) }) },
	{ 0 },
};

const struct vb_sysfs_row vb_sysfs_root = {
	"", VB_DIRECTORY({ "dev", VB_DIRECTORY({ "infiniband", .children = device_file_rows }) },
			 { "proc", VB_DIRECTORY({ "sys", .children = sysctl_rows }) },
			 { "sys", .children = sys_rows })
};

static bool starts_with(const char *path, const char *start)
{
	return !strncmp(path, start, strlen(start));
}

bool vb_sysfs_owns(const char *path)
{
	/* The first covers the host's infiniband_cm and the like, as well as the classes that we
	 * have. */
	static const char *const starts[] = { "/sys/class/infiniband",
					      "/sys/class/pci_bus/" VB_PCI_DOMAIN ":",
					      "/sys/devices/pci" VB_PCI_DOMAIN ":",
					      "/sys/bus/pci/devices/" VB_PCI_DOMAIN ":" };
	static const char *const folders[] = { "/dev/infiniband",
					       "/sys/class/misc/rdma_cm",
					       ("/sys/bus/pci/drivers/" DRIVER),
					       "/proc/sys/net/rdma_ucm",
					       "/sys/module/nvidia_peermem",
					       "/sys/module/nv_peer_mem",
					       "/sys/kernel/mm/memory_peers" };

	for (size_t i = 0; i < VB_COUNT(starts); i++)
		if (starts_with(path, starts[i]))
			return true;
	for (size_t i = 0; i < VB_COUNT(folders); i++)
		if (starts_with(path, folders[i]) && !strcspn(path + strlen(folders[i]), "/"))
			return true;
	return false;
}

bool vb_sysfs_shares(const char *path)
{
	static const char *const shared[] = { "/dev",
					      "/proc/sys/net",
					      "/sys",
					      "/sys/bus",
					      "/sys/bus/pci",
					      "/sys/bus/pci/devices",
					      "/sys/bus/pci/drivers",
					      "/sys/class",
					      "/sys/class/misc",
					      "/sys/class/pci_bus",
					      "/sys/devices",
					      "/sys/module" };

	for (size_t i = 0; i < VB_COUNT(shared); i++)
		if (!strcmp(path, shared[i]))
			return true;
	return false;
}
