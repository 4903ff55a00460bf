# Turns lines of "table|name|title|target|peer|peer's title|unit|samples|peer's samples" into
# Markdown. Each ratio is the quotient of the two figures beside it; "-" marks a failed sample.

# Fills `order` with the indices of values[1..n], from the least value to the greatest.
function sort_indices(values, n, order,    i, j) {
	for (i = 1; i <= n; i++) {
		for (j = i; j > 1 && values[order[j - 1]] + 0 > values[i] + 0; j--)
			order[j] = order[j - 1]
		order[j] = i
	}
}

function ranked(values, n, rank,    order) {
	sort_indices(values, n, order)
	return order[rank]
}

function number(value) {
	return sprintf(value >= 99.95 ? "%.0f" : "%#.3g", value)
}

function show(value, unit) {
	return number(value) (unit == "" ? "" : " " unit)
}

function spread(values, n) {
	return number(values[ranked(values, n, 1)]) "–" number(values[ranked(values, n, n)])
}

function verdict(value, unit,    met) {
	if (goal[2] == "" || goal[2] == "-")
		return ""
	met = goal[1] == "<=" ? value <= goal[2] + 0 : value >= goal[2] + 0
	return (goal[1] == "<=" ? "≤ " : "≥ ") goal[2] (unit == "" ? "" : " " unit) ": " \
		(met ? "met" : "**missed**")
}

$1 != table {
	table = $1
	printf "\n### %s\n\n", table
	print "| Measure | verbatim | Peer | Peer's figure | Ratio | Spread | Target |"
	print "|---|---|---|---|---|---|---|"
}

{
	rounds = split($8, ours, " ")
	middle = int((rounds + 1) / 2)
	split($9, theirs, " ")
	split($4, goal, " ")
}

($8 " " $9 " ") ~ / - / {
	printf "| %s | failed | %s | | | | |\n", $3, $6
	next
}

$5 == "" {
	figure = ours[ranked(ours, rounds, middle)]
	printf "| %s | %s | | | | %s | %s |\n", $3, show(figure, $7), spread(ours, rounds),
		verdict(figure, $7)
	next
}

{
	for (i = 1; i <= rounds; i++)
		ratios[i] = ours[i] / theirs[i]
	our_round = their_round = ranked(ratios, rounds, middle)
	if (goal[3] == "best") {
		our_round = ranked(ours, rounds, goal[1] == "<=" ? 1 : rounds)
		their_round = ranked(theirs, rounds, goal[1] == "<=" ? 1 : rounds)
	}
	ratio = ours[our_round] / theirs[their_round]
	printf "| %s%s | %s | %s | %s | %s | %s | %s |\n", $3, goal[3] == "best" ? " (best)" : "",
		show(ours[our_round], $7), $6, show(theirs[their_round], $7), show(ratio, "×"),
		spread(ratios, rounds), verdict(ratio, "×")
}
