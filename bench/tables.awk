# Turns lines of "table|name|title|target|peer|peer's title|unit|samples|peer's samples" into
# Markdown. A ratio is the median of each round's own ratio; "-" marks a failed sample.

function median(list,    n, i, j, raw, sorted, count) {
	n = split(list, raw, " ")
	for (i = 1; i <= n; i++) {
		if (raw[i] == "-")
			return "failed"
		for (j = count++; j > 0 && sorted[j] > raw[i] + 0; j--)
			sorted[j + 1] = sorted[j]
		sorted[j + 1] = raw[i] + 0
	}
	return (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
}

function ratios(ours, theirs,    n, i, a, b, list) {
	n = split(ours, a, " ")
	split(theirs, b, " ")
	for (i = 1; i <= n; i++)
		list = list " " (a[i] == "-" || b[i] == "-" ? "-" : a[i] / b[i])
	return list
}

function show(value, unit) {
	if (value == "failed")
		return value
	return sprintf(value >= 100 ? "%.0f %s" : "%#.3g %s", value, unit)
}

function verdict(value, target, unit,    part, met) {
	if (!split(target, part, " "))
		return ""
	met = value != "failed" && (part[1] == "<=" ? value <= part[2] + 0 : value >= part[2] + 0)
	return (part[1] == "<=" ? "≤ " : "≥ ") part[2] " " unit ": " (met ? "met" : "**missed**")
}

$1 != table {
	table = $1
	printf "\n### %s\n\n", table
	print "| Measure | verbatim | Peer | Peer's figure | Ratio | Target |"
	print "|---|---|---|---|---|---|"
}

$5 == "" {
	printf "| %s | %s | | | | %s |\n", $3, show(median($8), $7), verdict(median($8), $4, $7)
	next
}

{
	ratio = median(ratios($8, $9))
	printf "| %s | %s | %s | %s | %s | %s |\n", $3, show(median($8), $7), $6,
		show(median($9), $7), show(ratio, "×"), verdict(ratio, $4, "×")
}
