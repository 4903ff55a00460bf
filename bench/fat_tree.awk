# Prints a fat tree of 36-port switches in ibsim's short form: awk -v hosts=1000 -f fat_tree.awk
#
# A leaf has 18 hosts. Up to 18 leaves and 18 middle switches make a pod, and middle switch m of
# every pod is cabled to the same group of core switches.
function cable(a, a_port, b, b_port) {
	lines[a] = lines[a] sprintf("[%d]\t\"%s\"[%d]\n", a_port, b, b_port)
	lines[b] = lines[b] sprintf("[%d]\t\"%s\"[%d]\n", b_port, a, a_port)
}

function print_nodes(header, prefix, count,    i) {
	for (i = 1; i <= count; i++)
		printf "%s \"%s%d\"\n%s\n", header, prefix, i, lines[prefix i]
}

function divide_up(a, b) {
	return int((a + b - 1) / b)
}

BEGIN {
	if (hosts < 1 || hosts > 36 * 18 * 18) {
		print "fat_tree.awk: three tiers hold 1 to 11664 hosts" >"/dev/stderr"
		exit 2
	}
	leaves = divide_up(hosts, 18)
	pods = divide_up(leaves, 18)
	cores_per_group = divide_up(18, int(36 / pods))
	cables_per_core = divide_up(18, cores_per_group)
	for (h = 0; h < hosts; h++)
		cable("host" h + 1, 1, "leaf" int(h / 18) + 1, h % 18 + 1)
	for (l = 0; l < leaves; l++)
		for (m = 0; m < 18; m++)
			cable("leaf" l + 1, 19 + m, "middle" int(l / 18) * 18 + m + 1, l % 18 + 1)
	for (m = 0; m < pods * 18; m++)
		for (up = 0; up < 18; up++)
			cable("middle" m + 1, 19 + up,
			      "core" m % 18 * cores_per_group + up % cores_per_group + 1,
			      int(m / 18) * cables_per_core + int(up / cores_per_group) + 1)
	print_nodes("Hca\t1", "host", hosts)
	print_nodes("Switch\t36", "leaf", leaves)
	print_nodes("Switch\t36", "middle", pods * 18)
	print_nodes("Switch\t36", "core", 18 * cores_per_group)
}
