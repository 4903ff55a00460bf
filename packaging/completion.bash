# shellcheck shell=bash
# Completes verbatim's commands, options and choices, which it learns from --help.

# Prints the fixed words among an option's values, such as "auto" for "--netdev IFACE|auto".
_verbatim_values() {
	awk -v option="$1" '$1 == option { print $2 }' | tr '|' '\n' | grep -E '^[a-z0-9]+$'
}

_verbatim() {
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices help i

	for ((i = 1; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if declare -F _command_offset >/dev/null; then
			_command_offset $((i + 1))
		elif ((i + 1 == COMP_CWORD)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$word" | sort -u)
		fi
		return
	done

	# bash makes three words of --option=value.
	[[ $word != = ]] || word=
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}

	help=$("${1/#\~/$HOME}" "${COMP_WORDS[@]:1:COMP_CWORD > 1}" --help 2>/dev/null)
	if ((COMP_CWORD == 1)); then
		choices="--help --version $(sed -nE 's/^  verbatim ([a-z]+).*/\1/p' <<<"$help")"
	elif [[ $word == -* ]]; then
		choices="--help $(grep -E '^  [^ ]' <<<"$help" | grep -oE -- '--[a-z-]*')"
	elif [[ $previous == fault ]]; then
		choices='add list clear'
	elif [[ $previous == link ]]; then
		choices='down up'
	else
		choices=$(_verbatim_values "$previous" <<<"$help")
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _verbatim verbatim
