#!/usr/bin/env bash
# Every link in the manual leads to a file and a heading, and the README leads to every page.
# shellcheck source=../harness/lib.sh
. "$HARNESS/lib.sh"

# anchors PAGE: its headings, as GitHub names them in links.
anchors() {
	sed -nE '/^#+ /{ s/^#+ //; s/[^[:alnum:] _-]//g; s/ /-/g; s/.*/\L&/p }' "$1"
}

for page in "$TOP"/*.md "$TOP"/docs/*.md; do
	while IFS='#' read -r file anchor; do
		target=${file:+${page%/*}/$file}
		[[ -e ${target:=$page} ]] || fail "$page links to $file, which does not exist"
		[[ -z $anchor ]] || grep -qxF -- "$anchor" <(anchors "$target") ||
			fail "$page links to $file#$anchor, which is no heading"
	done < <(grep -oP '\]\(\K(?!https?:)[^)]+' "$page" || true)
done

for page in "$TOP"/docs/*.md; do
	grep -qF "(docs/${page##*/})" "$TOP/README.md" || fail "the README does not link to $page"
done
