# shellcheck shell=bash
# Completes verbatim's commands, options and choices, which it learns from --help.
_verbatim() {
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices i

	for ((i = 1; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if declare -F _command_offset >/dev/null; then
			_command_offset $((i + 1))
		elif ((i + 1 == COMP_CWORD)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$word")
		fi
		return
	done

	if ((COMP_CWORD == 1)); then
		choices="--help --version $("$1" --help | sed -nE 's/^  verbatim ([a-z]+).*/\1/p')"
	elif [[ $word == -* ]]; then
		choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -E '^  [^ ]' | grep -oE -- '--[a-z-]*')
	else
		choices=$("$1" --help | awk -v option="$previous" '$1 == option { print $2 }' |
			tr '|' '\n' | grep -E '^[a-z0-9]+$')
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _verbatim verbatim
