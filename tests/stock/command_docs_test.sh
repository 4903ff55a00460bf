#!/usr/bin/env bash
# docs/command-line.md lists just the commands, options and settings that the command has.
# shellcheck disable=SC2016 # the backquotes are Markdown's
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

page=$TOP/docs/command-line.md
verbatim --help >help.txt

# same WHAT: WHAT.help and WHAT.page must hold the same lines, in any order.
same() {
	[[ -s $1.help ]] || fail "--help names no $1"
	diff <(sort "$1.help") <(sort "$1.page") || fail "the $1 in --help (<) and in $page (>) differ"
}

sed -nE 's/^  verbatim ([a-z]+).*/\1/p' help.txt >commands.help
sed -nE 's/^\| `verbatim ([a-z]+).*/\1/p' "$page" >commands.page
same commands

# Each as: flag, variable, default.
sed -nE 's/^  (--[a-z-]+).*\((VERBATIM_[A-Z_]+)(, default (.*))?\)$/\1 \2 \4/p' help.txt >settings.help
sed -nE 's/^\| `(--[a-z-]+).*` \| `(VERBATIM_[A-Z_]+)` \| `?([^`|]*)`? \|.*/\1 \2 \3/p' "$page" >settings.page
same settings

# A command's own options are in its row.
while read -r command; do
	verbatim "$command" --help | sed -nE "/VERBATIM_/d; s/^  (--[a-z-]+).*/$command \\1/p"
done <commands.help >options.help
while read -r command option; do
	grep -qE "^\| \`verbatim $command [^\`]*${option}[] ]" "$page" ||
		fail "the row of $command in $page lacks $option"
done <options.help
